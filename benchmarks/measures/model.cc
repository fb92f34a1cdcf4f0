#include "benchmarks/measures/model.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/measures/player.h"
#include "benchmarks/results.h"
#include "driver/driver.h"
#include "trace/bisect.h"
#include "trace/pytorch_model/replay.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

namespace model = internal::pytorch_model;
using internal::Action;
using internal::Trace;

absl::StatusOr<model::Outcome> PlayOnIdleGpu(const Entrant& entrant,
                                             const Trace& trace, size_t limit) {
  BLOCKYARD_ASSIGN_OR_RETURN(Player player,
                             Player::Start(entrant, trace, limit));
  const bool has_records = std::ranges::any_of(
      trace.rows, [](auto row) { return row.action == Action::kRecord; });
  absl::Status status;
  size_t last_row = 0;
  const bool completed = player.Play([&](size_t row) {
    // Even on an idle stream, a free's event takes a moment to pass.
    if (has_records && trace.rows[last_row].action == Action::kFree) {
      status.Update(player.Settle());
    }
    last_row = row;
  });
  model::Outcome outcome;
  outcome.usage.peak_reserved_bytes =
      player.trial().allocator->ReadUsage().peak_reserved_bytes;
  if (!completed) outcome.out_of_memory_row = last_row;
  status.Update(player.Settle());
  BLOCKYARD_RETURN_IF_ERROR(status);
  return outcome;
}

// Less a margin, as the driver needs some memory to hold the rest.
absl::StatusOr<size_t> UsableBytes(const Entrant& entrant) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Trial trial, Trial::Start(entrant));
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::MemoryInfo memory,
                             trial.device->QueryMemory());
  return memory.free_bytes / 20 * 19;
}

}  // namespace

absl::StatusOr<Metrics> CheckModel(const Entrant& entrant, const Trace& trace) {
  const model::Mode mode = *entrant.model;
  BLOCKYARD_ASSIGN_OR_RETURN(const size_t usable, UsableBytes(entrant));
  BLOCKYARD_ASSIGN_OR_RETURN(const size_t smallest,
                             model::FindSmallestLimit(trace, mode));
  if (smallest > usable) return absl::UnimplementedError("the device is small");
  const size_t peak = model::Replay(trace, mode).usage.peak_reserved_bytes;
  const size_t roomy = peak <= usable ? kNoLimit : usable;

  Metrics metrics;
  for (const size_t limit : {roomy, (std::min(peak, usable) + smallest) / 2,
                             smallest, smallest - internal::kFitPrecision}) {
    const model::Outcome modelled = model::Replay(trace, mode, limit);
    BLOCKYARD_ASSIGN_OR_RETURN(const model::Outcome real,
                               PlayOnIdleGpu(entrant, trace, limit));
    const auto real_peak = static_cast<double>(real.usage.peak_reserved_bytes);
    const auto modelled_peak =
        static_cast<double>(modelled.usage.peak_reserved_bytes);
    const bool same_end = real.out_of_memory_row == modelled.out_of_memory_row;
    metrics["runs"] += 1;
    metrics["runs_that_end_alike"] += real.completed() == modelled.completed();
    metrics["runs_that_agree"] += same_end && real_peak == modelled_peak;
    metrics["largest_gap_bytes"] = std::max(
        metrics["largest_gap_bytes"], std::abs(real_peak - modelled_peak));
    metrics.try_emplace("peak_reserved_bytes", real_peak);
    metrics.try_emplace("modelled_peak_bytes", modelled_peak);
  }
  return metrics;
}

}  // namespace blockyard::benchmarks
