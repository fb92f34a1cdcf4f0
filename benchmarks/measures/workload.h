#ifndef BLOCKYARD_BENCHMARKS_MEASURES_WORKLOAD_H_
#define BLOCKYARD_BENCHMARKS_MEASURES_WORKLOAD_H_

#include <cstddef>
#include <string>
#include <vector>

#include "trace/trace.h"

namespace blockyard::benchmarks {

// A trace, made ready for timing.
struct Workload {
  std::string name;
  // Only the allocations, frees and records of blocks that have a size.
  internal::Trace calls;
  // The index in `calls` at which each step starts; the first is 0.
  std::vector<size_t> step_starts;
  // The trace as it was read.
  internal::Trace whole;
};

Workload MakeWorkload(std::string name, internal::Trace trace);

// The same calls with every size multiplied by `factor`.
internal::Trace ScaleSizes(internal::Trace trace, double factor);

// Just the allocations of the blocks that are live at the peak.
internal::Trace SampleAtPeak(const internal::Trace& trace);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_MEASURES_WORKLOAD_H_
