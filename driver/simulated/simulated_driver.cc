// SimulatedDriver's controls for tests, and its calls about devices.

#include "driver/simulated/simulated_driver.h"

#include <utility>

#include "base/status_macros.h"
#include "driver/simulated/machine.h"
#include "driver/simulated/simulated_kernels.h"

namespace blockyard::internal {

using simulated::Machine;
using enum SimulatedCall;

SimulatedDriver::SimulatedDriver(const SimulatedOptions& options)
    : machine_(std::make_unique<Machine>(options)),
      kernels_(simulated::CreateKernels(*machine_)) {}

SimulatedDriver::~SimulatedDriver() = default;

std::vector<std::string> SimulatedDriver::violations() const {
  const Machine::Lock lock(*machine_);
  return machine_->violations.messages();
}

std::vector<std::string> SimulatedDriver::TakeViolations() {
  const Machine::Lock lock(*machine_);
  return machine_->violations.Take();
}

void SimulatedDriver::TouchFromHost(Range range) {
  const Machine::Lock lock(*machine_);
  machine_->executor.TouchFromHost(range);
}

std::vector<Range> SimulatedDriver::PhysicalRanges(Range range) const {
  const Machine::Lock lock(*machine_);
  std::vector<Range> pieces;
  for (const simulated::Mapping* mapping : machine_->map.Overlapping(range)) {
    pieces.push_back(mapping->Translate(range));
  }
  return pieces;
}

absl::Status SimulatedDriver::SetLag(StreamRef stream, size_t lag) {
  const Machine::Lock lock(*machine_);
  BLOCKYARD_ASSIGN_OR_RETURN(const auto found, machine_->FindStream(stream));
  machine_->scheduler.SetLag(found.timeline, lag);
  return absl::OkStatus();
}

absl::Status SimulatedDriver::Advance(StreamRef stream, size_t operations) {
  const Machine::Lock lock(*machine_);
  BLOCKYARD_ASSIGN_OR_RETURN(const auto found, machine_->FindStream(stream));
  machine_->scheduler.Advance(found.timeline, operations);
  return absl::OkStatus();
}

void SimulatedDriver::AdvanceAll() {
  const Machine::Lock lock(*machine_);
  for (const simulated::Marker& end : machine_->scheduler.Outstanding()) {
    machine_->scheduler.Finish(end.epoch);
  }
}

void SimulatedDriver::FailNthCall(uint64_t n, absl::Status error) {
  const Machine::Lock lock(*machine_);
  machine_->gate.FailNth(n, std::move(error));
}

void SimulatedDriver::FailNextCall(SimulatedCall call, absl::Status error) {
  const Machine::Lock lock(*machine_);
  machine_->gate.FailNext(call, std::move(error));
}

void SimulatedDriver::FailEveryCall(absl::Status error) {
  const Machine::Lock lock(*machine_);
  machine_->gate.FailEvery(std::move(error));
}

bool SimulatedDriver::failure_pending() const {
  const Machine::Lock lock(*machine_);
  return machine_->gate.failure_pending();
}

void SimulatedDriver::ClearFailures() {
  const Machine::Lock lock(*machine_);
  machine_->gate.ClearFailures();
}

absl::Status SimulatedDriver::InjectedError() {
  return absl::InternalError("injected failure");
}

void SimulatedDriver::SetOutsideBytes(int device, size_t bytes) {
  const Machine::Lock lock(*machine_);
  machine_->memory.SetOutsideBytes(device, bytes);
}

uint64_t SimulatedDriver::call_count() const { return machine_->gate.count(); }

uint64_t SimulatedDriver::call_count(SimulatedCall call) const {
  return machine_->gate.count(call);
}

SimulatedResources SimulatedDriver::resources() const {
  const Machine::Lock lock(*machine_);
  SimulatedResources held = machine_->memory.resources();
  held.streams = machine_->streams.stream_count();
  held.events = machine_->streams.event_count();
  return held;
}

bool SimulatedDriver::is_profiling(int device) const {
  const Machine::Lock lock(*machine_);
  return machine_->devices.at(device).profiling;
}

void SimulatedDriver::SetMappingHook(
    std::function<void(SimulatedCall, Range)> hook) {
  const Machine::Lock lock(*machine_);
  machine_->mapping_hook = std::move(hook);
}

int SimulatedDriver::device_count() const {
  return machine_->options.device_count;
}

absl::StatusOr<DeviceInfo> SimulatedDriver::Describe(int device) {
  return machine_->Call(kDescribe, [&]() -> absl::StatusOr<DeviceInfo> {
    BLOCKYARD_RETURN_IF_ERROR(machine_->CheckDevice(device));
    const SimulatedOptions& options = machine_->options;
    return DeviceInfo{
        .name = "Simulated GPU",
        .total_bytes = options.device_bytes,
        .page_granularity =
            options.has_virtual_memory ? SimulatedOptions::kPageGranularity : 0,
        .has_stream_ids = options.has_stream_ids,
        .has_graph_lifetimes = options.has_graph_lifetimes,
        .has_device_events = options.has_device_events,
    };
  });
}

bool SimulatedDriver::IsActive(int device) {
  const Machine::Lock lock(*machine_);
  machine_->gate.Count(kIsActive);
  return machine_->CheckDevice(device).ok() && machine_->devices[device].active;
}

std::optional<int> SimulatedDriver::CurrentDevice() {
  const Machine::Lock lock(*machine_);
  machine_->gate.Count(kCurrentDevice);
  const auto it = machine_->current_devices.find(simulated::ThisThread());
  if (it == machine_->current_devices.end()) return std::nullopt;
  return it->second;
}

absl::Status SimulatedDriver::SetCurrentDevice(int device) {
  return machine_->Call(kSetCurrentDevice, device, [&] {
    machine_->current_devices[simulated::ThisThread()] = device;
    return absl::OkStatus();
  });
}

absl::StatusOr<MemoryInfo> SimulatedDriver::QueryMemory(int device) {
  return machine_->Call(kQueryMemory, device, [&] {
    return absl::StatusOr<MemoryInfo>(machine_->memory.Query(device));
  });
}

absl::Status SimulatedDriver::SynchronizeDevice(int device) {
  return machine_->Call(kSynchronizeDevice, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(
        machine_->captures.CheckDevice(device, "SynchronizeDevice"));
    return machine_->WaitForDevice(device);
  });
}

absl::Status SimulatedDriver::SetProfiling(int device, bool on) {
  return machine_->Call(kSetProfiling, device, [&] {
    machine_->devices[device].profiling = on;
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> SimulatedDriver::CanAccessPeer(int device, int peer) {
  return machine_->Call(kCanAccessPeer, [&]() -> absl::StatusOr<bool> {
    BLOCKYARD_RETURN_IF_ERROR(machine_->CheckDevice(device));
    BLOCKYARD_RETURN_IF_ERROR(machine_->CheckDevice(peer));
    return machine_->options.has_peer_access && device != peer;
  });
}

absl::Status SimulatedDriver::SetPeerAccess(int device, int peer,
                                            bool enabled) {
  return machine_->Call(kSetPeerAccess, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(machine_->Activate(peer));
    return machine_->memory.SetPeerAccess(device, peer, enabled);
  });
}

}  // namespace blockyard::internal
