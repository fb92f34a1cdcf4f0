#include "allocator/heap/report.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/scrap.h"
#include "allocator/pools/pool.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "stats/counters.h"
#include "stats/snapshot.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

// The share of a stitched block's requested bytes that lies in `part`.
size_t RequestedIn(const Block& part) {
  // What was not asked for is taken off the last parts.
  size_t spare = part.lent_to->bytes - part.lent_to->requested_bytes;
  for (const Block* at = part.next_part; at != nullptr && spare > 0;
       at = at->next_part)
    spare = Excess(spare, at->bytes);
  return Excess(part.bytes, spare);
}

size_t SpilledBytesOf(const Arena& arena, const Block& block) {
  return arena.lanes.idle().is_spill()
             ? arena.source->paged()->BytesOnHost(block)
             : 0;
}

BlockSnapshot SnapshotOf(const Block& block) {
  const bool lent = block.state == Block::State::kLent;
  const Block& owner = lent ? *block.lent_to : block;
  const Timeline* timeline = owner.lane->timeline();
  BlockSnapshot snapshot = {
      .range = block.range(),
      .owner = owner.address,
      .stream = timeline == nullptr ? nullptr : timeline->stream.handle,
      .idle = timeline == nullptr};
  if (owner.state == Block::State::kFree ||
      owner.state == Block::State::kPadding ||
      owner.state == Block::State::kWithheld) {
    snapshot.owner = block.address;
    return snapshot;
  }
  snapshot.state = owner.is_live() ? BlockState::kLive : BlockState::kPending;
  snapshot.requested_bytes = lent ? RequestedIn(block) : block.requested_bytes;
  snapshot.id = owner.id;
  return snapshot;
}

void AppendSpans(const Arena& arena, std::vector<SpanSnapshot>& spans) {
  const MemorySource& source = *arena.source;
  source.ForEachSpan([&](const Span& span) {
    for (const Block* at = span.first; at != nullptr; at = at->right) {
      if (!at->is_mapped()) continue;
      if (at->left == nullptr || !at->left->is_mapped()) {
        const Range base = source.BaseOf(*at);
        spans.push_back({.range = base,
                         .kind = arena.lanes.idle().kind(),
                         .pages = source.PagesUnder(*at, base).size()});
      }
      spans.back().blocks.push_back(SnapshotOf(*at));
      spans.back().blocks.back().spilled_bytes = SpilledBytesOf(arena, *at);
    }
  });
}

// A segment that waits for a capture to end is still reserved, though its pool
// may have gone.
void AppendWaitingSegment(const Scrap& scrap,
                          std::vector<PoolSnapshot>& pools) {
  auto pool =
      std::ranges::lower_bound(pools, scrap.pool, {}, &PoolSnapshot::id);
  if (pool == pools.end() || pool->id != scrap.pool) {
    pool = pools.insert(
        pool,
        {.id = scrap.pool, .backing = Backing::kSegments, .released = true});
  }
  const auto place =
      std::ranges::find_if(pool->spans, [&](const SpanSnapshot& span) {
        return std::pair(span.kind, span.range.begin) >
               std::pair(scrap.kind, scrap.segment.begin);
      });
  pool->spans.insert(place, {.range = scrap.segment,
                             .kind = scrap.kind,
                             .blocks = {{.range = scrap.segment,
                                         .owner = scrap.segment.begin,
                                         .idle = true}}});
}

}  // namespace

BlockInfo ReadBlock(const HeapParts& parts, const Block& block) {
  const Lane& lane = *block.lane;
  return {.range = block.range(),
          .requested_bytes = block.requested_bytes,
          .id = block.id,
          .device = parts.memory.device,
          .stream = lane.timeline()->stream.handle,
          .pool = lane.pool(),
          .backing = lane.backing(),
          .is_paused = parts.pools.IsPaused(lane),
          .spilled_bytes =
              lane.is_spill() ? SpilledBytesOf(parts.pools.ArenaOf(lane), block)
                              : 0};
}

