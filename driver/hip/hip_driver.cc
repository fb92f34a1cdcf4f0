#include "driver/hip/hip_driver.h"

#include <hip/hip_runtime_api.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "base/status_macros.h"
#include "driver/argument_checks.h"
#include "driver/hip/hip_devices.h"

namespace blockyard::internal {
namespace {

// Before ROCm 6.2 only a null handle names the legacy stream.
hipStream_t ToHip(StreamRef stream) {
  return stream.is_legacy() ? nullptr : static_cast<hipStream_t>(stream.handle);
}

// Unlike CUDA, HIP leaves it undefined to record an event whose last record is
// unfinished. So a handle gets a new HIP event whenever that may be so.
struct Event {
  hipEvent_t hip = nullptr;
  std::atomic<bool> may_be_unfinished = false;
  // Of the last record, unless that was part of a capture. It may have been
  // destroyed since.
  StreamRef stream;
};

Event& EventOf(EventHandle event) {
  return *static_cast<Event*>(ToPointer(static_cast<Address>(event)));
}

hipEvent_t ToHip(EventHandle event) { return EventOf(event).hip; }

template <typename Ours, typename Theirs>
constexpr bool SameValue(Ours ours, Theirs theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}
static_assert(SameValue(CopyKind::kHostToHost, hipMemcpyHostToHost) &&
              SameValue(CopyKind::kHostToDevice, hipMemcpyHostToDevice) &&
              SameValue(CopyKind::kDeviceToHost, hipMemcpyDeviceToHost) &&
              SameValue(CopyKind::kDeviceToDevice, hipMemcpyDeviceToDevice) &&
              SameValue(CopyKind::kInferred, hipMemcpyDefault));
static_assert(SameValue(CaptureMode::kGlobal, hipStreamCaptureModeGlobal) &&
              SameValue(CaptureMode::kThreadLocal,
                        hipStreamCaptureModeThreadLocal) &&
              SameValue(CaptureMode::kRelaxed, hipStreamCaptureModeRelaxed));

// ROCm 6 renamed the first attribute and renumbered its values, putting
// "unregistered" before "host" and "device".
MemoryKind KindOf(const hipPointerAttribute_t& attributes, int major_version) {
  if (attributes.isManaged != 0) return MemoryKind::kManaged;
  int type = 0;
  std::memcpy(&type, &attributes, sizeof(type));
  const int host = major_version >= 6 ? 1 : 0;
  if (type < host) return MemoryKind::kPageable;
  return type == host ? MemoryKind::kPinned : MemoryKind::kDevice;
}

absl::Status NoVirtualMemory() {
  return absl::UnimplementedError("the HIP driver has no virtual memory");
}

class HipDriver final : public Driver {
 public:
  explicit HipDriver(HipDevices hip) : hip_(std::move(hip)) {}

  std::string_view name() const override { return "hip"; }
  int device_count() const override { return hip_.count(); }

  absl::StatusOr<DeviceInfo> Describe(int device) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    std::array<char, 256> name = {};
    BLOCKYARD_RETURN_IF_ERROR(hip_.CallAnywhere(
        api().device_get_name, name.data(), int{name.size() - 1}, device));
    DeviceInfo info = {
        .name = name.data(),
        .has_stream_ids = static_cast<bool>(api().stream_get_id)};
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.CallAnywhere(api().device_total_mem, &info.total_bytes, device));
    return info;
  }

  // The runtime starts every device when it starts.
  bool IsActive(int device) override { return CheckDevice(device).ok(); }

  // HIP reports device 0 for a thread that has chosen none.
  std::optional<int> CurrentDevice() override {
    int device = 0;
    if (!hip_.CallAnywhere(api().get_device, &device).ok()) return std::nullopt;
    return device;
  }

