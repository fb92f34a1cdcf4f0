#ifndef BLOCKYARD_TRACE_REPLAY_H_
#define BLOCKYARD_TRACE_REPLAY_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "base/range.h"
#include "driver/kernels.h"
#include "driver/types.h"
#include "trace/device_work.h"
#include "trace/trace.h"

namespace blockyard::internal {

struct ReplayOptions {
  int device = 0;  // Of the allocator, whichever the trace was recorded on.
  // If set, the streams lag behind the host; see DeviceWork.
  Kernels* kernels = nullptr;
  bool check_words = false;  // Needs `kernels`.
};

struct ReplayResult {
  bool completed() const { return !out_of_memory_row.has_value(); }

  uint64_t peak_requested_bytes = 0;
  uint64_t peak_reserved_bytes = 0;
  // The index in Trace::rows of the request that failed, and what it was told.
  std::optional<size_t> out_of_memory_row;
  std::string out_of_memory_message;
  uint64_t wrong_words = 0;
};

// Makes a trace's calls on an allocator, on known streams, in as many stages as
// the caller likes. Resets the device's peaks. Running out of memory is a
// result, not an error.
class Replayer {
 public:
  // `trace` and `allocator` must outlive the replayer.
  Replayer(const Trace& trace, Allocator& allocator,
           ReplayOptions options = {});
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  // Frees the blocks and streams that remain.
  ~Replayer();

  // Runs the rows before `end` that have not run. False once out of memory.
  absl::StatusOr<bool> RunUntil(size_t end);
  // The live block in `slot`, or 0.
  Address address(uint32_t slot) const { return blocks_[slot].begin; }
  // Runs the remaining rows, frees the blocks left live and waits for the
  // device.
  absl::StatusOr<ReplayResult> Finish();

 private:
  absl::Status Start();
  absl::Status Run(Row row);

  const Trace& trace_;
  Allocator& allocator_;
  const ReplayOptions options_;
  std::vector<StreamRef> streams_;
  std::vector<Range> blocks_;  // By slot.
  std::optional<DeviceWork> work_;
  size_t next_row_ = 0;
  ReplayResult result_;
};

inline absl::StatusOr<ReplayResult> Replay(const Trace& trace,
                                           Allocator& allocator,
                                           ReplayOptions options = {}) {
  return Replayer(trace, allocator, options).Finish();
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_REPLAY_H_