size_t SpilledBytesInUse(const Pool& pool) {
  size_t bytes = 0;
  pool.ForEachArena([&bytes](const Arena& arena) {
    if (!arena.lanes.idle().is_spill()) return;
    arena.source->ForEachSpan([&](const Span& span) {
      for (const Block* at = span.first; at != nullptr; at = at->right) {
        if (at->is_in_use()) bytes += SpilledBytesOf(arena, *at);
      }
    });
  });
  return bytes;
}

size_t UnusedBytes(const HeapParts& parts) {
  const Counters& counters = parts.memory.counters;
  size_t bytes = counters.reserved_bytes.current();
  // Live blocks that are paused or spilled take up none of it.
  parts.pools.ForEach([&bytes](const Pool& pool) {
    bytes += pool.is_paused() ? CountBlocks(pool).allocated_bytes.current()
                              : SpilledBytesInUse(pool);
  });
  return Excess(bytes, counters.allocated_bytes.current() +
                           parts.memory.releases.leaving_bytes());
}

Counters ReadCounters(const HeapParts& parts) {
  Counters counters = parts.memory.counters;
  counters.SetLimit(parts.memory.budget.limit());
  counters.events = parts.fences.event_count();
  counters.streams = parts.streams.timelines().size();
  parts.pools.ForEachArena([&counters](const Pool& pool, const Arena& arena) {
    if (pool.keeps_memory() || pool.is_paused() ||
        arena.lanes.idle().is_spill())
      return;
    counters.largest_free_bytes =
        std::max(counters.largest_free_bytes, arena.lanes.LargestFreeBytes());
  });
  size_t active_elsewhere = 0;
  if (counters.spilled_bytes.current() + counters.paused_bytes.current() > 0) {
    parts.pools.ForEach([&](const Pool& pool) {
      const size_t spilled = SpilledBytesInUse(pool);
      counters.spilled_live_bytes += spilled;
      active_elsewhere +=
          pool.is_paused() ? CountBlocks(pool).active_bytes.current() : spilled;
    });
  }
  counters.free_bytes =
      Excess(counters.reserved_bytes.current() + active_elsewhere,
             counters.active_bytes.current());
  return counters;
}

PoolCounters CountBlocks(const Pool& pool) {
  PoolCounters counters;
  pool.ForEachArena([&counters](const Arena& arena) {
    const SizeKind kind = arena.lanes.idle().kind();
    arena.source->ForEachSpan([&](const Span& span) {
      for (const Block* at = span.first; at != nullptr; at = at->right) {
        // A stitched block is counted at its first part.
        const bool heads =
            at->state == Block::State::kLent && at->lent_to->next_part == at;
        const Block& block = heads ? *at->lent_to : *at;
        if (block.is_live() || block.state == Block::State::kPending)
          counters.active_bytes.Add(kind, block.bytes);
        if (!block.is_live()) continue;
        counters.blocks.Add(kind, 1);
        counters.requested_bytes.Add(kind, block.requested_bytes);
        counters.allocated_bytes.Add(kind, block.bytes);
      }
    });
  });
  return counters;
}

DeviceSnapshot ReadSnapshot(const HeapParts& parts) {
  DeviceSnapshot snapshot = {.device = parts.memory.device,
                             .counters = ReadCounters(parts)};
  parts.pools.ForEach([&snapshot](const Pool& pool) {
    PoolSnapshot& added = snapshot.pools.emplace_back(
        PoolSnapshot{.id = pool.id(),
                     .backing = pool.backing(),
                     .held_by_graph = pool.graphs_may_use(),
                     .locked = pool.was_locked(),
                     .released = pool.is_released(),
                     .paused = pool.is_paused()});
    pool.ForEachArena(
        [&added](const Arena& arena) { AppendSpans(arena, added.spans); });
  });
  for (const Scrap& scrap : parts.memory.releases.waiting()) {
    if (scrap.supplier != nullptr && scrap.reserved_bytes > 0)
      AppendWaitingSegment(scrap, snapshot.pools);
  }
  for (const auto& timeline : parts.streams.timelines()) {
    if (timeline->kind == Timeline::Kind::kGraph ||
        timeline->kind == Timeline::Kind::kEnded)
      continue;
    snapshot.streams.push_back(
        {.stream = timeline->stream,
         .known = timeline->kind == Timeline::Kind::kKnown});
  }
  return snapshot;
}

}  // namespace blockyard::internal
