#include "benchmarks/measures/replay.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/measures/player.h"
#include "benchmarks/measures/statistics.h"
#include "benchmarks/measures/workload.h"
#include "benchmarks/results.h"
#include "driver/driver.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

absl::Status CheckPass(const Player& player, bool completed) {
  BLOCKYARD_RETURN_IF_ERROR(player.trial().Check());
  return completed ? absl::OkStatus()
                   : absl::ResourceExhaustedError("the device is too small");
}

struct Pass {
  double ns_per_call = 0;
  // These are read at the end of the trace, while its last blocks are live.
  Usage usage;
  size_t device_free_bytes = 0;
};

// A sample has no frees of its own, so those of its leftovers are timed too.
absl::StatusOr<Pass> TimePass(Player& player, size_t calls, bool sampled) {
  Clock::time_point start = Clock::now();
  const bool completed = player.Play();
  Clock::duration elapsed = Clock::now() - start;
  BLOCKYARD_RETURN_IF_ERROR(CheckPass(player, completed));

  Pass pass{.usage = player.trial().allocator->ReadUsage()};
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::MemoryInfo memory,
                             player.trial().device->QueryMemory());
  pass.device_free_bytes = memory.free_bytes;

  start = Clock::now();
  const size_t frees = player.FreeLeftovers();
  if (sampled) {
    elapsed += Clock::now() - start;
    calls += frees;
  }
  pass.ns_per_call = Ratio(Nanoseconds(elapsed), calls);
  BLOCKYARD_RETURN_IF_ERROR(player.Settle());
  return pass;
}

absl::StatusOr<double> MeasureCold(Player& player, const internal::Trace& trace,
                                   bool sampled, Metrics& metrics) {
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::MemoryInfo before,
                             player.trial().device->QueryMemory());
  BLOCKYARD_ASSIGN_OR_RETURN(const Pass pass,
                             TimePass(player, trace.rows.size(), sampled));
  const auto peak = static_cast<double>(pass.usage.peak_reserved_bytes);
  metrics["peak_reserved_bytes"] = peak;
  metrics["reserved_ratio"] = Ratio(peak, trace.peak_requested_bytes);
  metrics["driver_bytes_beyond_reserved"] =
      static_cast<double>(before.free_bytes) -
      static_cast<double>(pass.device_free_bytes + pass.usage.reserved_bytes);
  return pass.ns_per_call;
}

absl::Status MeasureWarm(Player& player, const internal::Trace& trace,
                         bool sampled, int passes, Metrics& metrics) {
  const Usage before = player.trial().allocator->ReadUsage();
  std::vector<double> times;
  for (int i = 0; i < passes; ++i) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Pass pass,
                               TimePass(player, trace.rows.size(), sampled));
    times.push_back(pass.ns_per_call);
  }
  const Usage after = player.trial().allocator->ReadUsage();
  metrics["warm_ns"] = Median(times);
  metrics["warm_reserved_ratio"] =
      Ratio(after.peak_reserved_bytes, trace.peak_requested_bytes);
  if (before.driver_calls.has_value() && after.driver_calls.has_value()) {
    metrics["driver_calls"] =
        Ratio(*after.driver_calls - *before.driver_calls, passes);
  }
  if (before.page_moves.has_value() && after.page_moves.has_value()) {
    metrics["page_moves"] =
        Ratio(*after.page_moves - *before.page_moves, passes);
  }
  return absl::OkStatus();
}

// Each pass has sizes that no earlier one had.
absl::Status MeasureVaried(Player& player, const internal::Trace& trace,
                           Metrics& metrics) {
  std::vector<double> times;
  for (const double factor : {0.99, 0.96, 0.98, 0.97, 0.975}) {
    const internal::Trace varied = ScaleSizes(trace, factor);
    player.Switch(varied);
    const absl::StatusOr<Pass> pass =
        TimePass(player, trace.rows.size(), /*sampled=*/false);
    player.Switch(trace);
    BLOCKYARD_RETURN_IF_ERROR(pass.status());
    times.push_back(pass->ns_per_call);
  }
  metrics["varied_ns"] = Median(times);
  return absl::OkStatus();
}

// Each figure includes one reading of the clock.
absl::StatusOr<std::vector<double>> TimeEachCall(Player& player, size_t calls) {
  std::vector<Clock::time_point> starts(calls + 1);
  const bool completed =
      player.Play([&](size_t row) { starts[row] = Clock::now(); });
  starts.back() = Clock::now();
  BLOCKYARD_RETURN_IF_ERROR(CheckPass(player, completed));
  player.FreeLeftovers();
  BLOCKYARD_RETURN_IF_ERROR(player.Settle());
  std::vector<double> times(calls);
  for (size_t i = 0; i < calls; ++i) {
    times[i] = Nanoseconds(starts[i + 1] - starts[i]);
  }
  return times;
}

