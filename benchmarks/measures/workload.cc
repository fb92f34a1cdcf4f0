#include "benchmarks/measures/workload.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "trace/trace.h"

namespace blockyard::benchmarks {

using internal::Action;
using internal::Row;
using internal::Trace;

namespace {

Trace WithoutRows(const Trace& trace) {
  return {.slot_count = trace.slot_count,
          .stream_count = trace.stream_count,
          .peak_requested_bytes = trace.peak_requested_bytes};
}

}  // namespace

Workload MakeWorkload(std::string name, Trace trace) {
  Workload workload{
      .name = std::move(name), .calls = WithoutRows(trace), .step_starts = {0}};
  std::vector<Row>& calls = workload.calls.rows;
  for (const Row row : trace.rows) {
    if (row.bytes > 0) calls.push_back(row);
    if (row.action == Action::kStep &&
        workload.step_starts.back() < calls.size()) {
      workload.step_starts.push_back(calls.size());
    }
  }
  workload.whole = std::move(trace);
  return workload;
}

Trace ScaleSizes(Trace trace, double factor) {
  const auto scale = [&](uint64_t bytes) {
    return static_cast<uint64_t>(
        std::ceil(static_cast<double>(bytes) * factor));
  };
  for (Row& row : trace.rows) row.bytes = scale(row.bytes);
  trace.peak_requested_bytes = scale(trace.peak_requested_bytes);
  return trace;
}

Trace SampleAtPeak(const Trace& trace) {
  std::vector<size_t> allocated_at(trace.slot_count);  // SIZE_MAX once freed.
  size_t end = 0;
  for (uint64_t live = 0; live < trace.peak_requested_bytes; ++end) {
    const Row row = trace.rows[end];
    if (row.action == Action::kAlloc) {
      live += row.bytes;
      allocated_at[row.slot] = end;
    } else if (row.action == Action::kFree) {
      live -= row.bytes;
      allocated_at[row.slot] = SIZE_MAX;
    }
  }
  Trace sample = WithoutRows(trace);
  for (size_t i = 0; i < end; ++i) {
    const Row row = trace.rows[i];
    if (allocated_at[row.slot] == i) sample.rows.push_back(row);
  }
  return sample;
}

}  // namespace blockyard::benchmarks
