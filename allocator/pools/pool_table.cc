#include "allocator/pools/pool_table.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/pools/pool.h"
#include "allocator/reuse/horizons.h"
#include "allocator/types.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "stream/fences.h"
#include "stream/timeline.h"

namespace blockyard::internal {

absl::Status PausedError(int device, PoolId pool) {
  return absl::FailedPreconditionError(SafeFormat(
      "pool %d of device %d is paused; resume it first", pool, device));
}

PoolTable::PoolTable(MemoryContext& memory, Fences& fences,
                     const Horizons& horizons, std::optional<Backing> backing)
    : memory_(memory),
      fences_(fences),
      horizons_(horizons),
      legacy_is_default_(backing.has_value()) {
  Add(kDefaultPool,
      memory.is_host() ? Backing::kSegments
                       : Supported(backing.value_or(Backing::kPages)),
      {});
}

absl::StatusOr<Pool*> PoolTable::Find(PoolId id) {
  BLOCKYARD_ASSIGN_OR_RETURN(Pool * pool, FindAny(id));
  if (pool != nullptr && !pool->is_released()) return pool;
  if (id == kLegacyPool) return &Add(id, Backing::kSegments, {});
  return absl::InvalidArgumentError(
      SafeFormat("pool %d of device %d has been released", id, memory_.device));
}

absl::StatusOr<Pool*> PoolTable::FindAny(PoolId id) const {
  if (id == kLegacyPool && legacy_is_default_) id = kDefaultPool;
  const auto found = pools_.find(id);
  if (found != pools_.end()) return found->second.get();
  if (id <= last_id_) return nullptr;
  return absl::InvalidArgumentError(
      SafeFormat("device %d has no pool %d", memory_.device, id));
}

Pool& PoolTable::ForGraph(const Timeline& graph, Backing backing) {
  for (auto item = pools_.rbegin(); item != pools_.rend(); ++item) {
    Pool& pool = *item->second;
    if (pool.is_graphs_own() && pool.Serves(graph) && pool.backing() == backing)
      return pool;
  }
  return Add(++last_id_, backing, {}, /*is_graphs_own=*/true);
}

absl::StatusOr<PoolId> PoolTable::Create(const PoolOptions& options) {
  if (static_cast<bool>(options.allocate) !=
      static_cast<bool>(options.deallocate)) {
    return absl::InvalidArgumentError(
        "a pool needs both `allocate` and `deallocate`, or neither");
  }
  const bool needs_segments =
      options.allocate || options.whole_segments || memory_.is_host();
  if (needs_segments && options.backing == Backing::kPages) {
    return absl::InvalidArgumentError(
        "a pool with its own `allocate`, with `whole_segments` or of pinned "
        "memory holds segments, not pages");
  }
  if (options.allocate && memory_.is_host()) {
    return absl::InvalidArgumentError(
        "a pool of pinned memory cannot have its own `allocate`");
  }
  const Backing backing = needs_segments
                              ? Backing::kSegments
                              : Supported(options.backing.value_or(
                                    pools_.at(kDefaultPool)->backing()));
  return Add(++last_id_, backing, options).id();
}

absl::Status PoolTable::Release(PoolId id, bool may_delete) {
  if (id <= kLegacyPool) {
    return absl::InvalidArgumentError(
        SafeFormat("pool %d is built in and cannot be released", id));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Pool * pool, Find(id));
  if (pool->is_graphs_own()) {
    return absl::InvalidArgumentError(
        SafeFormat("pool %d is released with its graph", id));
  }
  // The next request may come in a capture, when no stream can be fenced.
  pool->ForEachArena([this](Arena& arena) {
    for (const Lane* lane : arena.lanes.stocked())
      horizons_.Want(*lane->timeline(), fences_.now());
  });
  // This comes after all that can throw, so that a failed call may be repeated.
  pool->Release(fences_.NextTick());
  pool->DropIdleBackup();
  if (may_delete && pool->empty()) pools_.erase(id);
  return absl::OkStatus();
}

void PoolTable::Prune() {
  std::erase_if(pools_, [](const auto& item) {
    return item.second->is_released() && item.second->empty();
  });
}

bool PoolTable::IsAnyDraining() const {
  return std::ranges::any_of(pools_, [](const auto& item) {
    return item.second->state() == Pool::State::kDraining;
  });
}

bool PoolTable::IsAnyFrozen() const {
  return std::ranges::any_of(
      pools_, [](const auto& item) { return item.second->is_frozen(); });
}

bool PoolTable::HasSpill() const {
  return std::ranges::any_of(
      pools_, [](const auto& item) { return item.second->has_spill(); });
}

void PoolTable::SetPaused(Pool& pool, bool paused) {
  pool.set_paused(paused);
  may_have_paused_ = std::ranges::any_of(
      pools_, [](const auto& item) { return item.second->is_paused(); });
}

size_t PoolTable::ReleaseIdle(size_t bytes, const Arena* except) {
  // One stall for all idle segments is better than one for each request that
  // follows. Pinned segments are too slow to get again for that.
  return ReleaseIdle(bytes, except, /*all_segments=*/!memory_.is_host());
}

size_t PoolTable::Trim(size_t bytes) {
  return ReleaseIdle(bytes, nullptr, /*all_segments=*/false);
}

size_t PoolTable::ReleaseIdle(size_t bytes, const Arena* except,
                              bool all_segments) {
  std::optional<bool> capturing;
  size_t total = 0;
  // The newest go first, so that the default pool keeps its cache longest.
  for (auto item = pools_.rbegin(); item != pools_.rend(); ++item) {
    Pool& pool = *item->second;
    pool.Update(horizons_.waited_at());
    if (pool.keeps_memory() || pool.is_paused()) continue;
    pool.ForEachArena([&](Arena& arena) {
      if (total >= bytes || arena.source->empty() || &arena == except) return;
      // An arena of host pages has device pages once blocks are brought back.
      if (arena.lanes.idle().is_spill() &&
          arena.source->paged()->table().device_bytes() == 0)
        return;
      if (arena.source->traits().release_stalls) {
        // The release queue asks again, and reports any error.
        if (!capturing.has_value())
          capturing = memory_.releases.IsCaptureUnderWay().value_or(false);
        if (*capturing) return;
      }
      arena.lanes.Sweep(nullptr, horizons_);
      const bool takes_all =
          all_segments && pool.backing() == Backing::kSegments;
      total += arena.source->ReleaseIdle(takes_all ? SIZE_MAX : bytes - total);
    });
  }
  return total;
}

size_t PoolTable::ReleaseIdleSpill(size_t bytes, const Arena* except) {
  size_t total = 0;
  ForEachArena([&](const Pool& pool, Arena& arena) {
    if (total >= bytes || !arena.lanes.idle().is_spill() ||
        pool.keeps_memory() || &arena == except)
      return;
    arena.lanes.Sweep(nullptr, horizons_);
    const size_t released = arena.source->ReleaseIdle(bytes - total);
    // What is left of the views shows only device pages.
    if (released == 0) arena.source->DropUnusedViews(horizons_);
    total += released;
  });
  return total;
}

bool PoolTable::ReleaseEnded() {
  size_t total = 0;
  ForEachArena([&](Pool& pool, Arena& arena) {
    pool.Update(horizons_.waited_at());
    if (pool.state() != Pool::State::kReleased || pool.is_frozen() ||
        arena.source->empty())
      return;
    arena.lanes.Sweep(nullptr, horizons_);
    total += arena.source->ReleaseIdle(SIZE_MAX);
  });
  return total > 0;
}

bool PoolTable::HasBusyMemoryToRelease(const Arena* except) const {
  bool found = false;
  ForEach([&](const Pool& pool) {
    const Arena& arena = pool.arena(kLarge);
    if (pool.keeps_memory() || &arena == except) return;
    for (const Lane* lane : arena.lanes.stocked()) {
      lane->lists().ForEach(0, [&](const Block* block) {
        const bool may_leave = pool.backing() == Backing::kPages ||
                               block->range() == block->span->range;
        found = found || (may_leave && horizons_.WaitWouldHelp(*block));
      });
    }
  });
  return found;
}

void PoolTable::Sweep(Horizon horizon, const Pool* only) {
  const auto sweep = [&](Pool& pool, Arena& arena) {
    pool.Update(horizons_.waited_at());
    if (!pool.graphs_may_use()) arena.lanes.Sweep(nullptr, horizon);
  };
  ForEachArena(sweep, only);
}

void PoolTable::Empty(const Pool* only) {
  const auto empty = [this](Pool& pool, Arena& arena) {
    pool.Update(horizons_.waited_at());
    if (pool.keeps_memory() || arena.source->empty()) return;
    arena.lanes.Sweep(nullptr, horizons_);
    arena.source->ReleaseIdle(SIZE_MAX);
    arena.source->DropUnusedViews(horizons_);
  };
  ForEachArena(empty, only);
}

bool PoolTable::WaitWouldHelp(const Pool* only) {
  bool helps = false;
  const auto ask = [&](Pool& pool, const Arena& arena) {
    pool.Update(horizons_.waited_at());
    helps = helps || pool.state() == Pool::State::kDraining;
    if (helps || pool.graphs_may_use()) return;
    for (const Lane* lane : arena.lanes.stocked()) {
      lane->lists().ForEach(0, [&](const Block* block) {
        helps = helps || horizons_.WaitWouldHelp(*block);
      });
    }
  };
  ForEachArena(ask, only);
  return helps;
}

void PoolTable::ForEach(absl::FunctionRef<void(Pool&)> visit) const {
  for (const auto& [id, pool] : pools_) visit(*pool);
}

void PoolTable::ForEachArena(absl::FunctionRef<void(Pool&, Arena&)> visit,
                             const Pool* only) const {
  for (const auto& [id, pool] : pools_) {
    if (only != nullptr && pool.get() != only) continue;
    Pool& visited = *pool;
    visited.ForEachArena([&](Arena& arena) { visit(visited, arena); });
  }
}

Backing PoolTable::Supported(Backing backing) {
  if (backing == Backing::kSegments || memory_.info.page_granularity > 0)
    return backing;
  memory_.counters.pages_unavailable = 1;
  return Backing::kSegments;
}

Pool& PoolTable::Add(PoolId id, Backing backing, const PoolOptions& options,
                     bool is_graphs_own) {
  auto pool =
      std::make_unique<Pool>(memory_, id, backing, options, is_graphs_own);
  return *pools_.emplace(id, std::move(pool)).first->second;
}

}  // namespace blockyard::internal