absl::Status MeasureLatency(Player& player, size_t calls, Metrics& metrics) {
  BLOCKYARD_ASSIGN_OR_RETURN(std::vector<double> times,
                             TimeEachCall(player, calls));
  metrics["p50_ns"] = Quantile(times, 0.5);
  metrics["p99_ns"] = Quantile(times, 0.99);
  metrics["p99.9_ns"] = Quantile(times, 0.999);
  return absl::OkStatus();
}

// All that follows the last cold pass, on the same allocator.
absl::Status MeasureLaterPasses(Player& player, const internal::Trace& trace,
                                bool sampled, const ReplaySettings& settings,
                                Metrics& metrics) {
  BLOCKYARD_RETURN_IF_ERROR(MeasureWarm(
      player, trace, sampled, sampled ? 1 : settings.warm_passes, metrics));
  if (sampled) return absl::OkStatus();
  if (settings.latency) {
    BLOCKYARD_RETURN_IF_ERROR(
        MeasureLatency(player, trace.rows.size(), metrics));
  }
  return MeasureVaried(player, trace, metrics);
}

}  // namespace

absl::StatusOr<Metrics> MeasureReplay(const Entrant& entrant,
                                      const Workload& workload,
                                      const ReplaySettings& settings) {
  const bool sampled = entrant.sampled;
  const internal::Trace sample =
      sampled ? SampleAtPeak(workload.calls) : internal::Trace();
  const internal::Trace& trace = sampled ? sample : workload.calls;
  Metrics metrics = {
      {"peak_requested_bytes", static_cast<double>(trace.peak_requested_bytes)},
      {"sampled", sampled ? 1 : 0}};

  std::vector<double> cold_times;
  for (int i = 1; i <= settings.cold_passes; ++i) {
    BLOCKYARD_ASSIGN_OR_RETURN(Player player, Player::Start(entrant, trace));
    BLOCKYARD_ASSIGN_OR_RETURN(const double cold,
                               MeasureCold(player, trace, sampled, metrics));
    cold_times.push_back(cold);
    if (i < settings.cold_passes) continue;
    BLOCKYARD_RETURN_IF_ERROR(
        MeasureLaterPasses(player, trace, sampled, settings, metrics));
  }
  metrics["cold_ns"] = Median(cold_times);
  if (entrant.is_floor) {
    std::erase_if(metrics, [](const auto& metric) {
      return !metric.first.ends_with("_ns");
    });
    return metrics;
  }
  if (!sampled) {
    metrics["first_pass_ns"] =
        metrics["cold_ns"] * static_cast<double>(trace.rows.size());
  }
  if (settings.latency && !sampled) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        metrics["slowest_ns"],
        TimeSlowestCall(entrant, trace, settings.cold_passes));
  }

  const auto completes = [&](size_t limit) -> absl::StatusOr<bool> {
    // An allocator with no cache has nothing to give back.
    if (sampled) {
      return metrics["peak_reserved_bytes"] <= static_cast<double>(limit);
    }
    BLOCKYARD_ASSIGN_OR_RETURN(Player player,
                               Player::Start(entrant, trace, limit));
    const bool completed = player.Play();
    BLOCKYARD_RETURN_IF_ERROR(player.Settle());
    return completed;
  };
  BLOCKYARD_RETURN_IF_ERROR(
      MeasureLimits(workload, settings, completes, metrics));
  return metrics;
}

absl::StatusOr<double> TimeSlowestCall(const Entrant& entrant,
                                       const internal::Trace& trace,
                                       int passes) {
  std::vector<double> slowest;
  for (int i = 0; i < passes; ++i) {
    BLOCKYARD_ASSIGN_OR_RETURN(Player player, Player::Start(entrant, trace));
    BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<double> times,
                               TimeEachCall(player, trace.rows.size()));
    slowest.push_back(std::ranges::max(times));
  }
  return Median(slowest);
}

absl::Status MeasureLimits(
    const Workload& workload, const ReplaySettings& settings,
    absl::FunctionRef<absl::StatusOr<bool>(size_t limit)> completes,
    Metrics& metrics) {
  const auto peak = static_cast<double>(workload.calls.peak_requested_bytes);
  for (const double limit : settings.limits) {
    BLOCKYARD_ASSIGN_OR_RETURN(const bool completed,
                               completes(static_cast<size_t>(limit * peak)));
    metrics[absl::StrCat("completes_under_", limit)] = completed ? 1 : 0;
  }
  return absl::OkStatus();
}

}  // namespace blockyard::benchmarks
