#include "benchmarks/measures/lag.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/measures/player.h"
#include "benchmarks/measures/replay.h"
#include "benchmarks/measures/statistics.h"
#include "benchmarks/measures/step_gates.h"
#include "benchmarks/measures/workload.h"
#include "benchmarks/results.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/open_driver.h"
#include "driver/open_kernels.h"
#include "driver/types.h"
#include "trace/replay.h"

namespace blockyard::benchmarks {
namespace {

struct Outcome {
  bool completed = false;
  uint64_t peak_reserved_bytes = 0;
  std::optional<uint64_t> host_waits;
};

absl::StatusOr<Outcome> PlayOnGpu(const Entrant& entrant,
                                  const Workload& workload, size_t limit,
                                  internal::Driver& driver,
                                  internal::Kernels& kernels) {
  BLOCKYARD_ASSIGN_OR_RETURN(Player player,
                             Player::Start(entrant, workload.calls, limit));
  std::vector<internal::StreamRef> streams;
  for (void* handle : player.streams()) streams.push_back({.handle = handle});
  StepGates gates(driver, kernels, streams);
  const auto rows = absl::MakeConstSpan(workload.calls.rows);
  auto starts = absl::MakeConstSpan(workload.step_starts);
  absl::Status status;
  const bool completed = player.Play([&](size_t row) {
    gates.ShowProgress();
    if (starts.empty() || starts[0] != row || !status.ok()) return;
    starts.remove_prefix(1);
    const size_t end = starts.empty() ? rows.size() : starts[0];
    status = gates.BeginStep(rows.subspan(row, end - row));
  });
  const Usage usage = player.trial().allocator->ReadUsage();
  status.Update(player.trial().Check());
  BLOCKYARD_RETURN_IF_ERROR(status);
  return Outcome{completed, usage.peak_reserved_bytes, gates.host_waits()};
}

// The C API cannot stall a simulated stream, so this goes beneath it.
absl::StatusOr<Outcome> PlaySimulated(internal::Options options,
                                      const Workload& workload, size_t limit,
                                      internal::Driver& driver,
                                      internal::Kernels& kernels) {
  if (limit != kNoLimit) options.limit = {.bytes = limit};
  internal::Allocator allocator(driver, options);
  BLOCKYARD_ASSIGN_OR_RETURN(
      const internal::ReplayResult result,
      internal::Replay(workload.whole, allocator, {.kernels = &kernels}));
  return Outcome{result.completed(), result.peak_reserved_bytes};
}

}  // namespace

absl::StatusOr<Metrics> MeasureLag(const Entrant& entrant,
                                   const Workload& workload,
                                   const ReplaySettings& settings) {
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::Options options,
                             internal::ParseOptions(entrant.options));
  BLOCKYARD_ASSIGN_OR_RETURN(const auto driver,
                             internal::OpenDriver(options.driver));
  BLOCKYARD_ASSIGN_OR_RETURN(const auto kernels,
                             internal::OpenKernels(*driver));
  const auto play = [&](size_t limit) {
    return options.driver == "simulated"
               ? PlaySimulated(options, workload, limit, *driver, *kernels)
               : PlayOnGpu(entrant, workload, limit, *driver, *kernels);
  };
  BLOCKYARD_ASSIGN_OR_RETURN(const Outcome unlimited, play(kNoLimit));
  if (!unlimited.completed) {
    return absl::ResourceExhaustedError("the device is too small");
  }
  Metrics metrics = {
      {"peak_reserved_bytes",
       static_cast<double>(unlimited.peak_reserved_bytes)},
      {"reserved_ratio", Ratio(unlimited.peak_reserved_bytes,
                               workload.calls.peak_requested_bytes)}};
  if (unlimited.host_waits.has_value()) {
    metrics["host_waits"] = static_cast<double>(*unlimited.host_waits);
  }
  const auto completes = [&](size_t limit) -> absl::StatusOr<bool> {
    BLOCKYARD_ASSIGN_OR_RETURN(const Outcome limited, play(limit));
    return limited.completed;
  };
  BLOCKYARD_RETURN_IF_ERROR(
      MeasureLimits(workload, settings, completes, metrics));
  return metrics;
}

}  // namespace blockyard::benchmarks
