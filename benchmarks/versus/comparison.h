#ifndef BLOCKYARD_BENCHMARKS_VERSUS_COMPARISON_H_
#define BLOCKYARD_BENCHMARKS_VERSUS_COMPARISON_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "allocator/options.h"
#include "benchmarks/versus/driver_work.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

// The ways in which blockyard must not lose to PyTorch.
enum class Target : uint8_t {
  kLimit,
  kFullDevice,
  kReserved,
  kTime,
  kSegmentsLimit,
  kSegmentsReserved,
};

// blockyard may be worse than PyTorch by a factor, and then by a margin in the
// target's unit: milliseconds for kTime, and otherwise MiB.
struct TargetTerms {
  Target target;
  const char* name;
  const char* meaning;
  double factor;
  double margin;
};

inline constexpr std::array<TargetTerms, 6> kTargets = {{
    {Target::kLimit, "limit",
     "smallest limit on pages, against the better of PyTorch's two", 1.01, 32},
    {Target::kFullDevice, "full",
     "the same with no limit, on a device that has only that much free", 1.01,
     32},
    {Target::kReserved, "reserved",
     "peak reserved on pages, against expandable segments", 1.01, 32},
    {Target::kTime, "time",
     "modelled ms of the first pass on pages, against expandable segments",
     1.25, 20},
    {Target::kSegmentsLimit, "segments_limit",
     "smallest limit on segments, against PyTorch's default", 1.03, 32},
    {Target::kSegmentsReserved, "segments_reserved",
     "peak reserved on segments, against PyTorch's default", 1.03, 32},
}};

constexpr const TargetTerms& TermsOf(Target target) {
  return kTargets[static_cast<size_t>(target)];
}

struct Verdict {
  // Above 1 is a miss. It is 0 if blockyard's figure was not sought.
  double score() const { return blockyard.value_or(0) / allowed; }

  // Infinite if the device is too small.
  std::optional<double> blockyard;
  double pytorch = 0;
  double allowed = 0;
  // A smallest limit is met only if the trace also completes under `allowed`.
  bool met = false;
};

struct Comparison {
  double peak_requested_mib = 0;
  std::map<Target, Verdict> verdicts;
  // With no limit, if kTime or kReserved was asked for.
  DriverWork blockyard_work;
  DriverWork expandable_work;
};

struct ComparisonSettings {
  std::set<Target> targets;
  // The backing and the limit are ignored.
  internal::Options options;
  // Only try the allowed limit, instead of bisecting for the smallest.
  bool quick = false;
  // 0 means 80 GiB, or four times the peak request if that is more.
  size_t device_bytes = 0;
};

// Runs blockyard on the simulated driver beside the model of PyTorch.
absl::StatusOr<Comparison> Compare(const internal::Trace& trace,
                                   const ComparisonSettings& settings);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_VERSUS_COMPARISON_H_
