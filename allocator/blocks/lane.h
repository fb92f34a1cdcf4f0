#ifndef BLOCKYARD_ALLOCATOR_BLOCKS_LANE_H_
#define BLOCKYARD_ALLOCATOR_BLOCKS_LANE_H_

#include <cassert>
#include <cstddef>
#include <vector>

#include "absl/base/optimization.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/free_lists.h"
#include "allocator/blocks/idle_parts.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// The free blocks of one arena that one stream may use at once. An arena's idle
// lane has no stream, and holds blocks that every stream has finished with.
// Neighbours merge within a lane, and a large block also takes in idle ones.
class Lane {
 public:
  // An idle lane.
  Lane(PoolId pool, SizeKind kind, Backing backing, BlockStore& store,
       Lane* device_lane = nullptr)
      : kind_(kind),
        backing_(backing),
        store_(store),
        pool_(pool),
        device_lane_(device_lane) {}
  // A stream's lane. When it gains a block it appends itself to `stocked`,
  // which must have the capacity for that.
  Lane(Lane& idle, Timeline& timeline, std::vector<Lane*>& stocked)
      : kind_(idle.kind_),
        backing_(idle.backing_),
        is_stocked_(false),
        store_(idle.store_),
        idle_(&idle),
        pool_(idle.pool_),
        timeline_(&timeline),
        stocked_(&stocked) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  PoolId pool() const { return pool_; }
  SizeKind kind() const { return kind_; }
  Backing backing() const { return backing_; }
  // The idle lane of the same arena.
  Lane& idle() const { return *idle_; }
  Timeline* timeline() const { return timeline_; }
  const FreeLists& lists() const { return lists_; }
  // Whether its arena is one of host pages, which stands in for another. Then
  // `device_lane` is the same stream's lane of that other.
  bool is_spill() const { return device_lane_ != nullptr; }
  Lane& device_lane() const {
    assert(is_spill());
    return *device_lane_;
  }
  void set_device_lane(Lane& lane) { device_lane_ = &lane; }
  // Where a part of one of this lane's stitched blocks goes back to.
  Lane& LaneOfPart(const Block& part) {
    return is_spill() && !part.span->is_spill ? *device_lane_ : *this;
  }

  // A block of this lane or the idle one, in constant time; or null.
  //
  // On pages, a request from kLowestFitFrom up that has no close fit takes the
  // lowest block. That keeps the top whole, and makes placement forget its
  // history, so that a repeating job comes to need the same views. Other large
  // requests fit as tightly as they can, and use up holes too small to stitch.
  Block* Find(size_t bytes) const {
    if (kind_ == kSmall) {
      Block* block = lists_.FindQuickly(bytes);
      return block != nullptr ? block : idle_->lists_.FindQuickly(bytes);
    }
    const size_t close = backing_ == Backing::kPages && bytes >= kLowestFitFrom
                             ? bytes / 8
                             : kMaxRequestBytes;
    Block* block = lists_.FindBest(bytes, close, kSearchBudget);
    if (idle_->lists_.empty()) return block;
    return idle_->lists_.FindBest(bytes, close, kSearchBudget, block);
  }

  // Takes the first `bytes` of a free block off the lists.
  Block* Take(Block* block, size_t bytes) {
    assert(HasFree(block) && 0 < bytes && bytes <= block->bytes);
    store_.Reserve(1);
    lists_.Remove(block);
    if (block->bytes > bytes) lists_.Insert(SplitFree(block, bytes, store_));
    DropIslands(*block, store_);
    return block;
  }
  // Like Take, for a request. As in PyTorch, what is left of a large segment
  // stays with the block if no request could use it.
  Block* TakeFor(Block* block, size_t bytes) {
    Take(block, bytes);
    if (Block* rest = block->right;
        pads() && HasFree(rest) && rest->bytes <= kMaxSmallBytes) {
      TakeWhole(rest)->state = Block::State::kPadding;
    }
    return block;
  }
  Block* TakeWhole(Block* block) {
    assert(HasFree(block));
    lists_.Remove(block);
    DropIslands(*block, store_);
    return block;
  }
  // Takes any part of a free block.
  Block* TakeRange(Block* block, Range range) {
    assert(HasFree(block) && Intersection(block->range(), range) == range);
    store_.Reserve(2);
    if (range.begin > block->address) {
      lists_.Remove(block);
      Block* rest = SplitFree(block, range.begin - block->address, store_);
      lists_.Insert(block);
      lists_.Insert(rest);
      block = rest;
    }
    return Take(block, range.bytes);
  }

  // Adds a block that is on no list, and returns what it has merged into. A
  // `freed_at` of 0 says that no work is outstanding on it.
  Block* Put(Block* block, Tick freed_at) {
    assert(block->view == nullptr && block->uses.empty());
    assert(timeline_ != nullptr || freed_at == 0);
    if (pads() && block->right != nullptr &&
        block->right->state == Block::State::kPadding)
      store_.JoinRight(block);
    block->state = Block::State::kFree;
    block->lane = this;
    block->freed_at = freed_at;
    block->idle_head = block->idle_tail = freed_at == 0 ? block->bytes : 0;
    while (MergesWith(block->right)) {
      block->right->lane->lists_.Remove(block->right);
      JoinFree(block, store_);
    }
    while (MergesWith(block->left)) {
      block = block->left;
      block->lane->lists_.Remove(block);
      block->lane = this;
      JoinFree(block, store_);
    }
    lists_.Insert(block);
    if (ABSL_PREDICT_FALSE(!is_stocked_)) {
      is_stocked_ = true;
      stocked_->push_back(this);
    }
    return block;
  }

  bool HasFree(const Block* block) const {
    return block != nullptr && block->state == Block::State::kFree &&
           block->lane == this;
  }

  // Notes that this lane, which is empty, has been taken out of `stocked`.
  void MarkUnstocked() { is_stocked_ = false; }

 private:
  static constexpr size_t kSearchBudget = 32;
  static constexpr size_t kLowestFitFrom = 8 * kMiB;

  bool pads() const {
    return kind_ == kLarge && backing_ == Backing::kSegments;
  }
  bool MergesWith(const Block* block) const {
    return block != nullptr && block->state == Block::State::kFree &&
           (block->lane == this || (kind_ == kLarge && block->lane == idle_));
  }

  const SizeKind kind_;
  const Backing backing_;
  bool is_stocked_ = true;
  BlockStore& store_;
  Lane* const idle_ = this;
  const PoolId pool_;
  Timeline* const timeline_ = nullptr;
  std::vector<Lane*>* const stocked_ = nullptr;
  Lane* device_lane_ = nullptr;
  FreeLists lists_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCKS_LANE_H_
