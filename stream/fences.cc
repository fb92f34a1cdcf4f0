#include "stream/fences.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <new>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/reserve.h"
#include "driver/types.h"
#include "stream/counted_driver.h"
#include "stream/timeline.h"

namespace blockyard::internal {

Fences::Fences(CountedDriver driver)
    : driver_(driver), spare_events_(driver.uncounted().device_count()) {}

Fences::~Fences() {
  for (size_t device = 0; device < spare_events_.size(); ++device) {
    for (const EventHandle event : spare_events_[device]) {
      driver_->DestroyEvent(static_cast<int>(device), event).IgnoreError();
    }
  }
}

void Fences::Want(Timeline& timeline, Tick tick) {
  timeline.wanted = std::max(timeline.wanted, tick);
  if (timeline.kind == Timeline::Kind::kKnown) RecordWanted(timeline);
}

void Fences::Abandon(Timeline& timeline) {
  timeline.kind = Timeline::Kind::kEnded;
  timeline.ended_at = NextTick();
  FenceNow(timeline);
}

void Fences::Seal(Timeline& timeline) {
  timeline.kind = Timeline::Kind::kEnded;
  timeline.ended_at = NextTick();
  Record(timeline, kForever);
}

Tick Fences::Progress(Timeline& timeline, Tick tick) {
  if (timeline.completed >= tick) return timeline.completed;
  if (timeline.kind == Timeline::Kind::kGraph) {
    if (timeline.is_destroyed_graph()) timeline.completed = kForever;
    return timeline.completed;
  }
  Want(timeline, tick);
  Poll(timeline).IgnoreError();
  return timeline.completed;
}

void Fences::Complete(Timeline& timeline, Tick tick) {
  // A graph may be launched again.
  if (timeline.kind == Timeline::Kind::kGraph) return;
  timeline.completed = std::max(timeline.completed, tick);
  const auto covered = std::ranges::upper_bound(timeline.fences, tick, {},
                                                &Timeline::Fence::tick);
  DropOldest(timeline, covered - timeline.fences.begin());
}

void Fences::ReturnEvents(Timeline& timeline) {
  DropOldest(timeline, timeline.fences.size());
}

EventHandle Fences::EventAfter(const Timeline& timeline, Tick tick) {
  assert(timeline.completed < tick && tick <= timeline.fenced());
  return std::ranges::lower_bound(timeline.fences, tick, {},
                                  &Timeline::Fence::tick)
      ->event;
}

void Fences::Record(Timeline& timeline, Tick tick) noexcept try {
  if (!IsOutsideCapture(driver_, timeline.stream)) return;
  const int device = timeline.stream.device;
  ReserveMore(timeline.fences, 1);
  ReserveMore(spare_events_[device],
              event_count_ + 1 - spare_events_[device].size());
  const std::optional<EventHandle> event = TakeEvent(device);
  if (!event.has_value()) return;

  // The stream's owner may have begun a capture since we asked. The event then
  // belongs to the graph, and a query of it would ruin the capture.
  if (!driver_->RecordEvent(*event, timeline.stream).ok() ||
      !IsOutsideCapture(driver_, timeline.stream)) {
    spare_events_[device].push_back(*event);
    return;
  }
  if (timeline.fences.size() == kMaxFences) {
    spare_events_[device].push_back(timeline.fences.back().event);
    timeline.fences.pop_back();
  }
  timeline.fences.push_back({.tick = tick, .event = *event});
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  // The timeline stays where it was, which is safe.
}

absl::Status Fences::Poll(Timeline& timeline) {
  absl::Status status;
  const auto is_done = [&](const Timeline::Fence& fence) {
    const absl::StatusOr<bool> done =
        driver_->IsEventDone(timeline.stream.device, fence.event);
    status.Update(done.status());
    return done.value_or(false);
  };
  const std::vector<Timeline::Fence>& fences = timeline.fences;
  if (fences.empty() || !is_done(fences.front())) return status;
  // Fences end in order, and usually all have.
  auto undone = fences.end();
  if (fences.size() > 1 && !is_done(fences.back())) {
    undone = std::partition_point(fences.begin() + 1, undone - 1, is_done);
  }
  Complete(timeline, (undone - 1)->tick);
  return status;
}

std::optional<EventHandle> Fences::TakeEvent(int device) {
  std::vector<EventHandle>& spare = spare_events_[device];
  if (!spare.empty()) {
    const EventHandle event = spare.back();
    spare.pop_back();
    return event;
  }
  const absl::StatusOr<EventHandle> event = driver_->CreateEvent(device);
  if (!event.ok()) return std::nullopt;
  ++event_count_;
  return *event;
}

void Fences::DropOldest(Timeline& timeline, size_t count) {
  const auto end = timeline.fences.begin() + static_cast<ptrdiff_t>(count);
  for (auto fence = timeline.fences.begin(); fence != end; ++fence) {
    spare_events_[timeline.stream.device].push_back(fence->event);
  }
  timeline.fences.erase(timeline.fences.begin(), end);
}

}  // namespace blockyard::internal
