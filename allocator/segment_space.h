#ifndef BLOCKYARD_ALLOCATOR_SEGMENT_SPACE_H_
#define BLOCKYARD_ALLOCATOR_SEGMENT_SPACE_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "allocator/block.h"
#include "allocator/heap_context.h"
#include "allocator/lane.h"
#include "allocator/scrap.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

// The segments of one arena: device memory, pinned memory or the caller's own.
class SegmentSpace {
 public:
  // `options` must outlive this.
  SegmentSpace(HeapContext& context, PoolId pool, SizeKind kind,
               const PoolOptions& options)
      : context_(context), pool_(pool), kind_(kind), options_(options) {}

  bool empty() const { return segments_.empty(); }
  size_t total_bytes() const { return total_bytes_; }

  // Gets memory for a segment. It may block or run the caller's code, so call
  // it without the lock. Puts what would give the memory back in `undo`.
  absl::StatusOr<Range> Obtain(size_t bytes, StreamRef stream,
                               Scrap& undo) const;
  // Returns the segment's one block, which is on no list.
  absl::StatusOr<Block*> Add(Range range);

  // Makes scrap of a free block of `lane` that is a whole segment.
  void Release(Lane& lane, Block* block);
  void ReleaseAll();

  template <typename Visitor>
  void ForEachSpan(const Visitor& visit) const {
    for (const auto& [address, segment] : segments_) visit(segment);
  }

 private:
  std::function<void()> GiveBack(std::shared_ptr<const Range> range) const;
  Scrap Undo(Range range) const;
  Scrap ScrapFor(Range range) const;

  HeapContext& context_;
  const PoolId pool_;
  const SizeKind kind_;
  const PoolOptions& options_;
  std::map<Address, Span> segments_;
  size_t total_bytes_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_SEGMENT_SPACE_H_
