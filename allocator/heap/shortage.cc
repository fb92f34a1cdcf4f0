#include "allocator/heap/shortage.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/heap/report.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/pools/pool.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "stats/out_of_memory.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

// Memory comes in multiples of this, at the finest.
constexpr size_t kLeastUnitBytes = 2 * kMiB;

bool IsKeptByGraph(const Block& block) {
  return std::ranges::any_of(block.uses, [](const Timeline* use) {
    return use->kind == Timeline::Kind::kGraph && !use->is_destroyed_graph();
  });
}

// The bytes of the whole pages, or the whole segment, from `first` to `last`.
size_t WholeBytes(const Arena& arena, const Block& first, const Block& last) {
  PagedMemory* paged = arena.source->paged();
  if (paged == nullptr) {
    const Range segment = first.span->range;
    return first.address == segment.begin && last.end() == segment.end()
               ? segment.bytes
               : 0;
  }
  const Range low = paged->table().PageAt(first, first.address).range;
  const Range high = paged->table().PageAt(last, last.end() - 1).range;
  return Excess(high.end() == last.end() ? high.end() : high.begin,
                low.begin == first.address ? low.begin : low.end());
}

// Sorts the bytes of `span` that are in no live block by what they can do.
void SortUnused(const Pool& pool, const Arena& arena, const Span& span,
                Shortage& shortage) {
  const bool has_pages = pool.backing() == Backing::kPages;
  // The tally for a block that cannot serve for a reason of its own; or null.
  const auto obstacle = [&](const Block& block) -> size_t* {
    if (pool.keeps_memory() || IsKeptByGraph(block))
      return &shortage.kept_bytes;
    const bool is_idle_page = has_pages && arena.lanes.idle().HasFree(&block);
    return shortage.capturing && !is_idle_page ? &shortage.busy_bytes : nullptr;
  };
  const Block* first = nullptr;  // Of the run of blocks that have no obstacle.
  const auto end_run = [&](const Block* last) {
    if (first == nullptr) return;
    const size_t whole = WholeBytes(arena, *first, *last);
    shortage.usable_bytes += whole;
    (has_pages ? shortage.in_shared_pages : shortage.in_shared_segments) +=
        last->end() - first->address - whole;
    first = nullptr;
  };
  for (const Block* at = span.first; at != nullptr; at = at->right) {
    const Block& owner = at->state == Block::State::kLent ? *at->lent_to : *at;
    if (!at->is_mapped() || owner.is_live()) {
      end_run(at->left);
    } else if (size_t* tally = obstacle(owner)) {
      *tally += at->bytes;
      end_run(at->left);
    } else {
      if (first == nullptr) first = at;
      if (at->right == nullptr) end_run(at);
    }
  }
}

}  // namespace

Shortage ReadShortage(HeapParts& parts, size_t bytes, size_t alignment,
                      std::optional<PoolId> pool) {
  MemoryContext& memory = parts.memory;
  const Fit fit = Fit::For(
      parts.cache.Rounded(std::min(bytes, kMaxRequestBytes)), alignment);
  Shortage shortage = {
      .device = memory.device,
      .requested_bytes = bytes,
      .needed_bytes = RoundUp(
          fit.bytes, std::max(kLeastUnitBytes, memory.info.page_granularity)),
      .total_bytes = memory.info.total_bytes,
      .counters = ReadCounters(parts),
      .capturing = memory.releases.IsCaptureUnderWay().value_or(false),
      .spill_limit_bytes = memory.spill_budget.limit()};
  if (memory.budget.limit() != SIZE_MAX)
    shortage.limit_bytes = memory.budget.limit();
  const Pool* asked =
      pool.has_value() ? parts.pools.FindAny(*pool).value_or(nullptr) : nullptr;
  shortage.pool_may_spill = asked != nullptr && asked->may_spill() &&
                            !shortage.capturing && memory.info.has_host_pages;

  parts.pools.ForEachArena([&](const Pool& each, const Arena& arena) {
    if (each.is_paused() || arena.lanes.idle().is_spill()) return;
    arena.source->ForEachSpan(
        [&](const Span& span) { SortUnused(each, arena, span, shortage); });
  });
  std::map<size_t, size_t> counts;  // Of the live blocks, by size.
  memory.blocks.ForEach([&counts](const Block& block) {
    if (block.is_live()) ++counts[block.requested_bytes];
  });
  for (const auto& [size, count] : counts)
    shortage.live_blocks.push_back({.bytes = size, .count = count});
  return shortage;
}

}  // namespace blockyard::internal
