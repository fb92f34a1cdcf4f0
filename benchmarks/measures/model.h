#ifndef BLOCKYARD_BENCHMARKS_MEASURES_MODEL_H_
#define BLOCKYARD_BENCHMARKS_MEASURES_MODEL_H_

#include "absl/status/statusor.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/results.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

// Plays `trace` through one of PyTorch's allocators and through its model,
// under several limits, and counts the runs in which they agree. Requires
// entrant.model.
absl::StatusOr<Metrics> CheckModel(const Entrant& entrant,
                                   const internal::Trace& trace);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_MEASURES_MODEL_H_
