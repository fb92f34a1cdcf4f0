#include "trace/pytorch_model/pool.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace blockyard::internal::pytorch_model {
namespace {

// PyTorch's range is an eighth larger than the device, and it opens another if
// that runs out. The model has no device, so its one range never does.
constexpr size_t kRangeBytes = size_t{1} << 62;

}  // namespace

std::optional<Pool::Block> Pool::Take(size_t bytes, size_t least_remainder) {
  auto best = free_.lower_bound({bytes, 0});
  if (best == free_.end()) return std::nullopt;
  // A block that could grow is kept for a request that needs it to.
  for (auto next = std::next(best);
       next != free_.end() && Reach(next->second) < Reach(best->second);
       ++next) {
    best = next;
  }
  const size_t whole = best->second->bytes;
  const auto block =
      Cut(best->second, whole - bytes >= least_remainder ? bytes : whole);
  block->state = State::kLive;
  return block;
}

void Pool::Free(Block block) { Put(block, State::kFree); }

void Pool::AddSegment(size_t bytes) {
  // cudaMalloc hands out falling addresses, which decides between equal fits.
  // The gap keeps blocks of different segments from merging.
  lowest_segment_ -= bytes + 1;
  Put(spans_.insert(spans_.begin(), {lowest_segment_, bytes}), State::kFree);
}

Pool::Released Pool::ReleaseFreeSegments() {
  Released released;
  for (auto entry = free_.begin(); entry != free_.end();) {
    const auto span = entry->second;
    if (Before(span) != spans_.end() || After(span) != spans_.end()) {
      ++entry;
      continue;
    }
    ++released.segments;
    released.bytes += span->bytes;
    spans_.erase(span);
    entry = free_.erase(entry);
  }
  return released;
}

size_t Pool::MapPages(size_t bytes, size_t page_bytes) {
  if (spans_.empty()) {
    Put(spans_.insert(spans_.end(), {0, kRangeBytes}), State::kUnmapped);
  }
  auto span = FindRoom(bytes);
  const uint64_t end = RoundUp(span->address + bytes, page_bytes);
  size_t mapped_bytes = 0;
  for (; span->address < end && span->state != State::kLive; ++span) {
    if (span->state == State::kFree) continue;
    const size_t missing = std::min(span->bytes, end - span->address);
    mapped_bytes += missing;
    span = Put(Cut(span, missing), State::kFree);
  }
  return mapped_bytes / page_bytes;
}

size_t Pool::UnmapFreePages(size_t page_bytes) {
  std::vector<Block> candidates;
  for (auto entry = free_.lower_bound({page_bytes, 0}); entry != free_.end();
       ++entry) {
    candidates.push_back(entry->second);
  }
  size_t pages = 0;
  for (auto span : candidates) {
    const uint64_t begin = RoundUp(span->address, page_bytes);
    const uint64_t end = RoundDown(span->address + span->bytes, page_bytes);
    if (begin >= end) continue;
    if (begin > span->address) Index(Cut(span, begin - span->address));
    Put(Cut(span, end - begin), State::kUnmapped);
    pages += (end - begin) / page_bytes;
  }
  return pages;
}

Pool::Block Pool::Before(Block span) {
  if (span == spans_.begin()) return spans_.end();
  const auto before = std::prev(span);
  return After(before) == span ? before : spans_.end();
}

Pool::Block Pool::After(Block span) {
  const auto after = std::next(span);
  return after != spans_.end() && after->address == span->address + span->bytes
             ? after
             : spans_.end();
}

size_t Pool::Reach(Block span) {
  const auto after = After(span);
  return span->bytes + (Is(after, State::kUnmapped) ? after->bytes : 0);
}

// The last unmapped span has room for any request, so the search ends.
Pool::Block Pool::FindRoom(size_t bytes) {
  for (auto entry = unmapped_.begin();; ++entry) {
    const auto before = Before(entry->second);
    const auto first = Is(before, State::kFree) ? before : entry->second;
    for (auto last = first; last->state != State::kLive; ++last) {
      if (last->address + last->bytes - first->address >= bytes) return first;
    }
  }
}

Pool::Block Pool::Cut(Block span, size_t bytes) {
  Unindex(span);
  if (bytes == span->bytes) return span;
  const auto head = spans_.insert(span, {span->address, bytes, span->state});
  span->address += bytes;
  span->bytes -= bytes;
  Index(span);
  return head;
}

Pool::Block Pool::Put(Block span, State state) {
  span->state = state;
  for (const auto neighbour : {Before(span), After(span)}) {
    if (!Is(neighbour, state)) continue;
    Unindex(neighbour);
    span->address = std::min(span->address, neighbour->address);
    span->bytes += neighbour->bytes;
    spans_.erase(neighbour);
  }
  Index(span);
  return span;
}

void Pool::Index(Block span) {
  if (span->state == State::kFree) {
    free_.insert({{span->bytes, span->address}, span});
  } else {
    unmapped_.insert({span->address, span});
  }
}

void Pool::Unindex(Block span) {
  if (span->state == State::kFree) {
    free_.erase({span->bytes, span->address});
  } else {
    unmapped_.erase(span->address);
  }
}

}  // namespace blockyard::internal::pytorch_model
