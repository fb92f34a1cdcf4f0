#ifndef BLOCKYARD_TRACE_DEVICE_WORK_H_
#define BLOCKYARD_TRACE_DEVICE_WORK_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/types.h"
#include "trace/step_fence.h"
#include "trace/trace.h"

namespace blockyard::internal {

// Stands in for the kernels of a traced program. It stalls the streams, so that
// they run up to two steps behind the host. With `check_words`, it also stamps
// each block and verifies it on every stream that uses it. That program has no
// race of its own, so any wrong word is the allocator's fault.
class DeviceWork {
 public:
  DeviceWork(Driver& driver, Kernels& kernels, std::vector<StreamRef> streams,
             uint32_t slot_count, bool check_words);
  DeviceWork(const DeviceWork&) = delete;
  DeviceWork& operator=(const DeviceWork&) = delete;
  ~DeviceWork();

  // Call after the allocator for a kAlloc row, and before it for the others.
  absl::Status Queue(Row row, Address address);

 private:
  struct Block {
    uint32_t word = 0;
    // Its own stream, then the recorded ones.
    absl::InlinedVector<uint16_t, 4> streams;
  };

  absl::Status Stall(uint32_t stream);
  absl::Status Share(Block& block, uint16_t stream);
  absl::Status Verify(const Block& block, Range range);

  Driver& driver_;
  Kernels& kernels_;
  const std::vector<StreamRef> streams_;
  StepFence fence_;
  std::vector<uint32_t> rows_in_step_;  // By stream.
  std::vector<Block> blocks_;           // By slot; empty unless checking.
  std::optional<EventHandle> stamped_;
  uint32_t last_word_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_DEVICE_WORK_H_
