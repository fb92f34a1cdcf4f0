#include "tests/driver/hip/hip_double.h"

#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace blockyard::internal {
namespace {

Driver* gpu = nullptr;
int major_release = 0;
thread_local int current_device = 0;
thread_local hipError_t last_error = hipSuccess;

hipError_t Fail(hipError_t error) { return last_error = error; }

// `already` is the call's own error for AlreadyExists.
hipError_t Report(const absl::Status& status,
                  hipError_t already = hipErrorUnknown) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return hipSuccess;
    case absl::StatusCode::kResourceExhausted:
      return Fail(hipErrorOutOfMemory);
    case absl::StatusCode::kInvalidArgument:
      return Fail(hipErrorInvalidValue);
    case absl::StatusCode::kUnimplemented:
      return Fail(hipErrorNotSupported);
    case absl::StatusCode::kAlreadyExists:
      return Fail(already);
    default:
      return Fail(hipErrorUnknown);
  }
}

template <typename T, typename Use>
hipError_t With(const absl::StatusOr<T>& result, Use use) {
  if (result.ok()) use(*result);
  return Report(result.status());
}

// Pairing a stream with the current device makes the backend refuse a call that
// was made on the wrong one. Handle 1 means nothing before ROCm 6.2.
StreamRef Stream(hipStream_t stream) {
  const bool unknown = ToAddress(stream) == StreamRef::kLegacyHandle;
  return {unknown ? -1 : current_device, stream};
}

EventHandle Event(hipEvent_t event) { return EventHandle{ToAddress(event)}; }

struct Record {
  StreamRef stream;
  std::thread::id thread;
  bool captured = false;
};

std::mutex mutex;  // Guards these two.
std::set<void*> live_streams;
std::map<hipEvent_t, Record> last_records;

bool IsLive(StreamRef stream) {
  const std::scoped_lock lock(mutex);
  return stream.is_default() || live_streams.contains(stream.handle);
}

Record LastRecord(hipEvent_t event) {
  const std::scoped_lock lock(mutex);
  const auto found = last_records.find(event);
  return found == last_records.end() ? Record() : found->second;
}

bool IsCapturing(StreamRef stream) {
  return !stream.is_legacy() && IsLive(stream) &&
         gpu->QueryCapture(stream).value_or(CaptureState()).id != 0;
}

// Whether `record` came before a capture that its stream is in now. The backend
// cannot name another thread's stream, but its capture blocks the legacy one.
bool PrecedesCapture(const Record& record) {
  if (record.captured) return false;
  if (record.stream.is_per_thread() &&
      record.thread != std::this_thread::get_id()) {
    return gpu->QueryCapture({record.stream.device})
               .value_or(CaptureState())
               .kind == CaptureState::Kind::kBlocked;
  }
  return IsCapturing(record.stream);
}

// ROCm 6's rule for a query or a wait by the host, in any capture mode.
bool InvalidatesCapture(hipEvent_t event) {
  const Record record = LastRecord(event);
  if (major_release < 6 || !PrecedesCapture(record)) return false;
  gpu->SynchronizeDevice(record.stream.device).IgnoreError();
  return true;
}

}  // namespace

void ResetHipDouble(Driver* backend, int major_version) {
  gpu = backend;
  major_release = major_version;
  live_streams.clear();
  last_records.clear();
  current_device = 0;
  last_error = hipSuccess;
}

