#ifndef BLOCKYARD_ALLOCATOR_MEMORY_PAGED_MEMORY_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_PAGED_MEMORY_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/memory/view_cache.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"

namespace blockyard::internal {

// An arena's memory as pages at home and in views. Its subclasses decide how a
// request gets more.
class PagedMemory : public MemorySource {
 public:
  Traits traits() const final {
    return {.stitches = lanes_.idle().kind() == kLarge};
  }
  bool empty() const final { return table_.empty() && views_.views().empty(); }
  PagedMemory* paged() final { return this; }
  size_t ReleaseIdle(size_t bytes) final;
  void DropUnusedViews(Horizon horizon) final { views_.DropUnused(horizon); }
  void ReleaseAll() final;
  Range BaseOf(const Block& block) const final;
  std::vector<MappedPage> PagesUnder(const Block& block,
                                     Range range) const final;
  std::vector<Range> Bases() const final;
  void ForEachSpan(absl::FunctionRef<void(const Span&)> visit) const final {
    table_.ForEachRegion(visit);
  }
  void ForEachView(absl::FunctionRef<void(const View&)> visit) const final {
    for (const View& view : views_.views()) visit(view);
  }

  // How much of `block` is in host memory.
  size_t BytesOnHost(const Block& block) const noexcept;

  MemoryContext& context() { return context_; }
  LaneSet& lanes() { return lanes_; }
  PageTable& table() { return table_; }
  ViewCache& views() { return views_; }
  // Whether a call has dropped the lock to map new pages or a view.
  bool is_mapping() const { return table_.is_growing() || views_.is_mapping(); }
  // Says that the views of another arena show these pages too.
  void LendTo(ViewCache& views) { other_views_ = &views; }

 protected:
  // `region_bytes` is as for PageTable.
  PagedMemory(MemoryContext& context, LaneSet& lanes, size_t region_bytes)
      : context_(context),
        lanes_(lanes),
        table_(context, lanes.idle(), region_bytes),
        views_(context, lanes.idle(), table_) {}

  // Adds `bytes` of pages at the start of `gap`, or if that is null in a new
  // region.
  absl::StatusOr<Answer> Grow(Request& request, Block* gap, size_t bytes,
                              PageGrowth growth);

 private:
  MemoryContext& context_;
  LaneSet& lanes_;
  PageTable table_;
  ViewCache views_;
  ViewCache* other_views_ = nullptr;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_PAGED_MEMORY_H_
