#include "benchmarks/versus/comparison.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "benchmarks/versus/driver_work.h"
#include "driver/simulated/simulated_driver.h"
#include "stats/counters.h"
#include "trace/bisect.h"
#include "trace/pytorch_model/model.h"
#include "trace/pytorch_model/replay.h"
#include "trace/replay.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

namespace model = internal::pytorch_model;
using internal::Backing;
using internal::kGiB;
using internal::kMiB;

constexpr double kNever = std::numeric_limits<double>::infinity();

double Mib(uint64_t bytes) { return static_cast<double>(bytes) / kMiB; }

Verdict Judge(Target target, std::optional<double> blockyard, double pytorch) {
  const TargetTerms& terms = TermsOf(target);
  const double allowed = pytorch * terms.factor + terms.margin;
  return {blockyard, pytorch, allowed, blockyard.value_or(0) <= allowed};
}

// One trace's runs, each made at most once however many targets need it.
class Contest {
 public:
  Contest(const internal::Trace& trace, const ComparisonSettings& settings)
      : trace_(trace),
        settings_(settings),
        device_bytes_(
            settings.device_bytes != 0
                ? settings.device_bytes
                : std::max(80 * kGiB,
                           internal::RoundUp(4 * trace.peak_requested_bytes,
                                             kGiB))) {}

  absl::StatusOr<Comparison> Run() && {
    result_.peak_requested_mib = Mib(trace_.peak_requested_bytes);
    for (const Target target : settings_.targets) {
      const bool on_segments = target == Target::kSegmentsLimit ||
                               target == Target::kSegmentsReserved;
      const Backing backing =
          on_segments ? Backing::kSegments : Backing::kPages;
      const bool is_limit = target == Target::kLimit ||
                            target == Target::kFullDevice ||
                            target == Target::kSegmentsLimit;
      BLOCKYARD_ASSIGN_OR_RETURN(result_.verdicts[target],
                                 is_limit ? JudgeLimit(target, backing)
                                          : JudgeUnlimited(target, backing));
    }
    return result_;
  }

 private:
  struct Pass {
    bool completed = false;
    uint64_t peak_reserved_bytes = 0;
    DriverWork work;
  };

  absl::StatusOr<Pass> RunBlockyard(Backing backing, size_t limit,
                                    size_t free_bytes) const {
    internal::SimulatedDriver driver({.device_count = 1,
                                      .device_bytes = device_bytes_,
                                      .host_visible = false});
    driver.SetOutsideBytes(0, internal::Excess(device_bytes_, free_bytes));
    internal::Options options = settings_.options;
    options.backing = backing;
    options.limit = {.bytes = limit};
    internal::Allocator allocator(driver, options);
    internal::Replayer replayer(trace_, allocator);
    BLOCKYARD_ASSIGN_OR_RETURN(const bool completed,
                               replayer.RunUntil(trace_.rows.size()));
    const DriverWork work = DriverWork::Of(driver);
    BLOCKYARD_ASSIGN_OR_RETURN(const internal::Counters stats,
                               allocator.Stats(0));
    return Pass{completed, stats.reserved_bytes.peak(), work};
  }

  absl::StatusOr<Pass> Unlimited(Backing backing) {
    if (!unlimited_.contains(backing)) {
      BLOCKYARD_ASSIGN_OR_RETURN(unlimited_[backing],
                                 RunBlockyard(backing, SIZE_MAX, SIZE_MAX));
    }
    return unlimited_[backing];
  }

  absl::StatusOr<size_t> PytorchLimit(model::Mode mode) {
    if (!pytorch_limits_.contains(mode)) {
      BLOCKYARD_ASSIGN_OR_RETURN(pytorch_limits_[mode],
                                 model::FindSmallestLimit(trace_, mode));
    }
    return pytorch_limits_[mode];
  }

  absl::StatusOr<Verdict> JudgeUnlimited(Target target, Backing backing) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Pass pass, Unlimited(backing));
    const bool on_pages = backing == Backing::kPages;
    // PyTorch too must empty its cache when the device is full.
    const model::Outcome theirs = model::Replay(
        trace_, on_pages ? model::Mode::kExpandable : model::Mode::kDefault,
        device_bytes_);
    if (on_pages) {
      result_.blockyard_work = pass.work;
      result_.expandable_work = DriverWork::Of(theirs.usage);
    }
    const auto figure = [&](bool completed, uint64_t peak, DriverWork work) {
      if (!completed) return kNever;
      return target == Target::kTime ? work.ModelledMilliseconds() : Mib(peak);
    };
    return Judge(target,
                 figure(pass.completed, pass.peak_reserved_bytes, pass.work),
                 figure(theirs.completed(), theirs.usage.peak_reserved_bytes,
                        DriverWork::Of(theirs.usage)));
  }

  absl::StatusOr<Verdict> JudgeLimit(Target target, Backing backing) {
    BLOCKYARD_ASSIGN_OR_RETURN(size_t theirs,
                               PytorchLimit(model::Mode::kDefault));
    if (backing == Backing::kPages) {
      BLOCKYARD_ASSIGN_OR_RETURN(const size_t expandable,
                                 PytorchLimit(model::Mode::kExpandable));
      theirs = std::min(theirs, expandable);
    }
    const auto run_under = [&](size_t bytes) -> absl::Status {
      BLOCKYARD_ASSIGN_OR_RETURN(const Pass pass,
                                 target == Target::kFullDevice
                                     ? RunBlockyard(backing, SIZE_MAX, bytes)
                                     : RunBlockyard(backing, bytes, SIZE_MAX));
      return pass.completed ? absl::OkStatus()
                            : absl::ResourceExhaustedError("out of memory");
    };
    const auto is_error = [](const absl::Status& status) {
      return !status.ok() && !absl::IsResourceExhausted(status);
    };

    std::optional<double> ours;
    if (!settings_.quick) {
      BLOCKYARD_ASSIGN_OR_RETURN(const Pass pass, Unlimited(backing));
      const absl::StatusOr<size_t> smallest = internal::BisectLimit(
          trace_.peak_requested_bytes, pass.peak_reserved_bytes, run_under);
      if (is_error(smallest.status())) return smallest.status();
      ours = smallest.ok() ? Mib(*smallest) : kNever;
    }
    Verdict verdict = Judge(target, ours, Mib(theirs));
    absl::Status status = run_under(internal::RoundDown(
        static_cast<size_t>(verdict.allowed * kMiB), internal::kFitPrecision));
    if (is_error(status)) return status;
    verdict.met &= status.ok();
    return verdict;
  }

  const internal::Trace& trace_;
  const ComparisonSettings& settings_;
  const size_t device_bytes_;
  std::map<Backing, Pass> unlimited_;
  std::map<model::Mode, size_t> pytorch_limits_;
  Comparison result_;
};

}  // namespace

absl::StatusOr<Comparison> Compare(const internal::Trace& trace,
                                   const ComparisonSettings& settings) {
  return Contest(trace, settings).Run();
}

}  // namespace blockyard::benchmarks
