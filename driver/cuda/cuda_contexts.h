#ifndef BLOCKYARD_DRIVER_CUDA_CUDA_CONTEXTS_H_
#define BLOCKYARD_DRIVER_CUDA_CUDA_CONTEXTS_H_

#include <cuda.h>

#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/argument_checks.h"
#include "driver/cuda/cuda_api.h"
#include "driver/types.h"

namespace blockyard::internal {

// Calls libcuda in a device's primary context, the one that the CUDA runtime
// uses, and leaves the thread's current context as it was. Thread-safe.
//
// A context is retained on first use and, like the runtime's, never released:
// some thread may still have it current.
class CudaContexts {
 public:
  // Loads and initializes `library`. Unavailable without a usable GPU.
  static absl::StatusOr<CudaContexts> Load(const std::string& library);

  const CudaApi& api() const { return api_; }
  int device_count() const { return static_cast<int>(contexts_.size()); }

  absl::StatusOr<CUcontext> Primary(int device) {
    BLOCKYARD_RETURN_IF_ERROR(CheckDeviceExists(device, device_count()));
    CUcontext context = contexts_[device].load(std::memory_order_acquire);
    if (context != nullptr) return context;
    return Retain(device);
  }

  bool IsActive(int device) const;
  std::optional<int> CurrentDevice() const;

  // Knows only the primary contexts that have been retained.
  std::optional<int> DeviceOfPrimary(CUcontext context) const {
    for (int device = 0; device < device_count(); ++device) {
      if (contexts_[device].load(std::memory_order_relaxed) == context) {
        return device;
      }
    }
    return std::nullopt;
  }

  // The thread's current context, or null if DeviceOfPrimary knows it.
  CUcontext OtherContext() const {
    CUcontext context = nullptr;
    api_.ctx_get_current(&context);
    return DeviceOfPrimary(context).has_value() ? nullptr : context;
  }

  template <typename Function, typename... Args>
  absl::Status Call(int device, const Function& function, Args... args) {
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext context, Primary(device));
    return Call(context, function, args...);
  }

  template <typename Function, typename... Args>
  absl::Status Call(CUcontext context, const Function& function,
                    Args... args) const {
    return Check(CallIn(context, function, args...), function.name());
  }

  template <typename Function, typename... Args>
  absl::Status CallWithoutContext(const Function& function,
                                  Args... args) const {
    return Check(function(args...), function.name());
  }

  template <typename Function, typename... Args>
  CUresult CallIn(CUcontext context, const Function& function,
                  Args... args) const {
    CUcontext current = nullptr;
    api_.ctx_get_current(&current);
    if (current == context) return function(args...);

    CUresult result = api_.ctx_push_current(context);
    if (result != CUDA_SUCCESS) return result;
    result = function(args...);
    api_.ctx_pop_current(&current);
    return result;
  }

  absl::Status Check(CUresult result, const char* call) const {
    return result == CUDA_SUCCESS ? absl::OkStatus() : Failure(result, call);
  }

 private:
  explicit CudaContexts(SharedLibrary library) : api_{std::move(library)} {}

  absl::Status Initialize();
  absl::StatusOr<CUcontext> Retain(int device);
  absl::Status Failure(CUresult result, const char* call) const;

  CudaApi api_;
  std::vector<std::atomic<CUcontext>> contexts_;  // Null until retained.
};

inline CUstream ToCuda(StreamRef stream) {
  return static_cast<CUstream>(stream.handle);
}

inline CUevent ToCuda(EventHandle event) {
  return static_cast<CUevent>(ToPointer(static_cast<Address>(event)));
}

inline CUmemGenericAllocationHandle ToCuda(PageHandle page) {
  return static_cast<CUmemGenericAllocationHandle>(page);
}

static_assert(int{CU_STREAM_CAPTURE_MODE_GLOBAL} ==
                  static_cast<int>(CaptureMode::kGlobal) &&
              int{CU_STREAM_CAPTURE_MODE_THREAD_LOCAL} ==
                  static_cast<int>(CaptureMode::kThreadLocal) &&
              int{CU_STREAM_CAPTURE_MODE_RELAXED} ==
                  static_cast<int>(CaptureMode::kRelaxed));
inline CUstreamCaptureMode ToCuda(CaptureMode mode) {
  return static_cast<CUstreamCaptureMode>(mode);
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_CUDA_CUDA_CONTEXTS_H_
