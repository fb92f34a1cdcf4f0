#ifndef BLOCKYARD_ALLOCATOR_MEMORY_SEGMENT_SOURCE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_SEGMENT_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/range.h"

namespace blockyard::internal {

// An arena's memory as segments, which never move. A segment goes back only
// when all of it is idle.
class SegmentSource final : public MemorySource {
 public:
  SegmentSource(MemoryContext& context, LaneSet& lanes,
                std::shared_ptr<SegmentSupplier> supplier)
      : context_(context), lanes_(lanes), supplier_(std::move(supplier)) {}

  Traits traits() const override { return {.release_stalls = true}; }
  bool empty() const override { return segments_.empty(); }
  absl::StatusOr<Answer> Supply(Request& request, size_t room,
                                Horizon horizon) override;
  size_t ReleaseIdle(size_t bytes) override;
  void ReleaseAll() override;
  Range BaseOf(const Block& block) const override { return block.span->range; }
  std::vector<MappedPage> PagesUnder(const Block& /*block*/,
                                     Range /*range*/) const override {
    return {};
  }
  std::vector<Range> Bases() const override;
  void ForEachSpan(absl::FunctionRef<void(const Span&)> visit) const override;

 private:
  class Growing;

  // Adds a segment and serves the request. Changes nothing if it fails.
  absl::StatusOr<Block*> Add(Range range, const Request& request);
  Scrap ScrapFor(Range range) const;

  MemoryContext& context_;
  LaneSet& lanes_;
  const std::shared_ptr<SegmentSupplier> supplier_;
  std::map<Address, Span> segments_;
  uint64_t next_rank_ = UINT64_MAX;  // Newer segments come first.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_SEGMENT_SOURCE_H_