// HIP's header chose other names for the parameters, and `long long`.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,google-runtime-int)
extern "C" {

hipError_t hipRuntimeGetVersion(int* version) {
  *version = major_release * 10'000'000;
  return hipSuccess;
}
const char* hipGetErrorName(hipError_t error) {
  return error == hipErrorOutOfMemory ? "hipErrorOutOfMemory" : "hipErrorOther";
}
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipProfilerStart() {
  return Report(gpu->SetProfiling(current_device, true));
}
hipError_t hipProfilerStop() {
  return Report(gpu->SetProfiling(current_device, false));
}

hipError_t hipGetDeviceCount(int* count) {
  *count = gpu->device_count();
  return hipSuccess;
}
hipError_t hipGetDevice(int* device) {
  *device = current_device;
  return hipSuccess;
}
hipError_t hipSetDevice(int device) {
  if (device < 0 || device >= gpu->device_count()) {
    return Fail(hipErrorInvalidDevice);
  }
  current_device = device;
  return hipSuccess;
}
hipError_t hipDeviceGetName(char* name, int size, hipDevice_t device) {
  return With(gpu->Describe(device), [&](const DeviceInfo& info) {
    std::snprintf(name, size, "%s", info.name.c_str());
  });
}
hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t device) {
  return With(gpu->Describe(device),
              [&](const DeviceInfo& info) { *bytes = info.total_bytes; });
}
hipError_t hipDeviceSynchronize() {
  return Report(gpu->SynchronizeDevice(current_device));
}
hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) {
  return With(gpu->CanAccessPeer(device, peer), [&](bool yes) { *can = yes; });
}
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  return Report(gpu->SetPeerAccess(current_device, peer, true),
                hipErrorPeerAccessAlreadyEnabled);
}
hipError_t hipDeviceDisablePeerAccess(int peer) {
  const absl::Status status = gpu->SetPeerAccess(current_device, peer, false);
  return absl::IsFailedPrecondition(status) ? Fail(hipErrorPeerAccessNotEnabled)
                                            : Report(status);
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  return With(gpu->QueryMemory(current_device), [&](MemoryInfo info) {
    *free = info.free_bytes;
    *total = info.total_bytes;
  });
}
hipError_t hipMalloc(void** pointer, size_t bytes) {
  *pointer = nullptr;
  if (bytes == 0) return hipSuccess;
  return With(gpu->AllocateSegment(current_device, bytes),
              [&](Address address) { *pointer = ToPointer(address); });
}
hipError_t hipFree(void* pointer) {
  return Report(gpu->FreeSegment(current_device, ToAddress(pointer)));
}
hipError_t hipHostMalloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return With(gpu->AllocatePinned(current_device, bytes),
              [&](Address address) { *pointer = ToPointer(address); });
}
hipError_t hipHostFree(void* pointer) {
  return Report(gpu->FreePinned(current_device, ToAddress(pointer)));
}
// Like ROCm 5, these two give no distinct error for their misuse.
hipError_t hipHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return Report(gpu->RegisterHost(current_device, {ToAddress(pointer), bytes}));
}
hipError_t hipHostUnregister(void* pointer) {
  return Report(gpu->UnregisterHost(current_device, ToAddress(pointer)));
}
hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes,
                                   const void* pointer) {
  const absl::StatusOr<PointerInfo> info =
      gpu->DescribePointer(ToAddress(pointer));
  if (!info.ok()) return Report(info.status());
  *attributes = {};
  if (info->kind == MemoryKind::kPageable) {
    return major_release >= 6 ? hipSuccess : Fail(hipErrorInvalidValue);
  }
  const int type = (info->kind == MemoryKind::kPinned ? 0 : 1) +
                   (major_release >= 6 ? 1 : 0);
  std::memcpy(attributes, &type, sizeof(type));
  attributes->device = info->device;
  attributes->devicePointer = ToPointer(info->device_address);
  attributes->hostPointer = ToPointer(info->host_address);
  return hipSuccess;
}

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags,
                                       int priority) {
  return With(
      gpu->CreateStream(current_device, {flags == hipStreamDefault, priority}),
      [&](StreamRef made) {
        *stream = static_cast<hipStream_t>(made.handle);
        const std::scoped_lock lock(mutex);
        live_streams.insert(made.handle);
      });
}
hipError_t hipStreamDestroy(hipStream_t stream) {
  const std::scoped_lock lock(mutex);
  live_streams.erase(stream);
  return Report(gpu->DestroyStream(Stream(stream)));
}
hipError_t hipStreamSynchronize(hipStream_t stream) {
  return Report(gpu->SynchronizeStream(Stream(stream)));
}
int hipGetStreamDeviceId(hipStream_t stream) {
  if (!IsLive(Stream(stream))) return -1;
  return gpu->DeviceOfStream(stream).value_or(-1);
}
#ifdef WITH_ROCM_7
hipError_t hipStreamGetId(hipStream_t stream, unsigned long long* id) {
  return With(gpu->StreamId(Stream(stream)), [&](uint64_t got) { *id = got; });
}
#endif
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event,
                              unsigned /*flags*/) {
  if (major_release >= 6 && PrecedesCapture(LastRecord(event))) {
    return Fail(hipErrorStreamCaptureIsolation);
  }
  return Report(gpu->WaitForEvent(Stream(stream), Event(event)));
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned /*flags*/) {
  return With(gpu->CreateEvent(current_device), [&](EventHandle made) {
    *event = static_cast<hipEvent_t>(ToPointer(static_cast<Address>(made)));
  });
}
hipError_t hipEventDestroy(hipEvent_t event) {
  const std::scoped_lock lock(mutex);
  last_records.erase(event);
  return Report(gpu->DestroyEvent(current_device, Event(event)));
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  const Record record = {Stream(stream), std::this_thread::get_id(),
                         IsCapturing(Stream(stream))};
  const std::scoped_lock lock(mutex);
  last_records[event] = record;
  return Report(gpu->RecordEvent(Event(event), Stream(stream)));
}
hipError_t hipEventQuery(hipEvent_t event) {
  if (InvalidatesCapture(event)) return Fail(hipErrorCapturedEvent);
  const absl::StatusOr<bool> done =
      gpu->IsEventDone(current_device, Event(event));
  return done.ok() && !*done ? Fail(hipErrorNotReady) : Report(done.status());
}
hipError_t hipEventSynchronize(hipEvent_t event) {
  if (InvalidatesCapture(event)) return Fail(hipErrorCapturedEvent);
  return Report(gpu->SynchronizeEvent(current_device, Event(event)));
}

