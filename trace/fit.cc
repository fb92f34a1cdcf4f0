#include "trace/fit.h"

#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "trace/bisect.h"
#include "trace/replay.h"
#include "trace/trace.h"

namespace blockyard::internal {

absl::StatusOr<Fit> FitTrace(const Trace& trace, Driver& driver,
                             Options options,
                             const std::function<void(double)>& progress) {
  size_t peak_reserved_bytes = 0;
  const auto replay_under = [&](size_t bytes) -> absl::Status {
    options.limit = {.bytes = bytes};
    Allocator allocator(driver, options);
    BLOCKYARD_ASSIGN_OR_RETURN(const ReplayResult result,
                               Replay(trace, allocator));
    peak_reserved_bytes = result.peak_reserved_bytes;
    return result.completed()
               ? absl::OkStatus()
               : absl::ResourceExhaustedError(result.out_of_memory_message);
  };
  BLOCKYARD_RETURN_IF_ERROR(replay_under(SIZE_MAX));
  Fit fit = {.peak_reserved_bytes = peak_reserved_bytes};
  BLOCKYARD_ASSIGN_OR_RETURN(
      fit.limit_bytes,
      BisectLimit(Excess(trace.peak_requested_bytes, options.SpillBytes()),
                  fit.peak_reserved_bytes, replay_under, progress));
  BLOCKYARD_ASSIGN_OR_RETURN(
      fit.failing_limit_bytes,
      FindLargerLimitThatFails(fit.limit_bytes, fit.peak_reserved_bytes,
                               replay_under));
  return fit;
}

}  // namespace blockyard::internal
