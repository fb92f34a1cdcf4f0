#ifndef BLOCKYARD_ALLOCATOR_BLOCKS_BLOCK_H_
#define BLOCKYARD_ALLOCATOR_BLOCKS_BLOCK_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// This folder stores pointers to these two, but never dereferences them.
class Heap;
struct View;

class Lane;
struct Span;

// A range of addresses in one state. The blocks of a span tile it, and are
// linked in address order. Guarded by the lock of `heap`.
struct Block {
  // docs/architecture.md shows how a block passes from state to state.
  enum class State : uint8_t {
    kSpare,      // An unused record, which stands for no addresses.
    kLive,       // A caller has it.
    kFreeing,    // Still live, while observers are told of its free.
    kPending,    // Freed, but waiting for the streams in `uses`.
    kFree,       // On the free lists of `lane`.
    kPadding,    // Too small to use, and freed with the block on its left.
    kWithheld,   // Unused, but kept off the lists while the lock is dropped.
    kLent,       // In use at another address, as a part of `lent_to`.
    kGap,        // Reserved addresses, with no pages mapped.
    kInTransit,  // Its pages are being mapped or unmapped.
    kIsland,     // It names an idle range in the middle of a free block.
  };

  Range range() const { return {.begin = address, .bytes = bytes}; }
  Address end() const { return address + bytes; }
  // Orders the blocks of an arena by Span::rank, and then by address.
  inline std::pair<uint64_t, Address> position() const;
  void AddUse(Timeline* use) {
    if (std::ranges::find(uses, use) == uses.end()) uses.push_back(use);
  }
  bool is_mapped() const {
    return state != State::kGap && state != State::kInTransit;
  }
  // Whether a caller or queued work may need its contents.
  bool is_in_use() const {
    return is_live() || state == State::kPending || state == State::kLent;
  }
  // Whether a caller may still look it up, or record a stream on it.
  bool is_live() const {
    return state == State::kLive || state == State::kFreeing;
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
  bool made_in_capture = false;  // Set only while it is live.
  uint32_t waits = 0;  // How many of `uses` a pending block still waits for.

  // Once the lane's stream has passed this tick, all work on a free block has
  // ended.
  Tick freed_at = 0;
  // A free block may have merged with idle memory. No work is outstanding on
  // this many bytes at its start and at its end, so other streams may have
  // those. Both equal `bytes` if all of it is idle.
  size_t idle_head = 0;
  size_t idle_tail = 0;
  // Its other large idle ranges, in address order, linked by `list_next`.
  Block* islands = nullptr;
  size_t requested_bytes = 0;
  uint64_t id = 0;
  Span* span = nullptr;
  // A stitched block has a view instead of a span. It heads the chain of its
  // parts, which are lent to it.
  View* view = nullptr;
  Block* next_part = nullptr;
  Block* lent_to = nullptr;
  // The graph in whose capture a live block was made, for as long as every use
  // of it is in that capture.
  Timeline* capture = nullptr;
  // Never changes, so it may be read without the lock.
  Heap* heap = nullptr;
  // The streams and graphs that use the block, besides its lane's own stream.
  absl::InlinedVector<Timeline*, 2> uses;
};

// A segment, or a region of addresses for pages.
struct Span {
  Range range;
  // Orders the spans of an arena, so that placement does not depend on which
  // addresses the driver happens to give.
  uint64_t rank = 0;
  // The lowest block. Splits and joins keep the left record, so it never
  // changes.
  Block* first = nullptr;
  bool is_spill = false;  // See Lane::is_spill.
};

std::pair<uint64_t, Address> Block::position() const {
  return {span->rank, address};
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCKS_BLOCK_H_
