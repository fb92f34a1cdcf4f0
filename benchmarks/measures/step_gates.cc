#include "benchmarks/measures/step_gates.h"

#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/types.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

using internal::StreamRef;

StepGates::StepGates(internal::Driver& driver, internal::Kernels& kernels,
                     std::vector<StreamRef> streams)
    : driver_(driver),
      kernels_(kernels),
      streams_(std::move(streams)),
      fence_(driver, streams_) {}

StepGates::~StepGates() {
  done_.Notify();
  if (watcher_.joinable()) watcher_.join();
  OpenGates();
  driver_.SynchronizeDevice(0).IgnoreError();
  for (const StreamRef gate : gates_) driver_.DestroyStream(gate).IgnoreError();
  if (gate_passed_.has_value()) {
    driver_.DestroyEvent(0, *gate_passed_).IgnoreError();
  }
}

absl::Status StepGates::CreateGates() {
  while (gates_.size() < 2) {
    BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef gate,
                               driver_.CreateStream(0, {}));
    gates_.push_back(gate);
  }
  watcher_ = std::thread([this] { Watch(); });
  return absl::OkStatus();
}

absl::Status StepGates::BeginStep(absl::Span<const internal::Row> rows) {
  if (!gate_passed_.has_value()) {
    BLOCKYARD_ASSIGN_OR_RETURN(gate_passed_, driver_.CreateEvent(0));
    BLOCKYARD_RETURN_IF_ERROR(CreateGates());
  }
  const internal::EventHandle passed = *gate_passed_;
  // This gate last held the step before the one that has just ended.
  const StreamRef gate = gates_[steps_++ % 2];
  BLOCKYARD_RETURN_IF_ERROR(kernels_.Resume(gate));
  BLOCKYARD_RETURN_IF_ERROR(fence_.EndStep());
  BLOCKYARD_RETURN_IF_ERROR(kernels_.Hold(gate));
  BLOCKYARD_RETURN_IF_ERROR(driver_.RecordEvent(passed, gate));
  std::vector<bool> gated(streams_.size());
  for (const internal::Row row : rows) {
    if (gated[row.stream]) continue;
    gated[row.stream] = true;
    BLOCKYARD_RETURN_IF_ERROR(
        driver_.WaitForEvent(streams_[row.stream], passed));
  }
  return absl::OkStatus();
}

void StepGates::OpenGates() {
  for (const StreamRef gate : gates_) kernels_.Resume(gate).IgnoreError();
}

void StepGates::Watch() {
  // Well above what a call takes that does not wait.
  constexpr absl::Duration kPatience = absl::Milliseconds(15);
  uint64_t seen = UINT64_MAX;
  uint64_t counted = UINT64_MAX;
  while (!done_.WaitForNotificationWithTimeout(kPatience)) {
    const uint64_t progress = progress_.load(std::memory_order_relaxed);
    if (std::exchange(seen, progress) != progress) continue;
    if (std::exchange(counted, progress) != progress) ++host_waits_;
    OpenGates();
  }
}

}  // namespace blockyard::benchmarks
