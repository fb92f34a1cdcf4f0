#ifndef BLOCKYARD_DRIVER_HIP_HIP_DEVICES_H_
#define BLOCKYARD_DRIVER_HIP_HIP_DEVICES_H_

#include <hip/hip_runtime_api.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "driver/argument_checks.h"
#include "driver/hip/hip_api.h"

namespace blockyard::internal {

// Calls the HIP runtime on a device, and leaves the thread's current device as
// it was and no error for hipGetLastError to find. Thread-safe.
class HipDevices {
 public:
  // Unavailable without a usable GPU.
  static absl::StatusOr<HipDevices> Load(
      const std::vector<std::string>& libraries);

  const HipApi& api() const { return api_; }
  int count() const { return count_; }
  // That of the loaded runtime, which need not match the headers.
  int major_version() const { return major_version_; }

  template <typename Function, typename... Args>
  absl::Status Call(int device, const Function& function, Args... args) const {
    BLOCKYARD_RETURN_IF_ERROR(CheckDeviceExists(device, count_));
    return Check(CallOn(device, function, args...), function.name());
  }

  template <typename Function, typename... Args>
  absl::Status CallAnywhere(const Function& function, Args... args) const {
    return Check(ClearingError(function(args...)), function.name());
  }

  // Requires that `device` exists.
  template <typename Function, typename... Args>
  hipError_t CallOn(int device, const Function& function, Args... args) const {
    int current = device;
    hipError_t result = api_.get_device(&current);
    if (result == hipSuccess && current != device) {
      result = api_.set_device(device);
    }
    if (result != hipSuccess) return ClearingError(result);
    result = function(args...);
    if (current != device) static_cast<void>(api_.set_device(current));
    return ClearingError(result);
  }

  absl::Status Check(hipError_t result, const char* call) const;

 private:
  explicit HipDevices(SharedLibrary library) : api_{std::move(library)} {}

  absl::Status Initialize();

  hipError_t ClearingError(hipError_t result) const {
    if (result != hipSuccess) static_cast<void>(api_.get_last_error());
    return result;
  }

  HipApi api_;
  int count_ = 0;
  int major_version_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_HIP_HIP_DEVICES_H_
