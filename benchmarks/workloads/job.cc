#include "benchmarks/workloads/job.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

using internal::Action;
using internal::kMiB;
using internal::Row;

Job::Block Job::Allocate(double mib, int stream) {
  if (vacant_.empty()) {
    vacant_.push_back(trace_.slot_count++);
    allocations_.emplace_back();
  }
  const Row row = {.bytes = static_cast<uint64_t>(std::max(mib * kMiB, 1.0)),
                   .stream = static_cast<uint64_t>(stream),
                   .slot = vacant_.back(),
                   .action = Action::kAlloc};
  vacant_.pop_back();
  allocations_[row.slot] = row;
  trace_.rows.push_back(row);
  trace_.stream_count = std::max<uint32_t>(trace_.stream_count, stream + 1);
  live_bytes_ += row.bytes;
  trace_.peak_requested_bytes =
      std::max(trace_.peak_requested_bytes, live_bytes_);
  return row.slot;
}

void Job::Free(Block block) {
  Row& row = trace_.rows.emplace_back(allocations_[block]);
  row.action = Action::kFree;
  live_bytes_ -= row.bytes;
  vacant_.push_back(block);
}

void Job::Record(Block block, int stream) {
  Row& row = trace_.rows.emplace_back(allocations_[block]);
  row.action = Action::kRecord;
  row.stream = stream;
  trace_.stream_count = std::max<uint32_t>(trace_.stream_count, stream + 1);
}

void Job::Step() { trace_.rows.push_back({.action = Action::kStep}); }

void Job::EmptyCache() {
  trace_.rows.push_back({.action = Action::kEmptyCache});
}

void Job::Replace(Block& block, double mib) {
  const auto stream = static_cast<int>(allocations_[block].stream);
  Free(std::exchange(block, Allocate(mib, stream)));
}

void Job::FreeAny(Blocks& blocks) {
  std::swap(blocks[random_.Below(blocks.size())], blocks.back());
  Free(blocks.back());
  blocks.pop_back();
}

void Job::FreeAll(Blocks& blocks) {
  for (const Block block : blocks) Free(block);
  blocks.clear();
}

double Job::live_mib() const { return static_cast<double>(live_bytes_) / kMiB; }

}  // namespace blockyard::benchmarks
