#ifndef BLOCKYARD_DRIVER_HIP_HIP_DRIVER_H_
#define BLOCKYARD_DRIVER_HIP_HIP_DRIVER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/driver.h"

namespace blockyard::internal {

struct HipDriverOptions {
  // The first that loads is used.
  std::vector<std::string> libraries = {"libamdhip64.so", "libamdhip64.so.7",
                                        "libamdhip64.so.6", "libamdhip64.so.5",
                                        "/opt/rocm/lib/libamdhip64.so"};
};

// The driver for AMD GPUs: segments, without virtual memory, device events or
// graph lifetimes. Unavailable, with the reason, if there is no GPU or the
// build had no HIP headers.
absl::StatusOr<std::unique_ptr<Driver>> CreateHipDriver(
    const HipDriverOptions& options = {});

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_HIP_HIP_DRIVER_H_
