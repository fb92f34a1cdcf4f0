#include "allocator/reuse/device_fence.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/reuse/device_wait.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stream/counted_driver.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

// A fence would ruin a capture that blockyard cannot see, and a wait stalls the
// host. So a few foreign streams that take turns must not call for either.
constexpr size_t kSilentStreamsPerFence = 32;
constexpr size_t kSilentStreamsPerWait = 256;
constexpr size_t kStrandedPeaks = 8;
constexpr size_t kLeastStrandedBytes = 64 * kMiB;

}  // namespace

class DeviceFence::Recording final : public UnlockedAction {
 public:
  explicit Recording(DeviceFence& fence)
      : fence_(fence),
        tick_(fence.fences_.now()),
        devices_(fence.horizons_.DevicesInUse()) {
    events_.reserve(devices_.size());
  }
  ~Recording() override { fence_.DestroyEvents(events_); }

  absl::Status Run(CountedDriver driver) override {
    for (const int device : devices_) {
      BLOCKYARD_ASSIGN_OR_RETURN(const EventHandle event,
                                 driver->CreateEvent(device));
      events_.push_back({device, event});
      BLOCKYARD_ASSIGN_OR_RETURN(
          recorded_, fence_.captures_.RunOutsideCaptures(device, [&] {
            return driver->RecordDeviceEvent(event, device);
          }));
      if (!recorded_) break;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    BLOCKYARD_RETURN_IF_ERROR(result);
    // Another thread may have set a fence meanwhile.
    if (recorded_ && fence_.events_.empty()) {
      fence_.events_.swap(events_);
      fence_.tick_ = tick_;
    }
    return nullptr;
  }

 private:
  DeviceFence& fence_;
  const Tick tick_;
  const std::vector<int> devices_;
  std::vector<DeviceEvent> events_;
  bool recorded_ = false;
};

std::unique_ptr<UnlockedAction> DeviceFence::SetIfDue() {
  for (const auto& timeline : streams_.timelines()) {
    if (!timeline->is_silent()) continue;
    if (timeline->kind == Timeline::Kind::kKnown) {
      fences_.RecordWanted(*timeline);
    } else if (timeline->stream.is_per_thread()) {
      streams_.Confirm(*timeline);  // This fences it if it is this thread's.
    }
  }
  if (!events_.empty() || !IsDue()) return nullptr;
  if (memory_.info.has_device_events) return std::make_unique<Recording>(*this);
  return std::make_unique<DeviceWait>(horizons_, fences_, captures_,
                                      memory_.counters);
}

void DeviceFence::Poll() {
  std::vector<int> devices;
  for (const auto& [device, event] : events_) {
    if (!memory_.driver->IsEventDone(device, event).value_or(false)) return;
    devices.push_back(device);
  }
  if (devices.empty()) return;
  horizons_.NoteFinished(devices, tick_, /*all=*/true);
  DestroyEvents(events_);
}

bool DeviceFence::IsDue() const {
  size_t silent = 0;
  // A foreign stream may yet come back for its blocks. An anonymous one cannot.
  bool only_way = wanted_ > horizons_.waited_at();
  for (const auto& timeline : streams_.timelines()) {
    if (!timeline->is_silent()) continue;
    ++silent;
    only_way = only_way || timeline->is_anonymous();
  }
  if (silent == 0 && !only_way) return false;
  if (silent >= (memory_.info.has_device_events ? kSilentStreamsPerFence
                                                : kSilentStreamsPerWait))
    return true;
  const Counters& counters = memory_.counters;
  const Gauge& live = counters.allocated_bytes;
  // Spilled and paused blocks are live, but lie in no reserved memory.
  const size_t unused = Excess(counters.reserved_bytes.current() +
                                   counters.spilled_bytes.current() +
                                   counters.paused_bytes.current(),
                               live.current());
  if (!only_way)
    return unused > (kStrandedPeaks * live.peak()) + kLeastStrandedBytes;
  // A request in a capture cannot wait for the device once the room is gone.
  return unused >
         std::min(live.peak() + kLeastStrandedBytes, memory_.budget.Room());
}

void DeviceFence::DestroyEvents(std::vector<DeviceEvent>& events) {
  for (const auto& [device, event] : events)
    memory_.driver->DestroyEvent(device, event).IgnoreError();
  events.clear();
}

}  // namespace blockyard::internal
