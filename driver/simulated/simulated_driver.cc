#include "driver/simulated/simulated_driver.h"

#include <utility>

#include "base/status_macros.h"
#include "driver/argument_checks.h"
#include "driver/simulated/machine.h"
#include "driver/simulated/simulated_kernels.h"

namespace blockyard::internal {
namespace {

using simulated::Event;
using simulated::Machine;
using simulated::Marker;
using simulated::Memory;
using simulated::Stream;
using simulated::Work;
using enum SimulatedCall;

template <typename Body>
auto CallVirtualMemory(Machine& machine, SimulatedCall call, int device,
                       Body body) {
  return machine.Call(call, device, [&]() -> decltype(body(machine.memory)) {
    if (!machine.options.has_virtual_memory) {
      return absl::UnimplementedError("the device has no virtual memory");
    }
    return body(machine.memory);
  });
}

// A real free may wait for the device, so no capture is safe from it.
absl::Status PrepareToFree(Machine& machine, int device, const char* call) {
  BLOCKYARD_RETURN_IF_ERROR(machine.captures.CheckMode(call));
  BLOCKYARD_RETURN_IF_ERROR(machine.captures.CheckDevice(device, call));
  return machine.options.free_waits ? machine.WaitForDevice(device)
                                    : absl::OkStatus();
}

// What the host is to ask about, if it may.
absl::StatusOr<Marker> MarkerForHost(Machine& machine, int device,
                                     EventHandle event, const char* call) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Event* const found,
                             machine.streams.FindEvent(event, device));
  BLOCKYARD_RETURN_IF_ERROR(machine.captures.CheckNotCaptured(*found, call));
  BLOCKYARD_RETURN_IF_ERROR(machine.captures.CheckMode(call));
  return found->marker;
}

absl::Status SubmitCopy(Machine& machine, const Stream& stream, Range to,
                        Address from) {
  const Work work = {.kind = Work::Kind::kCopy, .range = to, .from = from};
  if (to.bytes == 0 || !machine.memory.IsPageable(to.begin) ||
      machine.captures.Query(stream).kind != CaptureState::Kind::kNone) {
    return machine.Submit(stream, work);
  }
  // A copy to pageable memory ends before the call does. The first wait keeps
  // one that cannot from being queued.
  BLOCKYARD_RETURN_IF_ERROR(machine.streams.InOrder(
      stream, [&] { return machine.Wait(machine.streams.End(stream)); }));
  BLOCKYARD_RETURN_IF_ERROR(machine.Submit(stream, work));
  return machine.Wait(machine.streams.End(stream));
}

absl::Status CheckNotPageable(Machine& machine, Range range) {
  if (range.bytes == 0 || !machine.memory.IsPageable(range.begin)) {
    return absl::OkStatus();
  }
  return machine.violations.Refuse("a copy takes " + simulated::Text(range) +
                                   " for device memory, which it is not");
}

}  // namespace

SimulatedDriver::SimulatedDriver(const SimulatedOptions& options)
    : machine_(std::make_unique<Machine>(options)),
      kernels_(simulated::CreateKernels(*machine_)) {}

SimulatedDriver::~SimulatedDriver() = default;

// Controls for tests.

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

// Devices.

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
        .has_host_pages = options.has_virtual_memory && options.has_host_pages,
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

std::vector<ProcessMemory> SimulatedDriver::ListProcesses(int device) {
  const Machine::Lock lock(*machine_);
  return machine_->memory.ListProcesses(device);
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

// Memory.

absl::StatusOr<Address> SimulatedDriver::AllocateSegment(int device,
                                                         size_t bytes) {
  return machine_->Call(
      kAllocateSegment, device, [&]() -> absl::StatusOr<Address> {
        BLOCKYARD_RETURN_IF_ERROR(
            machine_->captures.CheckMode("AllocateSegment"));
        return machine_->memory.AllocateSegment(device, bytes);
      });
}

absl::Status SimulatedDriver::FreeSegment(int device, Address address) {
  return machine_->Call(kFreeSegment, device, [&]() -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(PrepareToFree(*machine_, device, "FreeSegment"));
    BLOCKYARD_ASSIGN_OR_RETURN(const Range range,
                               machine_->memory.FreeSegment(device, address));
    machine_->AnnounceMapping(kFreeSegment, range);
    return absl::OkStatus();
  });
}

absl::StatusOr<Address> SimulatedDriver::ReserveAddresses(int device,
                                                          size_t bytes) {
  return CallVirtualMemory(
      *machine_, kReserveAddresses, device,
      [&](Memory& memory) { return memory.ReserveAddresses(bytes); });
}

