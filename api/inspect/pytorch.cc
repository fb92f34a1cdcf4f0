#include "api/inspect/pytorch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stats/json.h"
#include "trace/pytorch_model/model.h"
#include "trace/pytorch_model/replay.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

using pytorch_model::Mode;

Json ForBoth(absl::FunctionRef<Json(Mode)> figure) {
  return Json::Object()
      .Set("default", figure(Mode::kDefault))
      .Set("expandable", figure(Mode::kExpandable));
}

}  // namespace

Json PyTorchReserved(const Trace& trace, size_t limit) {
  return ForBoth([&](Mode mode) {
    const pytorch_model::Outcome outcome =
        pytorch_model::Replay(trace, mode, limit);
    return outcome.completed() ? Json(outcome.usage.peak_reserved_bytes)
                               : Json();
  });
}

Json PyTorchLimits(const Trace& trace) {
  return ForBoth([&](Mode mode) {
    const absl::StatusOr<size_t> limit =
        pytorch_model::FindSmallestLimit(trace, mode);
    return limit.ok() ? Json(*limit) : Json();
  });
}

Json PyTorchTimeline(const Trace& trace, size_t limit,
                     std::span<const size_t> stage_ends) {
  return ForBoth([&](Mode mode) {
    std::vector<uint64_t> peaks;
    size_t rows = 0;
    uint64_t peak = 0;
    pytorch_model::Replay(trace, mode, limit,
                          [&](const pytorch_model::Usage& usage) {
                            peak = std::max(peak, usage.reserved_bytes);
                            if (peaks.size() < stage_ends.size() &&
                                ++rows == stage_ends[peaks.size()]) {
                              peaks.push_back(std::exchange(peak, 0));
                            }
                          });
    return Json::Array(peaks);
  });
}

}  // namespace blockyard::internal
