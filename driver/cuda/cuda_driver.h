#ifndef BLOCKYARD_DRIVER_CUDA_CUDA_DRIVER_H_
#define BLOCKYARD_DRIVER_CUDA_CUDA_DRIVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "driver/driver.h"

namespace blockyard::internal {

struct CudaDriverOptions {
  std::string library = "libcuda.so.1";
  std::string nvml_library = "libnvidia-ml.so.1";

  // Turn these off to act as a driver or device that lacks them.
  bool virtual_memory = true;
  bool stream_ids = true;
  bool graph_lifetimes = true;
  bool device_events = true;
};

// The driver for NVIDIA GPUs. Unavailable, with the reason, if there is no GPU
// or its driver predates CUDA 11.4. Activates no device.
absl::StatusOr<std::unique_ptr<Driver>> CreateCudaDriver(
    const CudaDriverOptions& options = {});

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_CUDA_CUDA_DRIVER_H_