absl::Status SimulatedDriver::FreeAddresses(int device, Range range) {
  return CallVirtualMemory(
      *machine_, kFreeAddresses, device,
      [&](Memory& memory) { return memory.FreeAddresses(range); });
}

absl::StatusOr<PageHandle> SimulatedDriver::CreatePage(int device,
                                                       size_t bytes) {
  return CallVirtualMemory(*machine_, kCreatePage, device, [&](Memory& memory) {
    return memory.CreatePage(device, bytes);
  });
}

absl::StatusOr<PageHandle> SimulatedDriver::CreateHostPage(int device,
                                                           size_t bytes) {
  return CallVirtualMemory(
      *machine_, kCreateHostPage, device,
      [&](Memory& memory) { return memory.CreateHostPage(device, bytes); });
}

absl::Status SimulatedDriver::ReleasePage(int device, PageHandle page) {
  TellPageWatcher(device, page);
  return CallVirtualMemory(
      *machine_, kReleasePage, device,
      [&](Memory& memory) { return memory.ReleasePage(page); });
}

absl::Status SimulatedDriver::MapPage(int device, Range range,
                                      PageHandle page) {
  return CallVirtualMemory(*machine_, kMapPage, device, [&](Memory& memory) {
    BLOCKYARD_RETURN_IF_ERROR(memory.MapPage(range, page));
    machine_->AnnounceMapping(kMapPage, range);
    return absl::OkStatus();
  });
}

absl::Status SimulatedDriver::UnmapPage(int device, Range range) {
  return CallVirtualMemory(*machine_, kUnmapPage, device, [&](Memory& memory) {
    if (machine_->options.unmap_waits) {
      BLOCKYARD_RETURN_IF_ERROR(machine_->WaitForDevice(device));
    }
    BLOCKYARD_RETURN_IF_ERROR(memory.UnmapPage(range));
    machine_->AnnounceMapping(kUnmapPage, range);
    return absl::OkStatus();
  });
}

absl::Status SimulatedDriver::SetAccess(int device, Range range, int accessor,
                                        bool allowed) {
  return CallVirtualMemory(*machine_, kSetAccess, device, [&](Memory& memory) {
    BLOCKYARD_RETURN_IF_ERROR(machine_->CheckDevice(accessor));
    return memory.SetAccess(range, accessor, allowed);
  });
}

absl::StatusOr<int> SimulatedDriver::ExportPage(int device, PageHandle page) {
  return CallVirtualMemory(*machine_, kExportPage, device, [&](Memory& memory) {
    return memory.ExportPage(page);
  });
}

absl::StatusOr<PageHandle> SimulatedDriver::ImportPage(int device, int fd) {
  return CallVirtualMemory(*machine_, kImportPage, device, [&](Memory& memory) {
    return memory.ImportPage(device, fd);
  });
}

absl::StatusOr<Address> SimulatedDriver::AllocatePinned(int device,
                                                        size_t bytes) {
  return machine_->Call(kAllocatePinned, device,
                        [&]() -> absl::StatusOr<Address> {
                          BLOCKYARD_RETURN_IF_ERROR(
                              machine_->captures.CheckMode("AllocatePinned"));
                          return machine_->memory.AllocatePinned(device, bytes);
                        });
}

absl::Status SimulatedDriver::FreePinned(int device, Address address) {
  return machine_->Call(kFreePinned, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(PrepareToFree(*machine_, device, "FreePinned"));
    return machine_->memory.FreePinned(address);
  });
}

absl::Status SimulatedDriver::RegisterHost(int device, Range range) {
  return machine_->Call(kRegisterHost, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(machine_->captures.CheckMode("RegisterHost"));
    return machine_->memory.RegisterHost(device, range);
  });
}

absl::Status SimulatedDriver::UnregisterHost(int device, Address address) {
  return machine_->Call(kUnregisterHost, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(machine_->captures.CheckMode("UnregisterHost"));
    return machine_->memory.UnregisterHost(address);
  });
}

absl::StatusOr<PointerInfo> SimulatedDriver::DescribePointer(Address address) {
  return machine_->Call(kDescribePointer, [&]() -> absl::StatusOr<PointerInfo> {
    return machine_->memory.DescribePointer(address);
  });
}

// Streams, events, captures, copies and fills.

