#include "driver/cuda/cuda_green_contexts.h"

#include <cuda.h>

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "driver/cuda/cuda_api.h"
#include "driver/cuda/cuda_contexts.h"

namespace blockyard::internal {

absl::StatusOr<int> CudaGreenContexts::DeviceOf(CUcontext context) {
  if (const std::optional<int> device = cuda_.DeviceOfPrimary(context)) {
    return *device;
  }
  const CudaApi& api = cuda_.api();
  CUdevice device = 0;
  BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(context, api.ctx_get_device, &device));
  // A green context keeps its primary one active, so this starts none.
  if (cuda_.IsActive(device)) {
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext primary, cuda_.Primary(device));
    if (context == primary) return device;
  }

  void* green = nullptr;
  if (api.stream_get_green_ctx) {
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(context, api.stream_get_green_ctx, nullptr, &green));
  }
  if (green == nullptr) {
    return absl::FailedPreconditionError(
        "the stream belongs to a context made with cuCtxCreate, whose work "
        "blockyard cannot wait for; use the device's primary context "
        "(cuDevicePrimaryCtxRetain) or a green context");
  }
  // The release that added this call is the first to promise that a wait for
  // the primary context covers the green ones.
  if (!api.ctx_record_event) {
    return absl::FailedPreconditionError(
        "the stream belongs to a green context, for which blockyard needs "
        "CUDA 12.5 (driver 555) or later");
  }
  return device;
}

absl::Status CudaGreenContexts::Synchronize(int device, CUstream stream) {
  BLOCKYARD_ASSIGN_OR_RETURN(CUcontext green, CurrentGreen(device));
  if (green == nullptr) return absl::OkStatus();
  return cuda_.Call(green, cuda_.api().stream_synchronize, stream);
}

absl::StatusOr<CUcontext> CudaGreenContexts::CurrentGreen(int device) {
  CUcontext context = cuda_.OtherContext();
  if (context == nullptr || cuda_.CurrentDevice() != device) return nullptr;
  BLOCKYARD_RETURN_IF_ERROR(DeviceOf(context).status());
  // It may have been a primary context that had not been met before.
  return cuda_.OtherContext();
}

absl::Status CudaGreenContexts::Order(std::optional<int> device, bool fork) {
  if (!device.has_value()) device = cuda_.CurrentDevice();
  if (!device.has_value()) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(CUcontext green, CurrentGreen(*device));
  if (green == nullptr) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(CUcontext primary, cuda_.Primary(*device));
  BLOCKYARD_RETURN_IF_ERROR(CheckLegacyStreamIsUsable(primary));

  const CudaApi& api = cuda_.api();
  CUcontext leader = fork ? primary : green;
  CUcontext waiter = fork ? green : primary;
  CUevent event = nullptr;
  BLOCKYARD_RETURN_IF_ERROR(
      cuda_.Call(leader, api.event_create, &event, CU_EVENT_DISABLE_TIMING));
  absl::Status status = cuda_.Call(leader, api.event_record, event, nullptr);
  if (status.ok()) {
    status = cuda_.Call(waiter, api.stream_wait_event, nullptr, event, 0U);
  }
  status.Update(cuda_.Call(leader, api.event_destroy, event));
  return status;
}

// A green context's streams are never blocking, so only the primary's can be.
absl::Status CudaGreenContexts::CheckLegacyStreamIsUsable(
    CUcontext primary) const {
  const auto& is_capturing = cuda_.api().stream_is_capturing;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = cuda_.CallIn(primary, is_capturing, nullptr, &status);
  if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    return cuda_.Check(result, is_capturing.name());
  }
  return absl::FailedPreconditionError(
      "a green context's default stream cannot be used while a blocking "
      "stream captures a graph");
}

}  // namespace blockyard::internal
