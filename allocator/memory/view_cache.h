#ifndef BLOCKYARD_ALLOCATOR_MEMORY_VIEW_CACHE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_VIEW_CACHE_H_

#include <cstddef>
#include <list>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Moves pages. A block that fits in no free range is stitched from scattered
// ones, which it sees through a view and which return to their lane when it is
// freed. Views stay mapped, so that later stitches mostly need no driver call.
class ViewCache {
 public:
  // `idle` is the arena's idle lane.
  ViewCache(MemoryContext& context, const Lane& idle, const PageTable& table)
      : context_(context), idle_(idle), table_(table) {}

  // Stitches a block of `bytes` in a view that is mapped already. Gives null if
  // none has such a stretch free, of a kind that the caller `accepts`.
  Block* Reuse(
      size_t bytes, const StitchSources& sources,
      absl::FunctionRef<bool(const StitchPlan&)> accepts =
          [](const StitchPlan& /*plan*/) { return true; });
  // The action that stitches the block of a complete plan in a new view.
  std::unique_ptr<UnlockedAction> Map(const StitchPlan& plan, Request& request);
  // Moves the start of a block that has just been stitched for `lane` up to a
  // multiple of `alignment`. It never throws.
  static void Align(Block& block, size_t alignment, Lane& lane,
                    BlockStore& store);
  // Takes a stitched block apart, and gives its parts to its lane.
  static void Unstitch(Block* block, Tick freed_at, BlockStore& store);

  bool IsFull() const;
  // Makes scrap of views that no work uses any more: the least recently used
  // ones while they are stale or the cache is full, or all of them.
  void Trim(Horizon horizon);
  void DropUnused(Horizon horizon);
  // Makes scrap of every further mapping of the idle pages at `homes`, which
  // are in address order.
  void UnmapPagesOf(absl::Span<const Range> homes);
  void ReleaseAll();

  const std::list<View>& views() const { return views_; }
  void ForEachPage(absl::FunctionRef<void(View::Page&)> visit);
  // Whether a call has dropped the lock to map a view.
  bool is_mapping() const { return actions_ > 0; }

 private:
  class Mapping;
  using Position = std::list<View>::iterator;

  // Takes the parts of `plan` off their lanes, and lends them to a new block.
  Block* Stitch(View& view, const StitchPlan& plan, Address address);
  std::list<Scrap> ScrapFor(const std::vector<View::Page>& pages) const;
  Position Drop(Position view);

  MemoryContext& context_;
  const Lane& idle_;
  const PageTable& table_;
  std::list<View> views_;  // Most recently used first.
  int actions_ = 0;
  size_t mappings_ = 0;
  size_t address_bytes_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_VIEW_CACHE_H_