absl::StatusOr<StreamRef> SimulatedDriver::CreateStream(int device,
                                                        StreamOptions options) {
  return machine_->Call(
      kCreateStream, device, [&]() -> absl::StatusOr<StreamRef> {
        return machine_->streams.Create(device, options.blocking);
      });
}

absl::Status SimulatedDriver::DestroyStream(StreamRef stream) {
  return machine_->Call(kDestroyStream, stream, [&](const Stream& found) {
    if (stream.is_default()) return DefaultStreamError();
    machine_->captures.OnStreamDestroyed(found);
    machine_->streams.Destroy(stream.handle);
    return absl::OkStatus();
  });
}

absl::Status SimulatedDriver::SynchronizeStream(StreamRef stream) {
  return machine_->Call(kSynchronizeStream, stream, [&](const Stream& found) {
    BLOCKYARD_RETURN_IF_ERROR(
        machine_->captures.CheckNotCapturing(found, "SynchronizeStream"));
    BLOCKYARD_RETURN_IF_ERROR(
        machine_->captures.CheckMode("SynchronizeStream"));
    return machine_->Wait(machine_->streams.End(found));
  });
}

absl::StatusOr<int> SimulatedDriver::DeviceOfStream(void* handle) {
  return machine_->Call(kDeviceOfStream, [&]() -> absl::StatusOr<int> {
    const StreamRef stream = {.handle = handle};
    if (stream.is_default()) return DefaultStreamError();
    BLOCKYARD_ASSIGN_OR_RETURN(const Stream* const found,
                               machine_->streams.Find(stream));
    if (machine_->captures.Query(*found).has_failed()) {
      return absl::InternalError("the stream's capture has been invalidated");
    }
    return found->device;
  });
}

absl::StatusOr<uint64_t> SimulatedDriver::StreamId(StreamRef stream) {
  return machine_->Call(
      kStreamId, stream, [&](const Stream& found) -> absl::StatusOr<uint64_t> {
        if (!machine_->options.has_stream_ids) {
          return absl::UnimplementedError("the driver has no stream ids");
        }
        BLOCKYARD_RETURN_IF_ERROR(
            machine_->captures.CheckNotCapturing(found, "StreamId"));
        return found.id;
      });
}

absl::StatusOr<EventHandle> SimulatedDriver::CreateEvent(int device) {
  return machine_->Call(kCreateEvent, device, [&] {
    return absl::StatusOr<EventHandle>(machine_->streams.CreateEvent(device));
  });
}

absl::Status SimulatedDriver::DestroyEvent(int device, EventHandle event) {
  return machine_->Call(kDestroyEvent, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(
        machine_->streams.FindEvent(event, device).status());
    machine_->streams.DestroyEvent(event);
    return absl::OkStatus();
  });
}

absl::Status SimulatedDriver::RecordEvent(EventHandle event, StreamRef stream) {
  Machine& machine = *machine_;
  return machine.Call(
      kRecordEvent, stream, [&](const Stream& on) -> absl::Status {
        BLOCKYARD_ASSIGN_OR_RETURN(Event* const found,
                                   machine.streams.FindEvent(event, on.device));
        BLOCKYARD_RETURN_IF_ERROR(
            machine.captures.CheckUsable(on, "RecordEvent"));
        if (machine.captures.IsCapturing(on)) {
          *found = {on.device, {}, machine.captures.AddEvent(on)};
          return absl::OkStatus();
        }
        return machine.streams.InOrder(on, [&] {
          *found = {on.device, machine.scheduler.Now(on.timeline)};
          return absl::OkStatus();
        });
      });
}

absl::Status SimulatedDriver::RecordDeviceEvent(EventHandle event, int device) {
  Machine& machine = *machine_;
  return machine.Call(kRecordDeviceEvent, device, [&]() -> absl::Status {
    if (!machine.options.has_device_events) {
      return absl::UnimplementedError("the driver has no device events");
    }
    BLOCKYARD_ASSIGN_OR_RETURN(Event* const found,
                               machine.streams.FindEvent(event, device));
    BLOCKYARD_RETURN_IF_ERROR(
        machine.captures.CheckDevice(device, "RecordDeviceEvent"));
    *found = {device, machine.EndOfDevice(device)};
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> SimulatedDriver::IsEventDone(int device,
                                                  EventHandle event) {
  return machine_->Call(kIsEventDone, device, [&]() -> absl::StatusOr<bool> {
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Marker marker,
        MarkerForHost(*machine_, device, event, "IsEventDone"));
    if (!machine_->scheduler.IsFinished(marker.epoch)) return false;
    machine_->scheduler.Observe(marker);
    return true;
  });
}

absl::Status SimulatedDriver::SynchronizeEvent(int device, EventHandle event) {
  return machine_->Call(kSynchronizeEvent, device, [&]() -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Marker marker,
        MarkerForHost(*machine_, device, event, "SynchronizeEvent"));
    return machine_->Wait(marker);
  });
}

