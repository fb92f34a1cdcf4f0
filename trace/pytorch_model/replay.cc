#include "trace/pytorch_model/replay.h"

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trace/bisect.h"
#include "trace/pytorch_model/model.h"
#include "trace/trace.h"

namespace blockyard::internal::pytorch_model {

Outcome Replay(const Trace& trace, Mode mode, size_t limit,
               absl::FunctionRef<void(const Usage&)> after_row) {
  Model model(mode, limit);
  std::vector<Model::Block> blocks(trace.slot_count);
  for (size_t index = 0; index < trace.rows.size(); ++index) {
    const Row row = trace.rows[index];
    if (row.action == Action::kAlloc) {
      const std::optional<Model::Block> block =
          model.Allocate(row.bytes, row.stream);
      if (!block.has_value()) return {model.usage(), index};
      blocks[row.slot] = *block;
    } else if (row.action == Action::kFree) {
      model.Free(blocks[row.slot]);
    } else if (row.action == Action::kEmptyCache) {
      model.EmptyCache();
    }
    after_row(model.usage());
  }
  return {model.usage()};
}

absl::StatusOr<size_t> FindSmallestLimit(const Trace& trace, Mode mode) {
  const auto replay_under = [&](size_t limit) {
    return Replay(trace, mode, limit).completed()
               ? absl::OkStatus()
               : absl::ResourceExhaustedError("no limit is enough for PyTorch");
  };
  return BisectLimit(trace.peak_requested_bytes,
                     Replay(trace, mode).usage.peak_reserved_bytes,
                     replay_under);
}

}  // namespace blockyard::internal::pytorch_model
