#include "allocator/heap/pruner.h"

#include <cstddef>
#include <unordered_set>
#include <vector>

#include "allocator/blocks/block.h"
#include "allocator/memory/view.h"
#include "allocator/pools/pool.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

// Handover::kAllStreams waits for this many streams that have no blocks. Beyond
// that, one stand-in takes their place, and only device fences can pass it.
constexpr size_t kMaxBystanders = 256;

}  // namespace

void Pruner::Prune() {
  CatchUp();
  parts_.cache.routes().Clear();
  parts_.joins.Clear();
  parts_.pools.Prune();
  std::unordered_set<const Timeline*> used = TimelinesInUse();
  if (parts_.horizons.waits_for_all_streams()) {
    std::vector<const Timeline*> bystanders;
    for (const auto& timeline : parts_.streams.timelines()) {
      if (timeline->kind != Timeline::Kind::kKnown &&
          !used.contains(timeline.get()) &&
          parts_.streams.MayBeBusy(*timeline)) {
        bystanders.push_back(timeline.get());
      }
    }
    if (bystanders.size() > kMaxBystanders) {
      for (const Timeline*& timeline : bystanders)
        timeline = &parts_.streams.StandIn(timeline->stream.device);
    }
    used.insert(bystanders.begin(), bystanders.end());
  }
  const auto unused = [&used](const Timeline& timeline) {
    return !used.contains(&timeline);
  };
  parts_.pools.ForEachArena(
      [&](Pool& /*pool*/, Arena& arena) { arena.lanes.Prune(unused); });
  parts_.pending.Prune();
  parts_.streams.Prune(unused);
  // This is often enough to bound what piles up, and seldom enough to cost
  // little for each stream.
  due_at_ = kFewRecords + (2 * RecordCount()) +
            (parts_.memory.blocks.capacity() / 64);
}

void Pruner::CatchUp() {
  parts_.device_fence.Poll();
  for (const auto& timeline : parts_.streams.timelines()) {
    if (timeline->kind == Timeline::Kind::kEnded)
      parts_.fences.Poll(*timeline).IgnoreError();
  }
  parts_.pending.Collect();
  // Known streams have not gone, so they keep their blocks.
  parts_.pools.Sweep([this](Timeline& stream, Tick wanted) {
    return stream.kind == Timeline::Kind::kKnown
               ? 0
               : parts_.horizons(stream, wanted);
  });
}

std::unordered_set<const Timeline*> Pruner::TimelinesInUse() const {
  std::unordered_set<const Timeline*> used;
  parts_.memory.blocks.ForEach([&used](const Block& block) {
    if (!block.is_mapped() || block.state == Block::State::kLent ||
        block.state == Block::State::kIsland)
      return;
    used.insert(block.capture);
    used.insert(block.lane->timeline());
    used.insert(block.uses.begin(), block.uses.end());
  });
  parts_.pools.ForEachArena([&used](const Pool& pool, const Arena& arena) {
    used.insert(pool.graphs().begin(), pool.graphs().end());
    arena.source->ForEachView([&used](const View& view) {
      for (const View::Use& use : view.uses) used.insert(use.stream);
    });
  });
  return used;
}

}  // namespace blockyard::internal