absl::Status SimulatedDriver::WaitForEvent(StreamRef stream,
                                           EventHandle event) {
  Machine& machine = *machine_;
  return machine.Call(
      kWaitForEvent, stream, [&](const Stream& on) -> absl::Status {
        BLOCKYARD_ASSIGN_OR_RETURN(
            const Event* const found,
            machine.streams.FindEvent(event, std::nullopt));
        BLOCKYARD_RETURN_IF_ERROR(
            machine.captures.CheckUsable(on, "WaitForEvent"));
        if (machine.captures.IsCapturing(on) || found->captured.has_value()) {
          return machine.captures.AddWait(on, *found);
        }
        return machine.streams.InOrder(on, [&] {
          machine.scheduler.QueueWait(on.timeline, found->marker);
          return absl::OkStatus();
        });
      });
}

absl::StatusOr<CaptureState> SimulatedDriver::QueryCapture(StreamRef stream) {
  return machine_->Call(kQueryCapture, stream, [&](const Stream& found) {
    return absl::StatusOr<CaptureState>(machine_->captures.Query(found));
  });
}

absl::StatusOr<CaptureFront> SimulatedDriver::QueryCaptureFront(
    StreamRef stream) {
  return machine_->Call(kQueryCaptureFront, stream, [&](const Stream& found) {
    return absl::StatusOr<CaptureFront>(machine_->captures.Front(found));
  });
}

absl::StatusOr<std::vector<GraphNode>> SimulatedDriver::NodesBefore(
    int device, GraphNode node) {
  return machine_->Call(kNodesBefore, device,
                        [&] { return machine_->captures.NodesBefore(node); });
}

CaptureMode SimulatedDriver::ExchangeCaptureMode(CaptureMode mode) {
  const Machine::Lock lock(*machine_);
  machine_->gate.Count(kExchangeCaptureMode);
  return machine_->captures.ExchangeMode(mode);
}

absl::Status SimulatedDriver::OnGraphDestroyed(StreamRef stream,
                                               std::function<void()> done) {
  return machine_->Call(kOnGraphDestroyed, stream, [&](const Stream& found) {
    if (!machine_->options.has_graph_lifetimes) {
      return absl::UnimplementedError("the driver has no graph lifetimes");
    }
    return machine_->captures.AddCallback(found, std::move(done));
  });
}

absl::Status SimulatedDriver::Copy(Address to, Address from, size_t bytes,
                                   CopyKind kind, StreamRef stream) {
  return machine_->Call(kCopy, stream, [&](const Stream& found) {
    if (kind == CopyKind::kHostToDevice || kind == CopyKind::kDeviceToDevice) {
      BLOCKYARD_RETURN_IF_ERROR(CheckNotPageable(*machine_, {to, bytes}));
    }
    if (kind == CopyKind::kDeviceToHost || kind == CopyKind::kDeviceToDevice) {
      BLOCKYARD_RETURN_IF_ERROR(CheckNotPageable(*machine_, {from, bytes}));
    }
    return SubmitCopy(*machine_, found, {to, bytes}, from);
  });
}

absl::Status SimulatedDriver::CopyPeer(Address to, int to_device, Address from,
                                       int from_device, size_t bytes,
                                       StreamRef stream) {
  return machine_->Call(kCopyPeer, stream, [&](const Stream& found) {
    BLOCKYARD_RETURN_IF_ERROR(machine_->Activate(to_device));
    BLOCKYARD_RETURN_IF_ERROR(machine_->Activate(from_device));
    BLOCKYARD_RETURN_IF_ERROR(CheckNotPageable(*machine_, {to, bytes}));
    BLOCKYARD_RETURN_IF_ERROR(CheckNotPageable(*machine_, {from, bytes}));
    return SubmitCopy(*machine_, found, {to, bytes}, from);
  });
}

absl::Status SimulatedDriver::Fill(Range range, uint8_t value,
                                   StreamRef stream) {
  return machine_->Call(kFill, stream, [&](const Stream& found) {
    return machine_->Submit(found, {Work::Kind::kFill, range, value});
  });
}

// Peers.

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
