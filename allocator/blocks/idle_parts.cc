#include "allocator/blocks/idle_parts.h"

#include <utility>

#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "base/range.h"

namespace blockyard::internal {

void SplitIslands(Block& block, Block& rest, BlockStore& store) {
  const Address cut = rest.address;
  Block** link = &block.islands;
  while (*link != nullptr && (*link)->end() < cut) link = &(*link)->list_next;
  rest.islands = std::exchange(*link, nullptr);
  // An island that reaches the cut becomes the idle ends on either side of it.
  if (Block* island = rest.islands;
      island != nullptr && island->address <= cut) {
    block.idle_tail = cut - island->address;
    rest.idle_head = island->end() - cut;
    rest.islands = island->list_next;
    store.Delete(island);
  }
}

void JoinIslands(Block& block, Block* later, Range middle, BlockStore& store) {
  Block** link = &block.islands;
  while (*link != nullptr) link = &(*link)->list_next;
  *link = later;
  if (middle.bytes == 0) return;
  // The join has just made a record spare, so this cannot throw.
  Block* island = store.New(middle, nullptr);
  island->state = Block::State::kIsland;
  island->list_next = later;
  *link = island;
}

}  // namespace blockyard::internal
