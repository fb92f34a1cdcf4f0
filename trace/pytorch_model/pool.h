#ifndef BLOCKYARD_TRACE_PYTORCH_MODEL_POOL_H_
#define BLOCKYARD_TRACE_PYTORCH_MODEL_POOL_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>

#include "absl/container/btree_map.h"

namespace blockyard::internal::pytorch_model {

// Where PyTorch would put the small blocks, or the large ones, of one stream.
// A pool grows either by segments or by pages, never both. Its addresses are
// invented, and it knows nothing of limits.
class Pool {
  enum class State : uint8_t { kLive, kFree, kUnmapped };
  struct Span {
    uint64_t address = 0;
    size_t bytes = 0;
    State state = State::kFree;
  };

 public:
  using Block = std::list<Span>::iterator;

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // Whether it has no memory.
  bool empty() const { return spans_.size() == unmapped_.size(); }

  // Makes the best free block live. It is split if `least_remainder` is left.
  std::optional<Block> Take(size_t bytes, size_t least_remainder);
  void Free(Block block);

  void AddSegment(size_t bytes);
  struct Released {
    size_t segments = 0;
    size_t bytes = 0;
  };
  Released ReleaseFreeSegments();

  // Maps what is missing for a free block of `bytes`, at the lowest address
  // that has room for one. Both of these return a number of pages.
  size_t MapPages(size_t bytes, size_t page_bytes);
  size_t UnmapFreePages(size_t page_bytes);

 private:
  // The adjacent span, or spans_.end() at the edge of a segment.
  Block Before(Block span);
  Block After(Block span);
  bool Is(Block span, State state) const {
    return span != spans_.end() && span->state == state;
  }
  // Its size with that of the unmapped space after it.
  size_t Reach(Block span);
  Block FindRoom(size_t bytes);

  // Takes the first `bytes` of a free or unmapped span out of its index, and
  // leaves the rest there.
  Block Cut(Block span, size_t bytes);
  // Gives a state to a span that is in no index, and merges it with its like.
  Block Put(Block span, State state);
  void Index(Block span);
  void Unindex(Block span);

  // In address order. No two adjacent ones are both free or both unmapped.
  std::list<Span> spans_;
  // By size, then address.
  absl::btree_map<std::pair<size_t, uint64_t>, Block> free_;
  absl::btree_map<uint64_t, Block> unmapped_;  // By address.
  uint64_t lowest_segment_ = UINT64_MAX;
};

}  // namespace blockyard::internal::pytorch_model

#endif  // BLOCKYARD_TRACE_PYTORCH_MODEL_POOL_H_
