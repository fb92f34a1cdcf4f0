#ifndef BLOCKYARD_DRIVER_HIP_HIP_API_H_
#define BLOCKYARD_DRIVER_HIP_HIP_API_H_

#include <hip/hip_runtime_api.h>

#include <cstddef>

#include "driver/shared_library.h"

namespace blockyard::internal {

// The calls of libamdhip64 that the driver makes. Their signatures have been
// the same since ROCm 5.2. The header overloads or deprecates those whose types
// are spelled out.
struct HipApi {
  template <typename Pointer>
  using Fn = LibraryFunction<Pointer>;
  // ROCm 7.1 added this, and the build may have older headers.
  using StreamGetId = hipError_t (*)(
      hipStream_t, unsigned long long*);  // NOLINT(google-runtime-int)

  SharedLibrary library;

  // clang-format off
  Fn<decltype(&hipRuntimeGetVersion)> runtime_get_version{library, "hipRuntimeGetVersion"};
  Fn<decltype(&hipGetErrorName)> get_error_name{library, "hipGetErrorName"};
  Fn<decltype(&hipGetLastError)> get_last_error{library, "hipGetLastError"};
  Fn<hipError_t (*)()> profiler_start{library, "hipProfilerStart"};
  Fn<hipError_t (*)()> profiler_stop{library, "hipProfilerStop"};

  Fn<decltype(&hipGetDeviceCount)> get_device_count{library, "hipGetDeviceCount"};
  Fn<decltype(&hipGetDevice)> get_device{library, "hipGetDevice"};
  Fn<decltype(&hipSetDevice)> set_device{library, "hipSetDevice"};
  Fn<decltype(&hipDeviceGetName)> device_get_name{library, "hipDeviceGetName"};
  Fn<decltype(&hipDeviceTotalMem)> device_total_mem{library, "hipDeviceTotalMem"};
  Fn<decltype(&hipDeviceSynchronize)> device_synchronize{library, "hipDeviceSynchronize"};
  Fn<decltype(&hipDeviceCanAccessPeer)> can_access_peer{library, "hipDeviceCanAccessPeer"};
  Fn<decltype(&hipDeviceEnablePeerAccess)> enable_peer_access{library, "hipDeviceEnablePeerAccess"};
  Fn<decltype(&hipDeviceDisablePeerAccess)> disable_peer_access{library, "hipDeviceDisablePeerAccess"};

  Fn<decltype(&hipMemGetInfo)> mem_get_info{library, "hipMemGetInfo"};
  Fn<hipError_t (*)(void**, size_t)> malloc{library, "hipMalloc"};
  Fn<decltype(&hipFree)> free{library, "hipFree"};
  Fn<hipError_t (*)(void**, size_t, unsigned)> host_malloc{library, "hipHostMalloc"};
  Fn<decltype(&hipHostFree)> host_free{library, "hipHostFree"};
  Fn<decltype(&hipHostRegister)> host_register{library, "hipHostRegister"};
  Fn<decltype(&hipHostUnregister)> host_unregister{library, "hipHostUnregister"};
  Fn<decltype(&hipPointerGetAttributes)> pointer_get_attributes{library, "hipPointerGetAttributes"};

  Fn<decltype(&hipStreamCreateWithPriority)> stream_create{library, "hipStreamCreateWithPriority"};
  Fn<decltype(&hipStreamDestroy)> stream_destroy{library, "hipStreamDestroy"};
  Fn<decltype(&hipStreamSynchronize)> stream_synchronize{library, "hipStreamSynchronize"};
  Fn<decltype(&hipGetStreamDeviceId)> stream_device{library, "hipGetStreamDeviceId"};
  Fn<decltype(&hipStreamWaitEvent)> stream_wait_event{library, "hipStreamWaitEvent"};
  Fn<StreamGetId> stream_get_id = Fn<StreamGetId>::Optional(library, "hipStreamGetId");

  Fn<decltype(&hipEventCreateWithFlags)> event_create{library, "hipEventCreateWithFlags"};
  Fn<decltype(&hipEventDestroy)> event_destroy{library, "hipEventDestroy"};
  Fn<decltype(&hipEventRecord)> event_record{library, "hipEventRecord"};
  Fn<decltype(&hipEventQuery)> event_query{library, "hipEventQuery"};
  Fn<decltype(&hipEventSynchronize)> event_synchronize{library, "hipEventSynchronize"};

  Fn<decltype(&hipStreamIsCapturing)> stream_is_capturing{library, "hipStreamIsCapturing"};
  Fn<decltype(&hipStreamGetCaptureInfo)> stream_get_capture_info{library, "hipStreamGetCaptureInfo"};
  Fn<decltype(&hipThreadExchangeStreamCaptureMode)> exchange_capture_mode{library, "hipThreadExchangeStreamCaptureMode"};

  Fn<decltype(&hipMemcpyAsync)> copy{library, "hipMemcpyAsync"};
  Fn<decltype(&hipMemcpyPeerAsync)> copy_peer{library, "hipMemcpyPeerAsync"};
  Fn<decltype(&hipMemsetAsync)> fill{library, "hipMemsetAsync"};
  // clang-format on
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_HIP_HIP_API_H_
