#ifndef BLOCKYARD_DRIVER_CUDA_CUDA_GREEN_CONTEXTS_H_
#define BLOCKYARD_DRIVER_CUDA_CUDA_GREEN_CONTEXTS_H_

#include <cuda.h>

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "driver/cuda/cuda_contexts.h"

namespace blockyard::internal {

// Serves green contexts, and refuses every other context that is not primary.
//
// The primary context's events work on a green context's streams, and its
// device-wide waits cover them. Only the null stream needs care, as each green
// context has its own. It is ordered with the legacy stream at once, while the
// context is current: a handle kept for later might be destroyed by then.
//
// Thread-safe.
class CudaGreenContexts {
 public:
  explicit CudaGreenContexts(CudaContexts& cuda) : cuda_(cuda) {}

  // The device of `context`. FailedPrecondition unless it is primary or green.
  absl::StatusOr<int> DeviceOf(CUcontext context);

  // These do nothing unless the thread is in a green context, of `device` if
  // one is named. The first two are Driver's ForkNullStream and JoinNullStream.
  absl::Status Fork(int device) {
    return cuda_.OtherContext() == nullptr ? absl::OkStatus()
                                           : Order(device, /*fork=*/true);
  }
  absl::Status Join() {
    return cuda_.OtherContext() == nullptr
               ? absl::OkStatus()
               : Order(std::nullopt, /*fork=*/false);
  }
  // Waits for the green context's default stream with that handle.
  absl::Status Synchronize(int device, CUstream stream);

 private:
  // The thread's context, or null if it is primary or not that of `device`.
  absl::StatusOr<CUcontext> CurrentGreen(int device);
  absl::Status Order(std::optional<int> device, bool fork);
  absl::Status CheckLegacyStreamIsUsable(CUcontext primary) const;

  CudaContexts& cuda_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_CUDA_CUDA_GREEN_CONTEXTS_H_
