#include "driver/cuda/cuda_contexts.h"

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace blockyard::internal {
namespace {

constexpr int kMinimumVersion = 11040;

std::string VersionText(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::StatusCode ToStatusCode(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_INVALID_HANDLE:
      return absl::StatusCode::kInvalidArgument;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
      return absl::StatusCode::kUnimplemented;
    case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
    case CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED:
      return absl::StatusCode::kAlreadyExists;
    case CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED:
      return absl::StatusCode::kNotFound;
    case CUDA_ERROR_PEER_ACCESS_NOT_ENABLED:
      return absl::StatusCode::kFailedPrecondition;
    default:
      return absl::StatusCode::kInternal;
  }
}

absl::Status NoGpu(const absl::Status& cause) {
  return absl::UnavailableError(
      absl::StrCat("no usable NVIDIA GPU: ", cause.message()));
}

}  // namespace

absl::StatusOr<CudaContexts> CudaContexts::Load(const std::string& library) {
  absl::StatusOr<SharedLibrary> opened = SharedLibrary::Open({library});
  if (!opened.ok()) return NoGpu(opened.status());
  CudaContexts contexts(*std::move(opened));
  if (const absl::Status status = contexts.Initialize(); !status.ok()) {
    return NoGpu(status);
  }
  return contexts;
}

absl::Status CudaContexts::Initialize() {
  // The version comes first, since it explains any missing symbols.
  int version = 0;
  if (api_.driver_get_version &&
      api_.driver_get_version(&version) == CUDA_SUCCESS &&
      version < kMinimumVersion) {
    return absl::UnavailableError(
        absl::StrCat("the driver supports CUDA ", VersionText(version),
                     ", and blockyard needs ", VersionText(kMinimumVersion),
                     " (driver 470) or later"));
  }
  BLOCKYARD_RETURN_IF_ERROR(api_.library.CheckComplete());
  BLOCKYARD_RETURN_IF_ERROR(CallWithoutContext(api_.init, 0U));

  int count = 0;
  BLOCKYARD_RETURN_IF_ERROR(CallWithoutContext(api_.device_get_count, &count));
  if (count == 0) return absl::UnavailableError("the driver sees no device");
  contexts_ = std::vector<std::atomic<CUcontext>>(count);
  return absl::OkStatus();
}

bool CudaContexts::IsActive(int device) const {
  unsigned flags = 0;
  int active = 0;
  return CheckDeviceExists(device, device_count()).ok() &&
         api_.primary_ctx_get_state(device, &flags, &active) == CUDA_SUCCESS &&
         active != 0;
}

// Without a context cuCtxGetDevice fails, which debuggers and compute-sanitizer
// report as the program's error.
std::optional<int> CudaContexts::CurrentDevice() const {
  CUcontext context = nullptr;
  api_.ctx_get_current(&context);
  if (context == nullptr) return std::nullopt;
  if (const std::optional<int> known = DeviceOfPrimary(context)) return known;
  CUdevice device = 0;
  if (api_.ctx_get_device(&device) != CUDA_SUCCESS) return std::nullopt;
  return device;
}

// Threads that race here get the same context.
absl::StatusOr<CUcontext> CudaContexts::Retain(int device) {
  CUcontext context = nullptr;
  BLOCKYARD_RETURN_IF_ERROR(
      CallWithoutContext(api_.primary_ctx_retain, &context, device));
  contexts_[device].store(context, std::memory_order_release);
  return context;
}

absl::Status CudaContexts::Failure(CUresult result, const char* call) const {
  std::string message = absl::StrCat(call, " failed with ");
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api_.get_error_name(result, &name) == CUDA_SUCCESS &&
      api_.get_error_string(result, &meaning) == CUDA_SUCCESS) {
    absl::StrAppend(&message, name, " (", meaning, ")");
  } else if (result == CUDA_ERROR_STUB_LIBRARY) {
    absl::StrAppend(&message, "the toolkit's stub loaded in place of a driver");
  } else {
    absl::StrAppend(&message, "error ", static_cast<int>(result));
  }
  return {ToStatusCode(result), message};
}

}  // namespace blockyard::internal
