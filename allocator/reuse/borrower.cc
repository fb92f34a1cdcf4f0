#include "allocator/reuse/borrower.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/unlocked_action.h"
#include "driver/types.h"
#include "stream/counted_driver.h"
#include "stream/fences.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

// Has the host wait until `timeline` has passed `tick`.
class EventWait final : public UnlockedAction {
 public:
  EventWait(Fences& fences, Timeline& timeline, Tick tick,
            std::unordered_set<const Timeline*>& out_of_reach)
      : fences_(fences),
        out_of_reach_(out_of_reach),
        timeline_(timeline),
        device_(timeline.stream.device),
        event_(Fences::EventAfter(timeline, tick)) {}

  absl::Status Run(CountedDriver driver) override {
    return driver->SynchronizeEvent(device_, event_);
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    // Another thread may have recorded the event anew, so only a poll under the
    // lock proves anything.
    if (!result.ok() || !fences_.Poll(timeline_).ok())
      out_of_reach_.insert(&timeline_);
    return nullptr;
  }

 private:
  Fences& fences_;
  std::unordered_set<const Timeline*>& out_of_reach_;
  Timeline& timeline_;
  const int device_;
  const EventHandle event_;
};

}  // namespace

absl::StatusOr<Answer> Borrower::Borrow(const Request& request, LaneSet& lanes,
                                        Wanted wanted) {
  Lane& lane = request.lane;
  if (!MayQueueWaits(lane)) return Answer();
  const size_t bytes = request.fit.bytes;
  const size_t most_bytes =
      wanted == Wanted::kCloseFit ? bytes + (bytes / 8) : SIZE_MAX;
  std::vector<Block*> blocks = Candidates(request, lanes, most_bytes);
  if (blocks.empty()) return Answer();
  const Block& first = *blocks.front();
  const bool fits = first.bytes >= bytes;
  if (!fits && wanted != Wanted::kAnything) return Answer();

  const bool hazard = hazard_.exists();
  if (hazard) {
    const std::vector<Timeline*> streams =
        horizons_.StreamsToAwait(first, lane);
    if (!streams.empty()) {
      return Answer::Do(std::make_unique<EventWait>(
          fences_, *streams.front(), first.freed_at, out_of_reach_));
    }
  }
  blocks.resize(fits || hazard ? 1 : std::min(batch_, blocks.size()));
  batch_ = 2 * blocks.size();
  for (Block* block : blocks) {
    if (!Adopt(block, lane)) break;
    if (Block* found = LaneSet::TakeFit(lane, request.fit))
      return Answer::Found(found);
  }
  lanes.AbsorbIdleNeighbours(lane, request.fit.search_budget);
  return Answer::StartOver();
}

bool Borrower::MayQueueWaits(const Lane& lane) const {
  // The CPU uses pinned blocks without any stream. A wait on an anonymous
  // stream would not hold for the next stream with its handle.
  if (memory_.is_host() || lane.timeline()->is_anonymous()) return false;
  // A wait on the legacy stream would ruin the capture of a blocking stream.
  return IsOutsideCapture(memory_.driver, lane.timeline()->stream);
}

// The oldest that fits comes first, as its wait is likely the shortest. Then
// come the largest, so that few streams are waited for.
std::vector<Block*> Borrower::Candidates(const Request& request,
                                         const LaneSet& lanes,
                                         size_t most_bytes) {
  std::vector<Block*> blocks;
  const auto consider = [&](Block* block) {
    if (&block->lane->idle() != &lanes.idle()) return;
    if (request.fit.KeepsWhole(*block) && !request.fit.Accepts(*block)) return;
    if (block->bytes > most_bytes) return;
    // A silent stream rules its block out, without a look at all the others.
    const Timeline& own = *block->lane->timeline();
    if (own.kind != Timeline::Kind::kKnown && &own != request.lane.timeline() &&
        own.fenced() < block->freed_at && block->freed_at <= own.wanted)
      return;
    for (Timeline* timeline : horizons_.StreamsToAwait(*block, request.lane)) {
      if (out_of_reach_.contains(timeline)) return;
      fences_.Want(*timeline, block->freed_at);
      if (timeline->fenced() < block->freed_at) return;
    }
    blocks.push_back(block);
  };
  pending_.ForEach(consider);
  for (const Lane* lane : lanes.stocked()) {
    if (lane != &request.lane) lane->lists().ForEach(0, consider);
  }
  std::ranges::sort(blocks, {}, [&request](const Block* block) {
    const bool fits = block->bytes >= request.fit.bytes;
    return std::tuple(!fits, fits ? block->freed_at : ~block->bytes,
                      block->address);
  });
  const auto repeats = std::ranges::unique(blocks);
  blocks.erase(repeats.begin(), repeats.end());
  return blocks;
}

bool Borrower::Adopt(Block* block, Lane& lane) {
  for (const Timeline* timeline : horizons_.StreamsToAwait(*block, lane)) {
    Tick& awaited = awaited_[timeline];
    if (awaited >= block->freed_at) continue;
    const EventHandle event = Fences::EventAfter(*timeline, block->freed_at);
    if (!memory_.driver->WaitForEvent(lane.timeline()->stream, event).ok()) {
      out_of_reach_.insert(timeline);
      return false;
    }
    awaited = block->freed_at;
    ++memory_.counters.stream_waits;
  }
  if (block->state == Block::State::kPending) {
    pending_.Remove(block, lane);
  } else {
    // With a new tick, only a fence behind those waits can pass the block on.
    lane.Put(block->lane->TakeWhole(block), fences_.NextTick());
  }
  return true;
}

}  // namespace blockyard::internal
