#ifndef BLOCKYARD_ALLOCATOR_MEMORY_COPY_AND_WAIT_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_COPY_AND_WAIT_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// Runs `queue`, which queues copies on the stream that it is given, and waits
// for them. That would ruin a graph capture, so it fails during one.
inline absl::Status CopyAndWait(
    CountedDriver driver, CaptureWatch& captures, int device,
    absl::FunctionRef<absl::Status(StreamRef)> queue) {
  BLOCKYARD_ASSIGN_OR_RETURN(
      const bool ran, captures.RunOutsideCaptures(device, [&] {
        const StreamRef legacy = {.device = device};
        absl::Status status = queue(legacy);
        const absl::Status waited = driver->SynchronizeStream(legacy);
        // The caller gives memory back after a failure, so no copy may be left.
        if (!waited.ok()) driver->SynchronizeDevice(device).IgnoreError();
        status.Update(waited);
        return status;
      }));
  return ran ? absl::OkStatus() : CaptureUnderWayError();
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_COPY_AND_WAIT_H_
