#ifndef BLOCKYARD_STREAM_CAPTURE_WATCH_H_
#define BLOCKYARD_STREAM_CAPTURE_WATCH_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/known_streams.h"

namespace blockyard::internal {

inline absl::Status CaptureUnderWayError() {
  return absl::FailedPreconditionError("a graph capture is under way");
}

// Knows whether a graph capture is under way, which a device-wide wait or a
// cudaFree would ruin. Thread-safe.
//
// A foreign stream cannot be asked later whether its capture has ended. So a
// witness, a stream of our own, joins that capture, and is asked instead.
class CaptureWatch {
 public:
  CaptureWatch(Driver& driver, const KnownStreams& known);
  CaptureWatch(const CaptureWatch&) = delete;
  CaptureWatch& operator=(const CaptureWatch&) = delete;
  ~CaptureWatch();

  // Waits for calls of RunOutsideCaptures, so hold no heap's lock.
  void AnnounceBegin(int device);
  // Gives false if no capture had been announced on `device`.
  bool AnnounceEnd(int device);
  bool IsAnnounced(int device) const { return announced_[device].load() > 0; }

  // Follows capture `id`, in which `stream` is taking part, to its end.
  absl::Status Follow(StreamRef stream, uint64_t id);
  // Whether a capture that it follows is still under way.
  bool IsFollowing(uint64_t id);

  // Whether a capture is under way on `device`, or with none given on any.
  absl::StatusOr<bool> IsUnderWay(std::optional<int> device);
  // Runs `action` unless a capture is under way, and keeps announced ones from
  // starting meanwhile. Returns whether it ran, or its error.
  absl::StatusOr<bool> RunOutsideCaptures(
      std::optional<int> device, absl::FunctionRef<absl::Status()> action);

 private:
  struct Witness {
    StreamRef stream;
    std::optional<EventHandle> event;
  };

  // The caller holds `announcement_gate_`.
  absl::StatusOr<bool> FindCapture(std::optional<int> device);
  absl::Status Join(Witness& witness, StreamRef stream);

  Driver& driver_;
  const KnownStreams& known_;
  std::vector<std::atomic<int>> announced_;  // By device.
  std::shared_mutex announcement_gate_;

  Mutex mutex_;
  std::vector<Witness> witnesses_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STREAM_CAPTURE_WATCH_H_
