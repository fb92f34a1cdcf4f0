#ifndef BLOCKYARD_BENCHMARKS_MEASURES_REPLAY_H_
#define BLOCKYARD_BENCHMARKS_MEASURES_REPLAY_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/measures/workload.h"
#include "benchmarks/results.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

struct ReplaySettings {
  int cold_passes = 1;
  int warm_passes = 5;
  std::vector<double> limits;  // As multiples of the peak request.
  bool latency = false;
};

// Memory, completion under each limit, and time, with the device idle.
absl::StatusOr<Metrics> MeasureReplay(const Entrant& entrant,
                                      const Workload& workload,
                                      const ReplaySettings& settings);

// The slowest call of a first pass, in nanoseconds: the median over `passes`.
absl::StatusOr<double> TimeSlowestCall(const Entrant& entrant,
                                       const internal::Trace& trace,
                                       int passes);

// Adds "completes_under_X" to `metrics`, as 1 or 0, for each of the limits.
absl::Status MeasureLimits(
    const Workload& workload, const ReplaySettings& settings,
    absl::FunctionRef<absl::StatusOr<bool>(size_t limit)> completes,
    Metrics& metrics);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_MEASURES_REPLAY_H_
