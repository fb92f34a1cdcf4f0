#ifndef BLOCKYARD_ALLOCATOR_BLOCKS_BLOCK_STORE_H_
#define BLOCKYARD_ALLOCATOR_BLOCKS_BLOCK_STORE_H_

#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/optimization.h"
#include "allocator/blocks/block.h"
#include "base/range.h"

namespace blockyard::internal {

class Heap;

// Makes, splits and joins the block records of one heap. Records are recycled
// but never deleted before the heap is, so a stale pointer to one can still be
// checked under the heap's lock.
class BlockStore {
 public:
  explicit BlockStore(Heap* heap) : heap_(heap) {}

  size_t capacity() const { return chunks_.size() * kChunkSize; }

  // Ids count the heap's allocations from 1.
  uint64_t NextId() { return ++last_id_; }
  uint64_t last_id() const { return last_id_; }

  // After this, `count` calls of New or Split cannot throw.
  void Reserve(size_t count) {
    while (ABSL_PREDICT_FALSE(spare_count_ < count)) AddChunk();
  }

  // A block with no neighbours. The caller sets its state.
  Block* New(Range range, Span* span) {
    Reserve(1);
    Block* block = spare_;
    spare_ = block->list_next;
    --spare_count_;
    block->address = range.begin;
    block->bytes = range.bytes;
    block->left = block->right = nullptr;
    block->span = span;
    return block;
  }

  void Delete(Block* block) {
    assert(block->islands == nullptr && block->uses.empty());
    block->state = Block::State::kSpare;
    block->list_next = spare_;
    spare_ = block;
    ++spare_count_;
  }

  // Cuts `block`, which is on no list, after `bytes`. Returns the right part,
  // which has the same state.
  Block* Split(Block* block, size_t bytes) {
    assert(0 < bytes && bytes < block->bytes);
    Block* rest =
        New({block->address + bytes, block->bytes - bytes}, block->span);
    rest->state = block->state;
    rest->left = block;
    rest->right = block->right;
    if (rest->right != nullptr) rest->right->left = rest;
    block->right = rest;
    block->bytes = bytes;
    return rest;
  }

  // Makes `block` swallow its right neighbour. Neither may be on a list.
  void JoinRight(Block* block) {
    Block* right = block->right;
    assert(right != nullptr && right->address == block->end());
    block->bytes += right->bytes;
    block->right = right->right;
    if (block->right != nullptr) block->right->left = block;
    Delete(right);
  }

  // Visits every record that is not spare.
  template <typename Visitor>
  void ForEach(const Visitor& visit) const {
    for (const auto& chunk : chunks_) {
      for (const Block& block : *chunk) {
        if (block.state != Block::State::kSpare) visit(block);
      }
    }
  }

 private:
  static constexpr size_t kChunkSize = 256;

  void AddChunk();

  uint64_t last_id_ = 0;
  Heap* const heap_;
  Block* spare_ = nullptr;
  size_t spare_count_ = 0;
  std::vector<std::unique_ptr<std::array<Block, kChunkSize>>> chunks_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCKS_BLOCK_STORE_H_
