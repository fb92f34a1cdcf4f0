#ifndef BLOCKYARD_ALLOCATOR_REUSE_RETURN_BLOCK_H_
#define BLOCKYARD_ALLOCATOR_REUSE_RETURN_BLOCK_H_

#include "absl/base/optimization.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/view_cache.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Gives the memory of a freed block to the block's lane, where it stops being
// active. The lane's stream must be ordered after all work on it by `freed_at`.
inline void ReturnBlock(Block* block, Tick freed_at, MemoryContext& memory) {
  memory.counters.active_bytes.Remove(block->lane->kind(), block->bytes);
  if (ABSL_PREDICT_FALSE(block->view != nullptr)) {
    ViewCache::Unstitch(block, freed_at, memory.blocks);
  } else {
    block->lane->Put(block, freed_at);
  }
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_REUSE_RETURN_BLOCK_H_
