// A heap's pools, and what is done to all of their memory at once.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/heap.h"
#include "allocator/lane.h"
#include "allocator/options.h"
#include "allocator/types.h"
#include "allocator/view.h"
#include "allocator/view_cache.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

constexpr size_t kFewTimelines = 64;

// The blocks of `arena` that overlap `range`, if one span holds all of it.
std::vector<Block*> BlocksAt(const Arena& arena, Range range) {
  std::vector<Block*> blocks;
  arena.ForEachSpan([&](const Span& span) {
    if (!span.range.Contains(range.begin) || span.range.end() < range.end()) {
      return;
    }
    for (Block* at = span.first; at != nullptr && at->address < range.end();
         at = at->right) {
      if (at->end() > range.begin) blocks.push_back(at);
    }
  });
  return blocks;
}

std::vector<Range> MappedRanges(const Arena& arena) {
  std::vector<Range> ranges;
  if (arena.pages() == nullptr) return ranges;
  ranges = arena.pages()->Runs();
  if (arena.views() == nullptr) return ranges;
  for (const View& view : arena.views()->views()) {
    for (const Range range : view.MappedRanges()) ranges.push_back(range);
  }
  return ranges;
}

}  // namespace

Backing Heap::Supported(Backing backing) {
  if (backing == Backing::kSegments || context_.info.page_granularity > 0) {
    return backing;
  }
  context_.counters.pages_unavailable = 1;
  return Backing::kSegments;
}

Pool& Heap::AddPool(PoolId id, Backing backing, PoolOptions options) {
  auto pool = std::make_unique<Pool>(context_, id, backing, std::move(options));
  return *pools_.emplace(id, std::move(pool)).first->second;
}

absl::StatusOr<Pool*> Heap::FindPool(PoolId id) {
  if (id == kLegacyPool && options_.backing.has_value()) id = kDefaultPool;
  const auto found = pools_.find(id);
  if (found != pools_.end() && !found->second->released) {
    return found->second.get();
  }
  if (id == kLegacyPool) return &AddPool(id, Backing::kSegments, {});
  return absl::InvalidArgumentError(
      id <= last_pool_id_
          ? SafeFormat("pool %d of device %d has been released", id, device())
          : SafeFormat("device %d has no pool %d", device(), id));
}

Pool& Heap::PoolForGraph(Timeline& graph, Backing backing) {
  for (auto pool = pools_.rbegin(); pool != pools_.rend(); ++pool) {
    if (pool->second->graph == &graph && pool->second->backing == backing) {
      return *pool->second;
    }
  }
  Pool& pool = AddPool(++last_pool_id_, backing, {});
  pool.graph = &graph;
  return pool;
}

absl::StatusOr<PoolId> Heap::CreatePool(PoolOptions options) {
  if (static_cast<bool>(options.allocate) !=
      static_cast<bool>(options.deallocate)) {
    return absl::InvalidArgumentError(
        "a pool needs both `allocate` and `deallocate`, or neither");
  }
  if (options.allocate && options.backing == Backing::kPages) {
    return absl::InvalidArgumentError(
        "a pool with its own `allocate` holds segments, not pages");
  }
  const std::scoped_lock lock(lock_);
  const Backing backing =
      options.allocate
          ? Backing::kSegments
          : Supported(options.backing.value_or(pools_[kDefaultPool]->backing));
  return AddPool(++last_pool_id_, backing, std::move(options)).id;
}

absl::Status Heap::ReleasePool(PoolId id) {
  if (id <= kLegacyPool) {
    return absl::InvalidArgumentError(
        SafeFormat("pool %d is built in and cannot be released", id));
  }
  const std::scoped_lock lock(lock_);
  BLOCKYARD_ASSIGN_OR_RETURN(Pool * pool, FindPool(id));
  if (pool->graph != nullptr) {
    return absl::InvalidArgumentError(
        SafeFormat("pool %d is released with its graph", id));
  }
  pool->released = true;
  routes_.Clear();
  if (pool->small.empty() && pool->large.empty() && unlocked_calls_ == 0) {
    pools_.erase(id);
  }
  return absl::OkStatus();
}

