#ifndef BLOCKYARD_ALLOCATOR_BLOCK_H_
#define BLOCKYARD_ALLOCATOR_BLOCK_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/container/inlined_vector.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

class Heap;
class Lane;
struct Span;
struct View;

// A range of addresses in one state. The blocks of a span tile it, linked in
// address order. Guarded by the lock of `heap`.
struct Block {
  enum class State : uint8_t {
    kSpare,  // An unused node.
    kLive,
    kJustFreed,  // Still counted, and in the address map; see Heap.
    kPending,    // Freed, but waiting for the streams in `uses`.
    kFree,       // On the free lists of `lane`.
    kLent,       // In use at another address, as part of `borrower`.
    kGap,        // No pages are mapped here.
    kLeaving,    // Its pages are being unmapped.
  };

  Range range() const { return {.begin = address, .bytes = bytes}; }
  Address end() const { return address + bytes; }
  void AddUse(Timeline* use) {
    if (std::ranges::find(uses, use) == uses.end()) uses.push_back(use);
  }
  bool has_free_neighbour() const {
    return (left != nullptr && left->state == State::kFree) ||
           (right != nullptr && right->state == State::kFree);
  }
  bool is_mapped() const {
    return state != State::kGap && state != State::kLeaving;
  }

  Address address = 0;
  size_t bytes = 0;
  Block* left = nullptr;
  Block* right = nullptr;
  Block* list_previous = nullptr;
  Block* list_next = nullptr;
  Lane* lane = nullptr;
  uint16_t size_class = 0;
  State state = State::kSpare;
  uint32_t waits = 0;  // How many of `uses` a pending block still waits for.

  // All work on a free block is ordered before this free on its lane's stream.
  Tick freed_at = 0;
  // No work is outstanding on this much at either end of a free block, so other
  // streams may have it. Both equal `bytes` if that holds for all of it.
  size_t idle_head = 0;
  size_t idle_tail = 0;
  size_t requested_bytes = 0;
  uint64_t id = 0;
  Span* span = nullptr;
  // A stitched block has a view instead of a span. It heads the chain of its
  // parts, which are lent to it.
  View* view = nullptr;
  Block* next_part = nullptr;
  Block* borrower = nullptr;
  // Never changes, so it may be read without the lock.
  Heap* heap = nullptr;
  absl::InlinedVector<Timeline*, 2> uses;  // Besides the lane's own stream.
};

// A segment, or a region of addresses for pages.
struct Span {
  Range range;
  // Splits and joins keep the left node, so this one never changes.
  Block* first = nullptr;
};

// The nodes of one heap. They are recycled but never deleted before the heap
// is, so a stale pointer to one can still be checked under the heap's lock.
class BlockStore {
 public:
  explicit BlockStore(Heap* heap) : heap_(heap) {}

  size_t capacity() const { return chunks_.size() * kChunkSize; }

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
    block->state = Block::State::kSpare;
    block->list_next = spare_;
    spare_ = block;
    ++spare_count_;
  }

  // Cuts `block`, which is on no list, after `bytes`. Returns the right part,
  // alike in state, lane and age.
  Block* Split(Block* block, size_t bytes) {
    Block* rest =
        New({block->address + bytes, block->bytes - bytes}, block->span);
    rest->state = block->state;
    rest->lane = block->lane;
    rest->freed_at = block->freed_at;
    rest->idle_head = block->idle_head - std::min(block->idle_head, bytes);
    rest->idle_tail = std::min(block->idle_tail, rest->bytes);
    block->idle_head = std::min(block->idle_head, bytes);
    block->idle_tail -= rest->idle_tail;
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
    if (block->idle_head == block->bytes) block->idle_head += right->idle_head;
    if (right->idle_tail != right->bytes) block->idle_tail = 0;
    block->idle_tail += right->idle_tail;
    block->bytes += right->bytes;
    block->freed_at = std::max(block->freed_at, right->freed_at);
    block->right = right->right;
    if (block->right != nullptr) block->right->left = block;
    Delete(right);
  }

  // Visits every node that is not spare.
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

  Heap* const heap_;
  Block* spare_ = nullptr;
  size_t spare_count_ = 0;
  std::vector<std::unique_ptr<std::array<Block, kChunkSize>>> chunks_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCK_H_
