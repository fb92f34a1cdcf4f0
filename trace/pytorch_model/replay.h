#ifndef BLOCKYARD_TRACE_PYTORCH_MODEL_REPLAY_H_
#define BLOCKYARD_TRACE_PYTORCH_MODEL_REPLAY_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "trace/pytorch_model/model.h"
#include "trace/trace.h"

namespace blockyard::internal::pytorch_model {

struct Outcome {
  bool completed() const { return !out_of_memory_row.has_value(); }

  Usage usage;  // After the last row that ran.
  // The index in Trace::rows of the request that failed.
  std::optional<size_t> out_of_memory_row;
};

// Makes a trace's calls on a fresh model. `after_row` hears of each that works.
Outcome Replay(
    const Trace& trace, Mode mode, size_t limit = SIZE_MAX,
    absl::FunctionRef<void(const Usage&)> after_row = [](const Usage&) {});

// The smallest limit under which `trace` completes, as BisectLimit finds it.
absl::StatusOr<size_t> FindSmallestLimit(const Trace& trace, Mode mode);

}  // namespace blockyard::internal::pytorch_model

#endif  // BLOCKYARD_TRACE_PYTORCH_MODEL_REPLAY_H_
