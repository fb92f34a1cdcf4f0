#ifndef BLOCKYARD_ALLOCATOR_ARENA_H_
#define BLOCKYARD_ALLOCATOR_ARENA_H_

#include <cstddef>
#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/block.h"
#include "allocator/heap_context.h"
#include "allocator/lane.h"
#include "allocator/page_space.h"
#include "allocator/segment_space.h"
#include "allocator/types.h"
#include "allocator/view_cache.h"
#include "base/ids.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

struct Pool;

// The small or the large blocks of one pool: their memory, which is either
// pages or segments, and a lane for each stream.
class Arena {
 public:
  using Horizon = ViewCache::Horizon;

  Arena(HeapContext& context, Pool& pool, SizeKind kind);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  Pool& pool() const { return pool_; }
  SizeKind kind() const { return idle_.kind(); }
  Lane& idle() { return idle_; }
  // Exactly one of these two is set.
  PageSpace* pages() const { return pages_.get(); }
  SegmentSpace* segments() const { return segments_.get(); }
  // Set for large blocks on pages.
  ViewCache* views() const { return views_.get(); }
  bool empty() const { return pages_ ? pages_->empty() : segments_->empty(); }

  Lane& LaneFor(Timeline& timeline);
  // Includes every stream's lane that has a free block.
  const std::vector<Lane*>& stocked() const { return stocked_; }
  // Deletes the lanes of streams that no block refers to.
  void PruneLanes(absl::FunctionRef<bool(const Timeline&)> unused);

  // Moves the blocks that their streams have finished with to the idle lane,
  // but for those of `except`. Stops after `most_lanes` lanes, and goes on from
  // there the next time.
  void Sweep(const Lane* except, Horizon horizon, size_t most_lanes = SIZE_MAX);
  // Gives `lane` the idle blocks next to its own, so that they merge.
  void AbsorbIdleNeighbours(Lane& lane);

  // Makes scrap of idle pages or segments until there is `bytes` of it. Returns
  // how much there is.
  size_t ReleaseIdle(size_t bytes);
  // Makes scrap of everything, in use or not.
  void ReleaseAll();

  size_t LargestFreeBytes() const;
  // The segment or mapped range around a live block.
  Range BaseOf(const Block& block) const;

  template <typename Visitor>
  void ForEachSpan(const Visitor& visit) const {
    if (pages_) {
      pages_->ForEachSpan(visit);
    } else {
      segments_->ForEachSpan(visit);
    }
  }

 private:
  void SweepLane(Lane& lane, Horizon horizon);
  size_t ReleaseIdlePages(size_t bytes);
  size_t ReleaseIdleSegments(size_t bytes);
  // Copies the blocks of `lane` to `scratch_`, so that its lists may change.
  void ListBlocks(const Lane& lane);

  HeapContext& context_;
  Pool& pool_;
  Lane idle_;
  std::unordered_map<const Timeline*, std::unique_ptr<Lane>> lanes_;
  std::vector<Lane*> stocked_;
  size_t next_to_sweep_ = 0;
  std::unique_ptr<PageSpace> pages_;
  std::unique_ptr<SegmentSpace> segments_;
  std::unique_ptr<ViewCache> views_;
  std::vector<Block*> scratch_;
};

// Free lists over one backing. A heap's pools share its limit and counters.
struct Pool {
  Pool(HeapContext& context, PoolId pool_id, Backing pool_backing,
       PoolOptions pool_options);

  Arena& arena(SizeKind kind) { return kind == kSmall ? small : large; }
  // Whether its pages must stay where they are, and all its memory with it.
  bool is_fixed() const { return captured || (options.locked && !released); }

  const PoolId id;
  const Backing backing;
  const PoolOptions options;
  bool released = false;
  // A graph may use any of its blocks, on any stream. Cleared by the first
  // device-wide wait that begins after the release.
  bool captured = false;
  bool ever_captured = false;
  // Set if the pool was made for one capture, and is released with its graph.
  Timeline* graph = nullptr;
  Arena small;
  Arena large;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_ARENA_H_