hipError_t hipStreamGetCaptureInfo(hipStream_t stream,
                                   hipStreamCaptureStatus* status,
                                   unsigned long long* id) {
  const absl::StatusOr<CaptureState> state = gpu->QueryCapture(Stream(stream));
  if (!state.ok()) return Report(state.status());
  if (state->kind == CaptureState::Kind::kBlocked) {
    return Fail(hipErrorStreamCaptureImplicit);
  }
  *status = hipStreamCaptureStatusNone;
  if (state->kind == CaptureState::Kind::kCapturing) {
    *status = state->id == 0 ? hipStreamCaptureStatusInvalidated
                             : hipStreamCaptureStatusActive;
  }
  *id = state->id;
  return hipSuccess;
}
hipError_t hipStreamIsCapturing(hipStream_t stream,
                                hipStreamCaptureStatus* status) {
  if (!IsLive(Stream(stream))) {
    if (major_release >= 7) std::abort();  // It would read freed memory.
    return Fail(hipErrorContextIsDestroyed);
  }
  unsigned long long id = 0;
  return hipStreamGetCaptureInfo(stream, status, &id);
}
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  *mode = static_cast<hipStreamCaptureMode>(
      gpu->ExchangeCaptureMode(static_cast<CaptureMode>(*mode)));
  return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes,
                          hipMemcpyKind kind, hipStream_t stream) {
  return Report(gpu->Copy(ToAddress(to), ToAddress(from), bytes,
                          static_cast<CopyKind>(kind), Stream(stream)));
}
hipError_t hipMemcpyPeerAsync(void* to, int to_device, const void* from,
                              int from_device, size_t bytes,
                              hipStream_t stream) {
  return Report(gpu->CopyPeer(ToAddress(to), to_device, ToAddress(from),
                              from_device, bytes, Stream(stream)));
}
hipError_t hipMemsetAsync(void* to, int value, size_t bytes,
                          hipStream_t stream) {
  return Report(gpu->Fill({ToAddress(to), bytes}, value, Stream(stream)));
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name,google-runtime-int)

}  // namespace blockyard::internal
