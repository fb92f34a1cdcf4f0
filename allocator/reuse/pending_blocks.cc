#include "allocator/reuse/pending_blocks.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/reuse/return_block.h"
#include "base/ids.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

constexpr size_t kMaxKeptQueues = 16;

// The tick at which a block whose uses have all finished joins its lane. It is
// 0 if those uses include all work on the block: a graph's that alone has used
// it, or that of its own stream, which is among the uses if it is anonymous.
Tick TickAfterUses(const Block& block) {
  if (block.capture != nullptr) return 0;
  const Timeline* own = block.lane->timeline();
  const bool covered = std::ranges::any_of(
      block.uses,
      [own](const Timeline* use) { return use == own || use->marks == own; });
  return covered ? 0 : block.freed_at;
}

}  // namespace

void PendingBlocks::Add(Block* block) noexcept {
  assert(!block->uses.empty());
  block->freed_at = fences_.NextTick();
  for (Timeline* use : block->uses) fences_.Want(*use, block->freed_at);
  block->state = Block::State::kPending;
  block->waits = static_cast<uint32_t>(block->uses.size());
  block->list_next = nullptr;
  (inbox_ == nullptr ? inbox_ : inbox_last_->list_next) = block;
  inbox_last_ = block;
  memory_.counters.pending_blocks.Add(block->lane->kind(), 1);
  memory_.counters.pending_bytes.Add(block->lane->kind(), block->bytes);
}

void PendingBlocks::Collect() {
  if (memory_.counters.pending_blocks.current() == 0) return;
  Enqueue();
  for (auto& [timeline, queue] : queues_) {
    if (queue.empty()) continue;
    const Tick completed = fences_.Progress(*timeline, queue.back()->freed_at);
    while (!queue.empty() && queue.front()->freed_at <= completed) {
      Block* block = queue.front();
      queue.pop_front();
      if (--block->waits == 0)
        Settle(block, *block->lane, TickAfterUses(*block));
    }
  }
  if (queues_.size() > kMaxKeptQueues) Prune();
}

void PendingBlocks::Remove(Block* block, Lane& lane) {
  assert(block->state == Block::State::kPending);
  Enqueue();
  Dequeue(block);
  // With a new tick, only a fence that follows the caller's ordering can pass
  // the block on.
  Settle(block, lane, fences_.NextTick());
}

void PendingBlocks::ReturnInCapture(Block* block) {
  assert(block->state == Block::State::kPending);
  Enqueue();
  Dequeue(block);
  Settle(block, *block->lane, TickAfterUses(*block));
}

void PendingBlocks::ForEach(absl::FunctionRef<void(Block*)> visit) {
  Enqueue();
  for (const auto& [timeline, queue] : queues_) {
    for (Block* block : queue) visit(block);
  }
}

bool PendingBlocks::WaitWouldHelp(std::optional<PoolId> pool) {
  Enqueue();
  const auto is_in_pool = [pool](const Block* block) {
    return !pool.has_value() || block->lane->pool() == *pool;
  };
  return std::ranges::any_of(queues_, [&](const auto& item) {
    const auto& [use, queue] = item;
    return use->kind != Timeline::Kind::kGraph && !queue.empty() &&
           use->completed < queue.back()->freed_at &&
           std::ranges::any_of(queue, is_in_pool);
  });
}

void PendingBlocks::Prune() {
  std::erase_if(queues_, [](const auto& item) { return item.second.empty(); });
}

void PendingBlocks::Enqueue() {
  for (; inbox_ != nullptr; inbox_ = inbox_->list_next) {
    absl::Cleanup undo = [this] { Dequeue(inbox_); };
    for (Timeline* use : inbox_->uses) queues_[use].push_back(inbox_);
    std::move(undo).Cancel();
  }
}

void PendingBlocks::Dequeue(Block* block) {
  for (Timeline* use : block->uses) {
    const auto found = queues_.find(use);
    if (found == queues_.end()) continue;
    std::deque<Block*>& queue = found->second;
    const auto place =
        std::ranges::lower_bound(queue, block->freed_at, {}, &Block::freed_at);
    if (place != queue.end() && *place == block) queue.erase(place);
  }
}

void PendingBlocks::Settle(Block* block, Lane& lane, Tick freed_at) {
  memory_.counters.pending_blocks.Remove(lane.kind(), 1);
  memory_.counters.pending_bytes.Remove(lane.kind(), block->bytes);
  block->uses.resize(0);  // Unlike clear, this keeps the capacity.
  block->capture = nullptr;
  block->lane = &lane;
  ReturnBlock(block, freed_at, memory_);
}

}  // namespace blockyard::internal
