#ifndef BLOCKYARD_DRIVER_KERNELS_H_
#define BLOCKYARD_DRIVER_KERNELS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

enum class GraphHandle : uintptr_t {};

// The work that an application would queue, for tests and benchmarks to run on
// any driver. The library itself never uses it. Thread-safe; all of it is
// ready at construction, so no call here synchronizes unless it says so.
class Kernels {
 public:
  Kernels() = default;
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  virtual ~Kernels() = default;

  // Queues a write of `word` to every whole 32-bit word of `range`.
  virtual absl::Status Stamp(StreamRef stream, Range range, uint32_t word) = 0;
  // Queues a count of the words of `range` that differ from `word`.
  virtual absl::Status Verify(StreamRef stream, Range range, uint32_t word) = 0;
  // Waits for `device`, then returns and clears what Verify has counted.
  virtual absl::StatusOr<uint64_t> TakeWrongWords(int device) = 0;

  // Keeps `stream` busy. On the simulated driver no real time passes: the delay
  // ends when the host waits for work behind it.
  virtual absl::Status Delay(StreamRef stream, absl::Duration duration) = 0;
  // Work queued on `stream` after Hold starts only after Resume, which does not
  // wait for that work.
  virtual absl::Status Hold(StreamRef stream) = 0;
  virtual absl::Status Resume(StreamRef stream) = 0;

  virtual absl::Status BeginCapture(StreamRef stream, CaptureMode mode) = 0;
  // Fails if the capture was invalidated.
  virtual absl::StatusOr<GraphHandle> EndCapture(StreamRef stream) = 0;
  virtual absl::Status Launch(GraphHandle graph, StreamRef stream) = 0;
  virtual absl::Status DestroyGraph(GraphHandle graph) = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_KERNELS_H_