  absl::Status SetCurrentDevice(int device) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    return hip_.CallAnywhere(api().set_device, device);
  }

  absl::StatusOr<MemoryInfo> QueryMemory(int device) override {
    MemoryInfo info;
    BLOCKYARD_RETURN_IF_ERROR(hip_.Call(device, api().mem_get_info,
                                        &info.free_bytes, &info.total_bytes));
    return info;
  }

  absl::Status SynchronizeDevice(int device) override {
    return hip_.Call(device, api().device_synchronize);
  }

  absl::Status SetProfiling(int device, bool on) override {
    return hip_.Call(device, on ? api().profiler_start : api().profiler_stop);
  }

  absl::StatusOr<Address> AllocateSegment(int device, size_t bytes) override {
    return Allocate(device, api().malloc, bytes);
  }

  absl::Status FreeSegment(int device, Address address) override {
    return hip_.Call(device, api().free, ToPointer(address));
  }

  absl::StatusOr<Address> ReserveAddresses(int, size_t) override {
    return NoVirtualMemory();
  }
  absl::Status FreeAddresses(int, Range) override { return NoVirtualMemory(); }
  absl::StatusOr<PageHandle> CreatePage(int, size_t) override {
    return NoVirtualMemory();
  }
  absl::Status ReleasePage(int, PageHandle) override {
    return NoVirtualMemory();
  }
  absl::Status MapPage(int, Range, PageHandle) override {
    return NoVirtualMemory();
  }
  absl::Status UnmapPage(int, Range) override { return NoVirtualMemory(); }
  absl::Status SetAccess(int, Range, int, bool) override {
    return NoVirtualMemory();
  }
  absl::StatusOr<int> ExportPage(int, PageHandle) override {
    return NoVirtualMemory();
  }
  absl::StatusOr<PageHandle> ImportPage(int, int) override {
    return NoVirtualMemory();
  }

  absl::StatusOr<Address> AllocatePinned(int device, size_t bytes) override {
    return Allocate(device, api().host_malloc, bytes,
                    hipHostMallocPortable | hipHostMallocMapped);
  }

  absl::Status FreePinned(int device, Address address) override {
    return hip_.Call(device, api().host_free, ToPointer(address));
  }

  // Not every release refuses to pin memory twice, or to unregister memory that
  // was never registered, so these two check for themselves.
  absl::Status RegisterHost(int device, Range range) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    const absl::MutexLock lock(&mu_);
    const auto next = registered_.lower_bound(range.begin);
    if ((next != registered_.end() && range.Contains(*next)) ||
        StartsOrEndsPinned(*this, range)) {
      return AlreadyPinnedError();
    }
    BLOCKYARD_RETURN_IF_ERROR(hip_.Call(
        device, api().host_register, ToPointer(range.begin), range.bytes,
        hipHostRegisterPortable | hipHostRegisterMapped));
    registered_.insert(range.begin);
    return absl::OkStatus();
  }

  absl::Status UnregisterHost(int device, Address address) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    const absl::MutexLock lock(&mu_);
    if (!registered_.contains(address)) return NotRegisteredError();
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.Call(device, api().host_unregister, ToPointer(address)));
    registered_.erase(address);
    return absl::OkStatus();
  }

  absl::StatusOr<PointerInfo> DescribePointer(Address address) override {
    const PointerInfo pageable = {.host_address = address};
    hipPointerAttribute_t attributes = {};
    const absl::Status status = hip_.CallAnywhere(
        api().pointer_get_attributes, &attributes, ToPointer(address));
    // ROCm 5 calls memory that it does not know an invalid value.
    if (absl::IsInvalidArgument(status)) return pageable;
    BLOCKYARD_RETURN_IF_ERROR(status);
    const MemoryKind kind = KindOf(attributes, hip_.major_version());
    if (kind == MemoryKind::kPageable) return pageable;
    return PointerInfo{
        kind, attributes.device, ToAddress(attributes.devicePointer),
        kind == MemoryKind::kDevice ? 0 : ToAddress(attributes.hostPointer)};
  }

  absl::StatusOr<StreamRef> CreateStream(int device,
                                         StreamOptions options) override {
    hipStream_t stream = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.Call(device, api().stream_create, &stream,
                  options.blocking ? hipStreamDefault : hipStreamNonBlocking,
                  options.priority));
    return StreamRef{device, stream};
  }

  absl::Status DestroyStream(StreamRef stream) override {
    if (stream.is_default()) return DefaultStreamError();
    return hip_.Call(stream.device, api().stream_destroy, ToHip(stream));
  }

  absl::Status SynchronizeStream(StreamRef stream) override {
    return hip_.Call(stream.device, api().stream_synchronize, ToHip(stream));
  }

  absl::StatusOr<int> DeviceOfStream(void* handle) override {
    const StreamRef stream = {.handle = handle};
    if (stream.is_default()) return DefaultStreamError();
    const int device = api().stream_device(ToHip(stream));
    if (device < 0) return absl::InvalidArgumentError("no such stream exists");
    return device;
  }

  absl::StatusOr<uint64_t> StreamId(StreamRef stream) override {
    if (!api().stream_get_id) {
      return absl::UnimplementedError("stream ids need ROCm 7.1 or later");
    }
    unsigned long long id = 0;  // NOLINT(google-runtime-int): HIP's type.
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.Call(stream.device, api().stream_get_id, ToHip(stream), &id));
    return id;
  }

  absl::StatusOr<EventHandle> CreateEvent(int device) override {
    auto event = std::make_unique<Event>();
    BLOCKYARD_ASSIGN_OR_RETURN(event->hip, NewHipEvent(device));
    return EventHandle{ToAddress(event.release())};
  }

  absl::Status DestroyEvent(int device, EventHandle event) override {
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.Call(device, api().event_destroy, ToHip(event)));
    delete &EventOf(event);
    return absl::OkStatus();
  }

  absl::Status RecordEvent(EventHandle event, StreamRef stream) override {
    if (Event& state = EventOf(event); state.may_be_unfinished.exchange(true)) {
      BLOCKYARD_ASSIGN_OR_RETURN(hipEvent_t fresh, NewHipEvent(stream.device));
      BLOCKYARD_RETURN_IF_ERROR(hip_.Call(stream.device, api().event_destroy,
                                          std::exchange(state.hip, fresh)));
    }
    BLOCKYARD_ASSIGN_OR_RETURN(const CaptureState capture,
                               QueryCapture(stream));
    EventOf(event).stream =
        capture.kind == CaptureState::Kind::kNone ? stream : StreamRef();
    return hip_.Call(stream.device, api().event_record, ToHip(event),
                     ToHip(stream));
  }

  absl::Status RecordDeviceEvent(EventHandle, int) override {
    return absl::UnimplementedError("the HIP driver has no device events");
  }

  absl::StatusOr<bool> IsEventDone(int device, EventHandle event) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    if (MayBeCapturing(EventOf(event).stream)) {
      return !EventOf(event).may_be_unfinished;
    }
    const hipError_t result =
        hip_.CallOn(device, api().event_query, ToHip(event));
    if (result == hipErrorNotReady) return false;
    BLOCKYARD_RETURN_IF_ERROR(hip_.Check(result, api().event_query.name()));
    EventOf(event).may_be_unfinished = false;
    return true;
  }

  absl::Status SynchronizeEvent(int device, EventHandle event) override {
    if (MayBeCapturing(EventOf(event).stream)) {
      if (!EventOf(event).may_be_unfinished) return absl::OkStatus();
      return absl::FailedPreconditionError(
          "HIP cannot wait for a stream's earlier work while it captures a "
          "graph");
    }
    return hip_.Call(device, api().event_synchronize, ToHip(event));
  }

  absl::Status WaitForEvent(StreamRef stream, EventHandle event) override {
    return hip_.Call(stream.device, api().stream_wait_event, ToHip(stream),
                     ToHip(event), 0U);
  }

  absl::StatusOr<CaptureState> QueryCapture(StreamRef stream) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    const hipError_t result = hip_.CallOn(
        stream.device, api().stream_is_capturing, ToHip(stream), &status);
    if (result == hipErrorStreamCaptureImplicit) {
      return CaptureState{.kind = CaptureState::Kind::kBlocked};
    }
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.Check(result, api().stream_is_capturing.name()));
    if (status == hipStreamCaptureStatusNone) return CaptureState{};

    unsigned long long id = 0;  // NOLINT(google-runtime-int): HIP's type.
    BLOCKYARD_RETURN_IF_ERROR(hip_.Call(stream.device,
                                        api().stream_get_capture_info,
                                        ToHip(stream), &status, &id));
    // Adding 1 keeps 0 for "invalidated", whichever id HIP starts from.
    return CaptureState{CaptureState::Kind::kCapturing,
                        status == hipStreamCaptureStatusActive ? id + 1 : 0};
  }

  CaptureMode ExchangeCaptureMode(CaptureMode mode) override {
    auto exchanged = static_cast<hipStreamCaptureMode>(mode);
    hip_.CallAnywhere(api().exchange_capture_mode, &exchanged).IgnoreError();
    return static_cast<CaptureMode>(exchanged);
  }

  absl::Status OnGraphDestroyed(StreamRef, std::function<void()>) override {
    return absl::UnimplementedError("the HIP driver has no graph lifetimes");
  }

  absl::Status Copy(Address to, Address from, size_t bytes, CopyKind kind,
                    StreamRef stream) override {
    if (bytes == 0) return CheckDevice(stream.device);
    return hip_.Call(stream.device, api().copy, ToPointer(to), ToPointer(from),
                     bytes, static_cast<hipMemcpyKind>(kind), ToHip(stream));
  }

  absl::Status CopyPeer(Address to, int to_device, Address from,
                        int from_device, size_t bytes,
                        StreamRef stream) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(to_device));
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(from_device));
    if (bytes == 0) return CheckDevice(stream.device);
    return hip_.Call(stream.device, api().copy_peer, ToPointer(to), to_device,
                     ToPointer(from), from_device, bytes, ToHip(stream));
  }

  absl::Status Fill(Range range, uint8_t value, StreamRef stream) override {
    if (range.bytes == 0) return CheckDevice(stream.device);
    return hip_.Call(stream.device, api().fill, ToPointer(range.begin), value,
                     range.bytes, ToHip(stream));
  }

  absl::StatusOr<bool> CanAccessPeer(int device, int peer) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(peer));
    if (device == peer) return false;
    int can = 0;
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.CallAnywhere(api().can_access_peer, &can, device, peer));
    return can != 0;
  }

  absl::Status SetPeerAccess(int device, int peer, bool enabled) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(peer));
    if (device == peer) return OwnPeerError(device);
    return enabled ? hip_.Call(device, api().enable_peer_access, peer, 0U)
                   : hip_.Call(device, api().disable_peer_access, peer);
  }

 private:
  const HipApi& api() const { return hip_.api(); }

  absl::Status CheckDevice(int device) const {
    return CheckDeviceExists(device, hip_.count());
  }

  // In ROCm 6, a query of an event or a wait for it invalidates a capture on
  // the stream where it was last recorded, even if the record came before the
  // capture. This says whether that would happen.
  bool MayBeCapturing(StreamRef stream) const {
    if (stream.is_legacy()) return false;
    // From ROCm 7 on, only some calls check that a handle is live.
    if (!stream.is_per_thread() && hip_.major_version() >= 7 &&
        api().stream_device(ToHip(stream)) < 0) {
      return false;
    }
    // The per-thread handle may have meant another thread's stream. Any such
    // stream's capture blocks the legacy stream, so ask about that instead.
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    const hipError_t result =
        hip_.CallOn(stream.device, api().stream_is_capturing,
                    stream.is_per_thread() ? nullptr : ToHip(stream), &status);
    return result == hipErrorStreamCaptureImplicit ||
           (result == hipSuccess && status == hipStreamCaptureStatusActive);
  }

  absl::StatusOr<hipEvent_t> NewHipEvent(int device) {
    hipEvent_t event = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.Call(device, api().event_create, &event, hipEventDisableTiming));
    return event;
  }

  template <typename Function, typename... Flags>
  absl::StatusOr<Address> Allocate(int device, const Function& function,
                                   size_t bytes, Flags... flags) {
    // HIP would succeed, with a null pointer.
    if (bytes == 0)
      return absl::InvalidArgumentError("cannot allocate 0 bytes");
    void* pointer = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(
        hip_.Call(device, function, &pointer, bytes, flags...));
    return ToAddress(pointer);
  }

  const HipDevices hip_;
  absl::Mutex mu_;
  std::set<Address> registered_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> CreateHipDriver(
    const HipDriverOptions& options) {
  BLOCKYARD_ASSIGN_OR_RETURN(HipDevices hip,
                             HipDevices::Load(options.libraries));
  return std::make_unique<HipDriver>(std::move(hip));
}

}  // namespace blockyard::internal
