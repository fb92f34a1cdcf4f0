#ifndef BLOCKYARD_ALLOCATOR_BLOCKS_FREE_LISTS_H_
#define BLOCKYARD_ALLOCATOR_BLOCKS_FREE_LISTS_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "allocator/blocks/block.h"
#include "allocator/types.h"

namespace blockyard::internal {

// Until memory is short, no call looks at more blocks of a lane than this, so
// that its time does not depend on how many holes there are.
inline constexpr size_t kFewBlocks = 256;

// Free blocks by size class, sixteen classes to each doubling, with a bitmap
// of the classes that have any.
class FreeLists {
 public:
  bool empty() const { return words_in_use_ == 0; }

  void Insert(Block* block) {
    assert(0 < block->bytes && block->bytes <= kMaxRequestBytes);
    const size_t size_class = ClassOf(block->bytes);
    Block* head = heads_[size_class];
    block->size_class = static_cast<uint16_t>(size_class);
    block->list_previous = nullptr;
    block->list_next = head;
    if (head != nullptr) head->list_previous = block;
    heads_[size_class] = block;
    classes_in_use_[size_class / 64] |= Bit(size_class % 64);
    words_in_use_ |= Bit(size_class / 64);
  }

  // Requires that `block` is on these lists.
  void Remove(Block* block) {
    assert(block->size_class == ClassOf(block->bytes));
    Block* next = block->list_next;
    if (next != nullptr) next->list_previous = block->list_previous;
    if (block->list_previous != nullptr) {
      block->list_previous->list_next = next;
      return;
    }
    const size_t size_class = block->size_class;
    assert(heads_[size_class] == block);
    heads_[size_class] = next;
    if (next != nullptr) return;
    uint64_t& word = classes_in_use_[size_class / 64];
    word &= ~Bit(size_class % 64);
    if (word == 0) words_in_use_ &= ~Bit(size_class / 64);
  }

  // A block of at least `bytes`, and of about the least such size; or null. It
  // may overlook one in the class of `bytes` itself.
  Block* FindQuickly(size_t bytes) const {
    const size_t size_class = ClassOf(bytes);
    Block* head = heads_[size_class];
    if (head != nullptr && head->bytes >= bytes) return head;
    const size_t larger = FirstInUse(size_class + 1);
    return larger == kClasses ? nullptr : heads_[larger];
  }

  // Looks for a better block of at least `bytes` than `best`, among the
  // smallest `budget` or so. If those are all too small, it goes on with the
  // next class. The best is the smallest that wastes at most `close` bytes, or
  // else the lowest.
  Block* FindBest(size_t bytes, size_t close, size_t budget,
                  Block* best = nullptr) const {
    assert(close <= kMaxRequestBytes);
    const auto rank = [bytes, close](const Block* block) {
      return std::pair(std::min(block->bytes - bytes, close + 1),
                       block->position());
    };
    size_t left = budget;
    bool found_close = false;
    for (size_t size_class = FirstInUse(ClassOf(bytes)); size_class < kClasses;
         size_class = FirstInUse(size_class + 1)) {
      for (Block* at = heads_[size_class]; at != nullptr && left > 0;
           at = at->list_next, --left) {
        if (at->bytes < bytes) continue;
        found_close = found_close || at->bytes - bytes <= close;
        if (best == nullptr || rank(at) < rank(best)) best = at;
      }
      if (found_close || (left == 0 && best != nullptr)) break;
      if (left == 0) left = budget;
    }
    return best;
  }

  // Visits the `most` largest blocks, from the largest class down. `visit` must
  // not change these lists.
  template <typename Visitor>
  void ForEachLargest(size_t most, const Visitor& visit) const {
    for (uint64_t words = words_in_use_; words != 0;) {
      const size_t word = PopHighest(words);
      for (uint64_t classes = classes_in_use_[word]; classes != 0;) {
        for (Block* at = heads_[(word * 64) + PopHighest(classes)];
             at != nullptr; at = at->list_next) {
          if (most-- == 0) return;
          visit(at);
        }
      }
    }
  }

  // Visits every block of at least `bytes`, and some smaller ones. `visit` must
  // not change these lists.
  template <typename Visitor>
  void ForEach(size_t bytes, const Visitor& visit) const {
    for (size_t size_class = FirstInUse(ClassOf(bytes)); size_class < kClasses;
         size_class = FirstInUse(size_class + 1)) {
      for (Block* at = heads_[size_class]; at != nullptr; at = at->list_next) {
        visit(at);
      }
    }
  }

  // If the largest class has more than kFewBlocks, this may be up to a
  // sixteenth too little.
  size_t LargestBytes() const {
    if (empty()) return 0;
    const size_t word = std::bit_width(words_in_use_) - 1;
    const Block* at =
        heads_[(word * 64) + std::bit_width(classes_in_use_[word]) - 1];
    size_t largest = 0;
    for (size_t left = kFewBlocks; at != nullptr && left > 0;
         --left, at = at->list_next)
      largest = std::max(largest, at->bytes);
    return largest;
  }

 private:
  static constexpr size_t kClasses = 576;

  static constexpr uint64_t Bit(size_t index) { return uint64_t{1} << index; }

  static size_t PopHighest(uint64_t& bits) {
    const size_t index = std::bit_width(bits) - 1;
    bits ^= Bit(index);
    return index;
  }

  static constexpr size_t ClassOf(size_t bytes) {
    const size_t units = bytes / kAlignment;
    const size_t shift = std::bit_width(units | 16) - 5;
    return (shift * 16) + (units >> shift);
  }

  // The first class from `start` on that has a block, or kClasses.
  size_t FirstInUse(size_t start) const {
    static_assert(ClassOf(kMaxRequestBytes) + 1 < kClasses);
    size_t word = start / 64;
    uint64_t bits = classes_in_use_[word] & (~uint64_t{0} << (start % 64));
    if (bits == 0) {
      const uint64_t later = words_in_use_ & (~uint64_t{1} << word);
      if (later == 0) return kClasses;
      word = std::countr_zero(later);
      bits = classes_in_use_[word];
    }
    return (word * 64) + std::countr_zero(bits);
  }

  uint64_t words_in_use_ = 0;
  std::array<uint64_t, kClasses / 64> classes_in_use_ = {};
  std::array<Block*, kClasses> heads_ = {};
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCKS_FREE_LISTS_H_
