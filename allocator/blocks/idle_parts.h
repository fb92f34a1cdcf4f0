#ifndef BLOCKYARD_ALLOCATOR_BLOCKS_IDLE_PARTS_H_
#define BLOCKYARD_ALLOCATOR_BLOCKS_IDLE_PARTS_H_

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/base/optimization.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "base/bytes.h"
#include "base/range.h"

namespace blockyard::internal {

// Splitting and joining free blocks without losing track of which of their
// bytes are idle. Otherwise a slow stream that freed a little on each side of
// idle memory would keep all of it from the other streams.

// A smaller idle range in the middle of a block is not worth a record.
inline constexpr size_t kMinIslandBytes = kMiB;

// The parts of SplitFree and JoinFree that deal with islands. They are rarely
// needed, so they are not inline.
void SplitIslands(Block& block, Block& rest, BlockStore& store);
void JoinIslands(Block& block, Block* later, Range middle, BlockStore& store);

// Call when a block stops being free.
inline void DropIslands(Block& block, BlockStore& store) {
  while (ABSL_PREDICT_FALSE(block.islands != nullptr)) {
    store.Delete(std::exchange(block.islands, block.islands->list_next));
  }
}

// Like BlockStore::Split.
inline Block* SplitFree(Block* block, size_t bytes, BlockStore& store) {
  Block* rest = store.Split(block, bytes);
  rest->lane = block->lane;
  rest->freed_at = block->freed_at;
  rest->idle_head = Excess(block->idle_head, bytes);
  rest->idle_tail = std::min(block->idle_tail, rest->bytes);
  block->idle_head = std::min(block->idle_head, bytes);
  block->idle_tail -= rest->idle_tail;
  // A cut within an idle end leaves a part that is all idle.
  if (rest->idle_tail == rest->bytes) rest->idle_head = rest->bytes;
  if (block->idle_head == bytes) block->idle_tail = bytes;
  if (ABSL_PREDICT_FALSE(block->islands != nullptr))
    SplitIslands(*block, *rest, store);
  return rest;
}

// Like BlockStore::JoinRight. It never throws.
inline void JoinFree(Block* block, BlockStore& store) {
  Block* right = block->right;
  const bool left_is_idle = block->idle_head == block->bytes;
  const bool right_is_idle = right->idle_tail == right->bytes;
  const Range seam = {block->end() - block->idle_tail,
                      block->idle_tail + right->idle_head};
  const bool is_island =
      seam.bytes >= kMinIslandBytes && !left_is_idle && !right_is_idle;
  if (left_is_idle) block->idle_head = seam.bytes;
  block->idle_tail = right_is_idle ? seam.bytes : right->idle_tail;
  block->freed_at = std::max(block->freed_at, right->freed_at);
  Block* later = std::exchange(right->islands, nullptr);
  store.JoinRight(block);
  if (ABSL_PREDICT_FALSE(is_island || later != nullptr)) {
    JoinIslands(*block, later, is_island ? seam : Range(), store);
  }
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCKS_IDLE_PARTS_H_
