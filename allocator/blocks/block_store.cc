#include "allocator/blocks/block_store.h"

#include <array>
#include <memory>

#include "allocator/blocks/block.h"

namespace blockyard::internal {

void BlockStore::AddChunk() {
  chunks_.push_back(std::make_unique<std::array<Block, kChunkSize>>());
  for (Block& block : *chunks_.back()) {
    block.heap = heap_;
    Delete(&block);
  }
}

}  // namespace blockyard::internal
