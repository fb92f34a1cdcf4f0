#include "allocator/pools/claim.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/lane.h"
#include "allocator/pools/pool.h"
#include "allocator/reuse/pending_blocks.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

// The blocks of `arena` that overlap `range`, if one span holds all of it.
std::vector<Block*> BlocksAt(const Arena& arena, Range range) {
  std::vector<Block*> blocks;
  arena.source->ForEachSpan([&](const Span& span) {
    if (Intersection(span.range, range) != range) return;
    for (Block* at = span.first; at != nullptr && at->address < range.end();
         at = at->right) {
      if (at->end() > range.begin) blocks.push_back(at);
    }
  });
  return blocks;
}

bool IsPending(const Block* block) {
  return block->state == Block::State::kPending;
}

// The caller answers only for the graphs that share the pool.
bool IsHeldByOtherGraph(const Block& block, const Pool& pool) {
  return std::ranges::any_of(block.uses, [&pool](const Timeline* use) {
    return use->kind == Timeline::Kind::kGraph && !use->is_destroyed_graph() &&
           !pool.Serves(*use);
  });
}

}  // namespace

absl::StatusOr<Block*> ClaimRange(Address address, size_t requested_bytes,
                                  Pool& pool, Lane& lane,
                                  PendingBlocks& pending, BlockStore& store) {
  if (!pool.keeps_memory()) {
    return absl::InvalidArgumentError(SafeFormat(
        "pool %d is not locked and has served no capture", pool.id()));
  }
  const Range range = {address, RoundUp(requested_bytes, kAlignment)};
  const Arena& arena = pool.arena(lane.kind());
  std::vector<Block*> blocks = BlocksAt(arena, range);
  const auto is_unused = [](const Block* block) {
    return block->state == Block::State::kFree ||
           block->state == Block::State::kPadding || IsPending(block);
  };
  if (blocks.empty() || !std::ranges::all_of(blocks, is_unused) ||
      (address - blocks.front()->address) % kAlignment != 0) {
    return absl::InvalidArgumentError(SafeFormat(
        "the %d bytes at %#x are not a free range of pool %d for a block of "
        "that size",
        requested_bytes, address, pool.id()));
  }
  for (const Block* block : blocks) {
    if (!IsHeldByOtherGraph(*block, pool)) continue;
    return absl::InvalidArgumentError(
        SafeFormat("cannot claim the memory at %#x: it was recorded in the "
                   "capture of a graph that still exists",
                   block->address));
  }

  // Only this stream is ordered after the uses of a pending block, so it gets
  // any part of that block which is left over.
  std::erase_if(blocks, std::not_fn(IsPending));
  for (Block* block : blocks) pending.Remove(block, lane);
  // Any padding that remains follows a block that is not in the range.
  if (Block* first = BlocksAt(arena, range).front();
      first->state == Block::State::kPadding)
    first->lane->Put(first, first->freed_at);
  blocks = BlocksAt(arena, range);
  store.Reserve(4);
  Block* claimed = nullptr;
  for (Block* block : blocks) {
    Block* part =
        block->lane->TakeRange(block, Intersection(block->range(), range));
    if (claimed == nullptr) {
      claimed = part;
    } else {
      store.JoinRight(claimed);
    }
  }
  return claimed;
}

}  // namespace blockyard::internal
