#include "trace/replay.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "trace/trace.h"

namespace blockyard::internal {

Replayer::Replayer(const Trace& trace, Allocator& allocator,
                   ReplayOptions options)
    : trace_(trace),
      allocator_(allocator),
      options_(options),
      blocks_(trace.slot_count) {}

Replayer::~Replayer() {
  for (const Range block : blocks_) allocator_.Free(block.begin).IgnoreError();
  for (const StreamRef stream : streams_) {
    if (stream.is_default()) continue;
    allocator_.DestroyStream(stream.handle).IgnoreError();
  }
}

absl::Status Replayer::Start() {
  if (options_.check_words && options_.kernels == nullptr) {
    return absl::InvalidArgumentError("checking words needs kernels");
  }
  BLOCKYARD_RETURN_IF_ERROR(allocator_.CheckDevice(options_.device));
  BLOCKYARD_RETURN_IF_ERROR(allocator_.ResetPeaks(options_.device));
  if (streams_.empty()) streams_.push_back({.device = options_.device});
  while (streams_.size() < trace_.stream_count) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        const StreamRef stream,
        allocator_.CreateStream(options_.device, {}, /*announced=*/true));
    streams_.push_back(stream);
  }
  if (options_.kernels != nullptr) {
    work_.emplace(allocator_.driver(), *options_.kernels, streams_,
                  trace_.slot_count, options_.check_words);
  }
  return absl::OkStatus();
}

absl::Status Replayer::Run(Row row) {
  Range& block = blocks_[row.slot];
  if (row.action == Action::kAlloc) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        block.begin, allocator_.Allocate(row.bytes, streams_[row.stream]));
    block.bytes = row.bytes;
  }
  if (work_.has_value()) {
    BLOCKYARD_RETURN_IF_ERROR(work_->Queue(row, block.begin));
  }
  switch (row.action) {
    case Action::kFree:
      return allocator_.Free(std::exchange(block.begin, 0));
    case Action::kRecord:
      return allocator_.RecordStream(block.begin, streams_[row.stream].handle);
    case Action::kEmptyCache:
      return allocator_.EmptyCache(options_.device);
    default:
      return absl::OkStatus();
  }
}

absl::StatusOr<bool> Replayer::RunUntil(size_t end) {
  if (next_row_ == 0) BLOCKYARD_RETURN_IF_ERROR(Start());
  end = std::min(end, trace_.rows.size());
  for (; next_row_ < end && result_.completed(); ++next_row_) {
    absl::Status status = Run(trace_.rows[next_row_]);
    if (status.ok()) continue;
    if (!absl::IsResourceExhausted(status)) return status;
    result_.out_of_memory_row = next_row_;
    result_.out_of_memory_message = std::string(status.message());
  }
  return result_.completed();
}

absl::StatusOr<ReplayResult> Replayer::Finish() {
  BLOCKYARD_RETURN_IF_ERROR(RunUntil(trace_.rows.size()).status());
  for (uint32_t slot = 0; slot < blocks_.size(); ++slot) {
    if (blocks_[slot].begin == 0) continue;
    BLOCKYARD_RETURN_IF_ERROR(Run(
        {.bytes = blocks_[slot].bytes, .slot = slot, .action = Action::kFree}));
  }
  BLOCKYARD_RETURN_IF_ERROR(
      allocator_.driver().SynchronizeDevice(options_.device));
  if (options_.check_words) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        result_.wrong_words, options_.kernels->TakeWrongWords(options_.device));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const Counters stats,
                             allocator_.Stats(options_.device));
  result_.peak_requested_bytes = stats.requested_bytes.peak();
  result_.peak_reserved_bytes = stats.reserved_bytes.peak();
  return result_;
}

}  // namespace blockyard::internal
