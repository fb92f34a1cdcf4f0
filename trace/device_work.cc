#include "trace/device_work.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/types.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

// Longer than the host takes to queue that many rows' kernels.
constexpr uint32_t kRowsPerStall = 256;
constexpr absl::Duration kStall = absl::Milliseconds(2);
// Gives a block's next user time to overtake a recorded stream, if it can.
constexpr absl::Duration kReaderStall = absl::Microseconds(500);

}  // namespace

DeviceWork::DeviceWork(Driver& driver, Kernels& kernels,
                       std::vector<StreamRef> streams, uint32_t slot_count,
                       bool check_words)
    : driver_(driver),
      kernels_(kernels),
      streams_(std::move(streams)),
      fence_(driver, streams_),
      rows_in_step_(streams_.size()),
      blocks_(check_words ? slot_count : 0) {}

DeviceWork::~DeviceWork() {
  if (stamped_.has_value()) {
    driver_.DestroyEvent(streams_[0].device, *stamped_).IgnoreError();
  }
}

absl::Status DeviceWork::Queue(Row row, Address address) {
  if (row.action == Action::kEmptyCache) return absl::OkStatus();
  if (row.action == Action::kStep) {
    absl::c_fill(rows_in_step_, 0);
    return fence_.EndStep();
  }
  BLOCKYARD_RETURN_IF_ERROR(Stall(row.stream));
  if (blocks_.empty() || row.bytes < sizeof(uint32_t)) return absl::OkStatus();
  Block& block = blocks_[row.slot];
  const Range range{address, row.bytes};
  const auto stream = static_cast<uint16_t>(row.stream);
  if (row.action == Action::kRecord) return Share(block, stream);
  if (row.action == Action::kFree) return Verify(block, range);
  block = {.word = ++last_word_, .streams = {stream}};
  return kernels_.Stamp(streams_[stream], range, block.word);
}

absl::Status DeviceWork::Stall(uint32_t stream) {
  if (rows_in_step_[stream]++ % kRowsPerStall != 0) return absl::OkStatus();
  return kernels_.Delay(streams_[stream], kStall);
}

absl::Status DeviceWork::Share(Block& block, uint16_t stream) {
  if (absl::c_linear_search(block.streams, stream)) return absl::OkStatus();
  block.streams.push_back(stream);
  if (!stamped_.has_value()) {
    BLOCKYARD_ASSIGN_OR_RETURN(stamped_,
                               driver_.CreateEvent(streams_[0].device));
  }
  BLOCKYARD_RETURN_IF_ERROR(
      driver_.RecordEvent(*stamped_, streams_[block.streams[0]]));
  return driver_.WaitForEvent(streams_[stream], *stamped_);
}

absl::Status DeviceWork::Verify(const Block& block, Range range) {
  for (size_t i = 0; i < block.streams.size(); ++i) {
    const StreamRef stream = streams_[block.streams[i]];
    if (i > 0) BLOCKYARD_RETURN_IF_ERROR(kernels_.Delay(stream, kReaderStall));
    BLOCKYARD_RETURN_IF_ERROR(kernels_.Verify(stream, range, block.word));
  }
  return absl::OkStatus();
}

}  // namespace blockyard::internal
