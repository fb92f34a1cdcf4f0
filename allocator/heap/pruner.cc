#include "allocator/heap/pruner.h"

#include <cstddef>
#include <unordered_set>

#include "allocator/blocks/block.h"
#include "allocator/memory/view.h"
#include "allocator/pools/pool.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

constexpr size_t kFewTimelines = 64;

}  // namespace

void Pruner::Prune() {
  parts_.cache.routes().Clear();
  parts_.pools.Prune();
  const std::unordered_set<const Timeline*> used = TimelinesInUse();
  const auto unused = [&](const Timeline& timeline) {
    return !used.contains(&timeline) &&
           !(parts_.horizons.waits_for_all_streams() &&
             parts_.streams.MayBeBusy(timeline));
  };
  parts_.pools.ForEachArena(
      [&](Pool& /*pool*/, Arena& arena) { arena.lanes.Prune(unused); });
  parts_.pending.Prune();
  parts_.streams.Prune(unused);
  // This is often enough to bound what piles up, and seldom enough to cost
  // little for each stream.
  due_at_ = kFewTimelines + (2 * parts_.streams.timelines().size()) +
            (parts_.memory.blocks.capacity() / 64);
}

std::unordered_set<const Timeline*> Pruner::TimelinesInUse() const {
  std::unordered_set<const Timeline*> used;
  parts_.memory.blocks.ForEach([&used](const Block& block) {
    if (!block.is_mapped() || block.state == Block::State::kLent) return;
    used.insert(block.lane->timeline());
    used.insert(block.uses.begin(), block.uses.end());
  });
  parts_.pools.ForEachArena([&used](const Pool& pool, const Arena& arena) {
    used.insert(pool.graph());
    arena.source->ForEachView([&used](const View& view) {
      for (const View::Use& use : view.uses) used.insert(use.stream);
    });
  });
  return used;
}

}  // namespace blockyard::internal
