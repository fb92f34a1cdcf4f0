#ifndef BLOCKYARD_ALLOCATOR_REUSE_PENDING_BLOCKS_H_
#define BLOCKYARD_ALLOCATOR_REUSE_PENDING_BLOCKS_H_

#include <deque>
#include <optional>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/memory/memory_context.h"
#include "base/ids.h"
#include "stream/fences.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Freed blocks that wait for recorded streams or graphs. Each stream has its
// own queue, so a slow one holds up only the blocks that it used.
class PendingBlocks {
 public:
  PendingBlocks(MemoryContext& memory, Fences& fences)
      : memory_(memory), fences_(fences) {}

  // Makes a block that has just been freed wait for each of its uses. This
  // needs no host memory, so that a free cannot fail.
  void Add(Block* block) noexcept;
  // Returns each block whose uses have all finished to its lane. The thread
  // must be in relaxed capture mode.
  void Collect();
  // Ends the wait of `block` early, and gives it to `lane`. The caller has
  // ordered that lane's stream after the block's uses.
  void Remove(Block* block, Lane& lane);
  // Gives `block` to its own lane, as if its uses had finished. Its graph must
  // order that lane's stream after them.
  void ReturnInCapture(Block* block);

  // Visits each block once for each use that it still waits for.
  void ForEach(absl::FunctionRef<void(Block*)> visit);
  // Whether any block, of `pool` if one is given, waits for work that a
  // device-wide wait would see end.
  bool WaitWouldHelp(std::optional<PoolId> pool = std::nullopt);
  // Deletes the empty queues, as their timelines may be deleted.
  void Prune();

 private:
  // Moves the blocks of the inbox to their queues.
  void Enqueue();
  void Dequeue(Block* block);
  void Settle(Block* block, Lane& lane, Tick freed_at);

  MemoryContext& memory_;
  Fences& fences_;
  // Blocks that are on no queue yet, oldest first, linked by `list_next`.
  Block* inbox_ = nullptr;
  Block* inbox_last_ = nullptr;
  // Oldest first. An empty queue is kept for a while, to be filled again.
  std::unordered_map<Timeline*, std::deque<Block*>> queues_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_REUSE_PENDING_BLOCKS_H_