absl::StatusOr<BlockInfo> Heap::Claim(Range range, StreamRef stream,
                                      PoolId id) {
  const size_t requested_bytes = range.bytes;
  range.bytes = RoundUp(range.bytes, kAlignment);
  const std::scoped_lock lock(lock_);
  BLOCKYARD_ASSIGN_OR_RETURN(const Target target,
                             FindTarget(stream, id, KindOf(range.bytes)));
  const Arena& arena = target.lane->arena();
  if (!arena.pool().is_fixed()) {
    return absl::InvalidArgumentError(
        SafeFormat("pool %d is not locked and has served no capture", id));
  }
  std::vector<Block*> blocks = BlocksAt(arena, range);
  const auto is_unused = [](const Block* block) {
    return block->state == Block::State::kFree ||
           block->state == Block::State::kPending;
  };
  if (blocks.empty() || !std::ranges::all_of(blocks, is_unused) ||
      (range.begin - blocks.front()->address) % kAlignment != 0) {
    return absl::InvalidArgumentError(SafeFormat(
        "the %d bytes at %#x are not a free range of pool %d for a block of "
        "that size",
        requested_bytes, range.begin, id));
  }

  // The caller has ordered only this stream after the uses of a pending block,
  // so it gets any part of the block that is left over.
  std::erase_if(blocks, [](const Block* block) {
    return block->state != Block::State::kPending;
  });
  for (Block* block : blocks) {
    pending_.Remove(block);
    Settle(block, *target.lane, fences_.NextTick());
  }
  blocks = BlocksAt(arena, range);
  context_.blocks.Reserve(4);
  Block* claimed = nullptr;
  for (Block* block : blocks) {
    const Address begin = std::max(block->address, range.begin);
    Block* part = block->lane->TakeRange(
        block, {begin, std::min(block->end(), range.end()) - begin});
    if (claimed == nullptr) {
      claimed = part;
    } else {
      context_.blocks.JoinRight(claimed);
    }
  }
  return HandOut(claimed, target, requested_bytes);
}

bool Heap::Maps(Address address) {
  const std::scoped_lock lock(lock_);
  bool found = false;
  const auto look = [&](Range range) {
    found = found || range.Contains(address);
  };
  for (const auto& [id, pool] : pools_) {
    for (const SizeKind kind : kSizeKinds) {
      const Arena& arena = pool->arena(kind);
      std::ranges::for_each(MappedRanges(arena), look);
      if (arena.segments() == nullptr) continue;
      arena.ForEachSpan([&](const Span& segment) { look(segment.range); });
    }
  }
  return found;
}

absl::Status Heap::SetPageAccess(int accessor, bool allowed) {
  const std::scoped_lock lock(lock_);
  std::vector<int>& accessors = context_.accessors;
  if ((std::ranges::count(accessors, accessor) > 0) == allowed) {
    return absl::OkStatus();
  }
  accessors.reserve(accessors.size() + 1);
  std::vector<Range> ranges;
  for (const auto& [id, pool] : pools_) {
    for (const SizeKind kind : kSizeKinds) {
      const std::vector<Range> more = MappedRanges(pool->arena(kind));
      ranges.insert(ranges.end(), more.begin(), more.end());
    }
  }
  const auto set = [&](Range range, bool value) {
    return context_.driver->SetAccess(device(), range, accessor, value);
  };
  for (size_t done = 0; done < ranges.size(); ++done) {
    absl::Status status = set(ranges[done], allowed);
    if (status.ok()) continue;
    while (done > 0) set(ranges[--done], !allowed).IgnoreError();
    return status;
  }
  if (allowed) {
    accessors.push_back(accessor);
  } else {
    std::erase(accessors, accessor);
  }
  return absl::OkStatus();
}

void Heap::Prune() {
  if (unlocked_calls_ > 0) return;
  routes_.Clear();
  std::erase_if(pools_, [](const auto& item) {
    const Pool& pool = *item.second;
    return pool.released && pool.small.empty() && pool.large.empty();
  });

  std::unordered_set<const Timeline*> used;
  context_.blocks.ForEach([&used](const Block& block) {
    if (block.state == Block::State::kLive ||
        block.state == Block::State::kPending ||
        block.state == Block::State::kFree) {
      used.insert(block.lane->timeline());
      used.insert(block.uses.begin(), block.uses.end());
    }
  });
  for (const auto& [id, pool] : pools_) {
    used.insert(pool->graph);
    if (const ViewCache* views = pool->large.views()) {
      for (const View& view : views->views()) {
        for (const View::Use& use : view.uses) used.insert(use.stream);
      }
    }
  }
  const bool keep_all_streams = options_.handover == Handover::kAllStreams;
  const auto unused = [&](const Timeline& timeline) {
    return !used.contains(&timeline) &&
           !(keep_all_streams && streams_.MayBeBusy(timeline));
  };
  for (const auto& [id, pool] : pools_) {
    for (const SizeKind kind : kSizeKinds) pool->arena(kind).PruneLanes(unused);
  }
  pending_.Prune();
  streams_.Prune(unused);
  // Often enough to bound what piles up, and seldom enough to cost little.
  prune_at_ = kFewTimelines + (2 * streams_.timelines().size()) +
              (context_.blocks.capacity() / 64);
}

}  // namespace blockyard::internal
