// What a heap says about itself: stats, snapshots, and why memory ran out.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/heap.h"
#include "allocator/lane.h"
#include "allocator/page_space.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "driver/driver.h"
#include "stats/counters.h"
#include "stats/out_of_memory.h"
#include "stats/snapshot.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

// The share of a stitched block's requested bytes that lies in `part`.
size_t RequestedIn(const Block& part) {
  const size_t rounding = part.borrower->bytes - part.borrower->requested_bytes;
  return part.next_part == nullptr ? part.bytes - rounding : part.bytes;
}

BlockSnapshot SnapshotOf(const Block& block) {
  const bool lent = block.state == Block::State::kLent;
  const Block& owner = lent ? *block.borrower : block;
  const Timeline* timeline = owner.lane->timeline();
  BlockSnapshot snapshot = {
      .range = block.range(),
      .owner = owner.address,
      .stream = timeline == nullptr ? nullptr : timeline->stream.handle,
      .idle = timeline == nullptr};
  if (owner.state == Block::State::kFree) return snapshot;
  snapshot.state = owner.state == Block::State::kLive ? BlockState::kLive
                                                      : BlockState::kPending;
  snapshot.requested_bytes = lent ? RequestedIn(block) : block.requested_bytes;
  snapshot.id = owner.id;
  return snapshot;
}

void AppendSpans(const Arena& arena, std::vector<SpanSnapshot>& spans) {
  arena.ForEachSpan([&](const Span& span) {
    for (const Block* at = span.first; at != nullptr; at = at->right) {
      if (!at->is_mapped()) continue;
      if (at->left == nullptr || !at->left->is_mapped()) {
        SpanSnapshot& added = spans.emplace_back();
        added.kind = arena.kind();
        added.range = span.range;
        if (const PageSpace* space = arena.pages()) {
          added.range = space->RunAround(*at);
          std::vector<MappedPage> pages;
          space->AppendPages(*at, added.range, pages);
          added.pages = pages.size();
        }
      }
      spans.back().blocks.push_back(SnapshotOf(*at));
    }
  });
}

size_t FreeBytes(const Arena& arena) {
  size_t total = 0;
  arena.ForEachSpan([&total](const Span& span) {
    for (const Block* at = span.first; at != nullptr; at = at->right) {
      if (at->state == Block::State::kFree) total += at->bytes;
    }
  });
  return total;
}

}  // namespace

Counters Heap::ReadCounters() {
  Counters counters = context_.counters;
  counters.limit_bytes = limit_ == SIZE_MAX ? 0 : limit_;
  counters.events = fences_.event_count();
  counters.streams = streams_.timelines().size();
  for (const auto& [id, pool] : pools_) {
    if (pool->is_fixed()) continue;
    counters.largest_free_bytes =
        std::max({counters.largest_free_bytes, pool->small.LargestFreeBytes(),
                  pool->large.LargestFreeBytes()});
  }
  return counters;
}

Counters Heap::Stats() {
  const std::scoped_lock lock(lock_);
  return ReadCounters();
}

void Heap::ResetPeaks() {
  const std::scoped_lock lock(lock_);
  context_.counters.ResetPeaks();
}

void Heap::ResetTotals() {
  const std::scoped_lock lock(lock_);
  context_.counters.ResetTotals();
}

DeviceSnapshot Heap::TakeSnapshot() {
  const std::scoped_lock lock(lock_);
  DeviceSnapshot snapshot = {.device = device(), .counters = ReadCounters()};
  for (const auto& [id, pool] : pools_) {
    PoolSnapshot& added = snapshot.pools.emplace_back(
        PoolSnapshot{.id = id,
                     .backing = pool->backing,
                     .held_by_graph = pool->captured,
                     .locked = pool->options.locked,
                     .released = pool->released});
    for (const SizeKind kind : kSizeKinds) {
      AppendSpans(pool->arena(kind), added.spans);
    }
  }
  for (const auto& timeline : streams_.timelines()) {
    if (timeline->kind == Timeline::Kind::kGraph ||
        timeline->kind == Timeline::Kind::kEnded) {
      continue;
    }
    snapshot.streams.push_back(
        {.stream = timeline->stream,
         .known = timeline->kind == Timeline::Kind::kKnown});
  }
  return snapshot;
}

absl::Status Heap::ReportOutOfMemory(size_t bytes, const absl::Status& cause) {
  Shortage shortage = {.device = device(),
                       .requested_bytes = bytes,
                       .total_bytes = context_.info.total_bytes,
                       .cause = std::string(cause.message())};
  {
    const std::scoped_lock lock(lock_);
    ++context_.counters.failures;
    shortage.counters = ReadCounters();
    if (limit_ != SIZE_MAX) shortage.limit_bytes = limit_;
    for (const auto& [id, pool] : pools_) {
      if (pool->is_fixed()) {
        shortage.held_bytes += FreeBytes(pool->small) + FreeBytes(pool->large);
      } else if (pool->backing == Backing::kSegments && !pool->large.empty()) {
        shortage.uses_segments = true;
      }
    }
  }
  Driver& driver = context_.driver.uncounted();
  const RelaxedCaptureScope relaxed(driver);
  shortage.capturing =
      services_.captures.IsUnderWay(CaptureScope()).value_or(false);
  if (!context_.is_host()) {
    const absl::StatusOr<MemoryInfo> memory = driver.QueryMemory(device());
    if (memory.ok()) shortage.device_free_bytes = memory->free_bytes;
  }
  return absl::ResourceExhaustedError(Explain(shortage));
}

}  // namespace blockyard::internal
