// SimulatedDriver's calls about streams, events, captures, copies and fills.

#include <utility>

#include "base/status_macros.h"
#include "driver/argument_checks.h"
#include "driver/simulated/machine.h"
#include "driver/simulated/simulated_driver.h"

namespace blockyard::internal {

using simulated::Event;
using simulated::Machine;
using simulated::Marker;
using simulated::Stream;
using simulated::Work;
using enum SimulatedCall;

namespace {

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

}  // namespace blockyard::internal
