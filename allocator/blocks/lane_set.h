#ifndef BLOCKYARD_ALLOCATOR_BLOCKS_LANE_SET_H_
#define BLOCKYARD_ALLOCATOR_BLOCKS_LANE_SET_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/lane.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Gives the latest free up to which the blocks of `stream` may go to other
// streams, after trying to learn that it has reached `wanted`.
using Horizon = absl::FunctionRef<Tick(Timeline& stream, Tick wanted)>;

// Which free blocks can serve a request.
struct Fit {
  // A block that is kept whole serves only requests this close to its size.
  static constexpr size_t kMaxUnsplitWaste = 20 * kMiB;
  // As in PyTorch, a request below `whole_from` gets such a block only if a new
  // segment would be no smaller.
  static constexpr size_t kSegmentRounding = 2 * kMiB;

  // For a block of `bytes`, a multiple of kAlignment, that starts at a multiple
  // of `alignment`.
  static Fit For(size_t bytes, size_t alignment) {
    if (alignment <= kAlignment) return {.bytes = bytes};
    const size_t lead = alignment - kAlignment;
    // A block that is cut from the large arena must be large.
    if (KindOf(bytes) != KindOf(bytes + lead))
      bytes = kMaxSmallBytes + kAlignment;
    return {.bytes = bytes + lead, .alignment = alignment};
  }

  bool is_aligned() const { return alignment > kAlignment; }
  bool KeepsWhole(const Block& block) const {
    return block.bytes >= whole_from;
  }
  bool Accepts(const Block& block) const {
    const size_t waste =
        bytes >= whole_from ? kMaxUnsplitWaste : kSegmentRounding;
    return block.bytes >= bytes &&
           (!KeepsWhole(block) || block.bytes - bytes < waste);
  }

  // A free block of this size is sure to serve, wherever it starts.
  size_t bytes = 0;
  size_t alignment = kAlignment;
  size_t whole_from = SIZE_MAX;     // Blocks from this size up are never split.
  size_t search_budget = SIZE_MAX;  // How many blocks of a lane to look at.
};

// The free blocks of one arena: a lane for each stream, and the idle lane.
class LaneSet {
 public:
  LaneSet(PoolId pool, SizeKind kind, Backing backing, BlockStore& store)
      : idle_(pool, kind, backing, store) {}
  // The lanes of an arena of host pages, which stands in for that of `device`.
  LaneSet(LaneSet& device, BlockStore& store)
      : idle_(device.idle_.pool(), device.idle_.kind(), Backing::kPages, store,
              &device.idle_) {}

  Lane& idle() { return idle_; }
  const Lane& idle() const { return idle_; }
  Lane& For(Timeline& timeline);
  // In an arena of host pages, this takes the place of For.
  Lane& StandInFor(Lane& device_lane) {
    Lane& lane = For(*device_lane.timeline());
    lane.set_device_lane(device_lane);
    return lane;
  }
  // Every stream's lane that has a free block, and any that has been emptied
  // since it was last swept.
  const std::vector<Lane*>& stocked() const { return stocked_; }
  // Deletes the lanes of the `unused` streams. No block may refer to them.
  void Prune(absl::FunctionRef<bool(const Timeline&)> unused);

  // Takes a block off `lane` or the idle lane. It searches further than
  // Lane::Find: with no bound on the search, null means that nothing fits.
  static Block* TakeFit(Lane& lane, Fit fit);

  // Moves the blocks that their streams have finished with to the idle lane,
  // but for those of `except`. It looks at the `most_blocks` largest of each
  // lane. It stops after `most_lanes` lanes, and goes on from there the next
  // time.
  void Sweep(const Lane* except, Horizon horizon, size_t most_blocks = SIZE_MAX,
             size_t most_lanes = SIZE_MAX);
  // Gives `lane` the idle blocks next to its own, so that they merge. It
  // looks at the `most_blocks` largest.
  void AbsorbIdleNeighbours(Lane& lane, size_t most_blocks = SIZE_MAX);

  // The `most` largest blocks of `lane`, smallest first, as a copy that lets
  // its lists change. The copy lasts until the next call of this class.
  std::vector<Block*>& BlocksOf(const Lane& lane, size_t most = SIZE_MAX);
  size_t LargestFreeBytes() const;

 private:
  void SweepLane(Lane& lane, Horizon horizon, size_t most_blocks);
  // Moves the idle head and tail of a block that is still busy in between.
  void SweepEnds(Lane& lane, Block* block);

  Lane idle_;
  std::unordered_map<const Timeline*, std::unique_ptr<Lane>> lanes_;
  std::vector<Lane*> stocked_;
  size_t next_to_sweep_ = 0;
  std::vector<Block*> scratch_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCKS_LANE_SET_H_
