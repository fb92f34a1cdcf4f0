#include "driver/simulated/machine.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "driver/argument_checks.h"

namespace blockyard::internal::simulated {

Machine::Lock::~Lock() {
  const std::vector<std::function<void()>> callbacks =
      std::exchange(machine_.due_callbacks, {});
  machine_.mutex.unlock();
  machine_.Dawdle();
  for (const auto& callback : callbacks) callback();
}

Machine::Machine(const SimulatedOptions& machine_options)
    : options(machine_options), devices(options.device_count) {}

void Machine::Dawdle() const {
  if (options.jitter <= absl::ZeroDuration()) return;
  thread_local std::minstd_rand random(std::random_device{}());
  if (random() % 8 != 0) return;
  // Mostly short, so that the long ones let other threads get far.
  const double share = std::uniform_real_distribution()(random);
  absl::SleepFor(options.jitter * std::pow(share, 8));
}

absl::Status Machine::CheckDevice(int device) const {
  return CheckDeviceExists(device, options.device_count);
}

absl::Status Machine::Activate(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  devices[device].active = true;
  return absl::OkStatus();
}

absl::StatusOr<Stream> Machine::FindStream(StreamRef stream) {
  BLOCKYARD_RETURN_IF_ERROR(Activate(stream.device));
  BLOCKYARD_ASSIGN_OR_RETURN(const Stream* const found, streams.Find(stream));
  return *found;
}

absl::Status Machine::Submit(const Stream& stream, const Work& work) {
  BLOCKYARD_RETURN_IF_ERROR(
      captures.CheckUsable(stream, "work on the legacy stream"));
  if (captures.IsCapturing(stream)) {
    captures.AddWork(stream, work);
    return absl::OkStatus();
  }
  return streams.InOrder(stream,
                         [&] { return executor.Queue(stream.timeline, work); });
}

absl::Status Machine::Wait(const Marker& marker) {
  const auto finish = [&] { return scheduler.Finish(marker.epoch); };
  const absl::Duration patience = std::min(options.patience, absl::Hours(24));
  if (!finish() &&
      !resumed.wait_for(mutex, absl::ToChronoNanoseconds(patience), finish)) {
    const std::string message =
        absl::StrCat("a wait for ", scheduler.name(marker.epoch.timeline),
                     " would never end: it is behind a hold");
    violations.Report(message);
    return absl::InternalError(message);
  }
  scheduler.Observe(marker);
  return absl::OkStatus();
}

absl::Status Machine::WaitForDevice(int device) {
  for (const Marker& marker : scheduler.Outstanding()) {
    if (scheduler.device(marker.epoch.timeline) == device) {
      BLOCKYARD_RETURN_IF_ERROR(Wait(marker));
    }
  }
  return absl::OkStatus();
}

Marker Machine::EndOfDevice(int device) {
  std::optional<TimelineId>& follower = devices[device].follower;
  if (!follower.has_value()) {
    follower = scheduler.Open(device, absl::StrCat("device ", device), 0);
  }
  for (const Marker& marker : scheduler.Outstanding()) {
    if (scheduler.device(marker.epoch.timeline) == device) {
      scheduler.QueueWait(*follower, marker);
    }
  }
  return scheduler.Now(*follower);
}

void Machine::AnnounceMapping(SimulatedCall call, Range range) {
  if (!mapping_hook) return;
  due_callbacks.emplace_back(
      [hook = mapping_hook, call, range] { hook(call, range); });
}

}  // namespace blockyard::internal::simulated
