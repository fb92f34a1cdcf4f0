#include "allocator/heap/block_cache.h"

#include <cassert>
#include <cstddef>
#include <utility>

#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/reuse/return_block.h"
#include "base/ids.h"

namespace blockyard::internal {

void BlockCache::FreeNow(Block* block) noexcept {
  assert(block->is_live() && just_freed_ == nullptr);
  Uncount(*block);
  memory_.addresses.Set(block->address, block->lane->kind(), nullptr);
  block->freed_at = fences_.NextTick();
  if (block->uses.empty()) {
    ReturnBlock(block, block->freed_at, memory_);
  } else {
    pending_.Add(block);
  }
}

[[gnu::flatten]] Block* BlockCache::TakeFromLists(Lane& lane, size_t bytes) {
  const size_t rounded = Rounded(bytes);
  if (Block* freed = just_freed_) {
    if (freed == just_taken_ && lane.MayRecut(*freed, rounded)) {
      Uncount(*freed);
      memory_.counters.active_bytes.Remove(kSmall, freed->bytes);
      lane.Recut(*freed, rounded, fences_.NextTick());
      Count(*freed, bytes);
      return std::exchange(just_freed_, nullptr);
    }
    ListJustFreed();
  }
  Block* block = lane.Find(rounded);
  if (block == nullptr || block->bytes >= max_split_size_) return nullptr;
  HandOut(block->lane->Take(block, rounded), lane, bytes);
  just_taken_ = block;
  return block;
}

// The block's tick is later than its free. That is safe, as it only makes other
// streams wait for a later fence.
[[gnu::flatten]] void BlockCache::ListJustFreed() noexcept {
  Block* block = std::exchange(just_freed_, nullptr);
  just_taken_ = nullptr;
  Uncount(*block);
  memory_.addresses.Set(block->address, block->lane->kind(), nullptr);
  memory_.counters.active_bytes.Remove(block->lane->kind(), block->bytes);
  block->lane->Put(block, fences_.NextTick());
}

}  // namespace blockyard::internal
