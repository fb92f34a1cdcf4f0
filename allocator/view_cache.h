#ifndef BLOCKYARD_ALLOCATOR_VIEW_CACHE_H_
#define BLOCKYARD_ALLOCATOR_VIEW_CACHE_H_

#include <cstddef>
#include <list>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/block.h"
#include "allocator/heap_context.h"
#include "allocator/page_space.h"
#include "allocator/scrap.h"
#include "allocator/stitch_plan.h"
#include "allocator/view.h"
#include "base/ids.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Moves pages. A block that fits in no free range is stitched from scattered
// ones, which it sees through a view and which return to their lane when it is
// freed. Views stay mapped, so that later stitches mostly need no driver call.
class ViewCache {
 public:
  // Gives the latest free that the host knows `stream` to have passed, after
  // trying to learn that it has passed `wanted`.
  using Horizon = absl::FunctionRef<Tick(Timeline& stream, Tick wanted)>;

  ViewCache(HeapContext& context, PoolId pool, const PageSpace& space)
      : context_(context), pool_(pool), space_(space) {}

  // These two take parts of free blocks off their lanes, and return the block
  // that they make. Reuse gives null if no view has a free stretch of `bytes`.
  Block* Reuse(size_t bytes, const StitchSources& sources);
  absl::StatusOr<Block*> Map(const StitchPlan& plan);
  // Undoes either, giving the parts to the block's lane.
  static void Dissolve(Block* block, Tick freed_at, BlockStore& store);

  bool IsFull() const;
  // Makes scrap of views that no work uses any more: the least recently used
  // ones while they are stale or the cache is full, or all of them.
  void Trim(Horizon horizon);
  void DropUnused(Horizon horizon);
  // Makes scrap of every further mapping of the idle pages at `homes`, which
  // are in address order.
  void Forget(absl::Span<const Range> homes);
  void ReleaseAll();

  const std::list<View>& views() const { return views_; }

 private:
  using Position = std::list<View>::iterator;

  Block* Stitch(View& view, const StitchPlan& plan, Address address);
  std::list<Scrap> ScrapFor(const std::vector<View::Page>& pages) const;
  Position Drop(Position view);

  HeapContext& context_;
  const PoolId pool_;
  const PageSpace& space_;
  std::list<View> views_;  // Most recently used first.
  size_t mappings_ = 0;
  size_t address_bytes_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_VIEW_CACHE_H_
