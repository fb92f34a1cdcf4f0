// The half of the hit path that uses the free lists.

#include <cstddef>
#include <utility>

#include "allocator/block.h"
#include "allocator/heap.h"
#include "allocator/lane.h"
#include "allocator/types.h"
#include "base/bytes.h"

namespace blockyard::internal {

[[gnu::flatten]] Block* Heap::TakeFromLists(Lane& lane, size_t bytes) {
  const size_t rounded = RoundUp(bytes + red_zone_, kAlignment);
  if (Block* freed = just_freed_) {
    if (freed == just_taken_ && lane.MayRecut(*freed, rounded)) {
      Uncount(*freed);
      context_.counters.active_bytes.Remove(kSmall, freed->bytes);
      lane.Recut(*freed, rounded, fences_.NextTick());
      Count(*freed, bytes);
      return std::exchange(just_freed_, nullptr);
    }
    FinishFree();
  }
  Block* block = lane.Find(rounded);
  if (block == nullptr || block->bytes >= max_split_size_) return nullptr;
  MakeLive(block->lane->Take(block, rounded), lane, bytes);
  just_taken_ = block;
  return block;
}

// A tick taken late only asks for a later fence.
[[gnu::flatten]] void Heap::FinishFree() {
  Block* block = std::exchange(just_freed_, nullptr);
  just_taken_ = nullptr;
  EndLife(*block);
  context_.counters.active_bytes.Remove(block->lane->kind(), block->bytes);
  block->lane->Put(block, fences_.NextTick());
}

}  // namespace blockyard::internal
