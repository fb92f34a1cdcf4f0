#ifndef BLOCKYARD_TRACE_SUMMARY_H_
#define BLOCKYARD_TRACE_SUMMARY_H_

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/mutex.h"
#include "trace/call_queue.h"
#include "trace/pytorch_model/model.h"
#include "trace/pytorch_model/shadow.h"

namespace blockyard::internal {

// Says at the end of a run what blockyard did for it. A thread of its own makes
// the job's calls on models of PyTorch's two allocators, under the job's limit
// or else the size of the device.
//
// Thread-safe. Must not be used or destroyed in a forked child.
class Summary {
 public:
  // `allocator` must be unused so far, and outlive the result.
  static absl::StatusOr<std::unique_ptr<Summary>> Start(Allocator& allocator);

  Summary(const Summary&) = delete;
  Summary& operator=(const Summary&) = delete;
  ~Summary();

  // Stops following the job. Gives a few lines for each device that it used.
  absl::StatusOr<std::string> Finish();

 private:
  struct Call {
    enum class Kind : uint8_t { kAllocate, kFree, kEmptyCache, kFail, kLimit };

    Kind kind = Kind::kAllocate;
    int device = 0;
    uint64_t id = 0;
    uint64_t bytes = 0;
    uint64_t stream = 0;  // Also tells private pools apart.
  };
  struct Device {
    std::array<pytorch_model::Shadow, 2> shadows = {
        pytorch_model::Shadow(pytorch_model::Mode::kDefault),
        pytorch_model::Shadow(pytorch_model::Mode::kExpandable)};
    uint64_t failures = 0;
  };

  Summary(Allocator& allocator, std::vector<size_t> device_bytes);

  static void Notify(void* context, const Event& event);
  void QueueLimit(int device);
  void Follow(std::span<const Call> calls);

  Allocator& allocator_;
  const std::vector<size_t> device_bytes_;
  const std::chrono::steady_clock::time_point start_;
  Mutex mutex_;
  std::deque<Device> devices_ ABSL_GUARDED_BY(mutex_);
  CallQueue<Call> queue_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_SUMMARY_H_
