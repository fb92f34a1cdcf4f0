#include "trace/fit.h"

#include <algorithm>
#include <bit>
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
#include "trace/replay.h"
#include "trace/trace.h"

namespace blockyard::internal {

absl::StatusOr<size_t> FindSmallestLimit(
    const Trace& trace, Driver& driver, Options options,
    const std::function<void(double)>& progress) {
  const auto replay_under = [&](size_t bytes) {
    options.limit = {.bytes = bytes};
    Allocator allocator(driver, options);
    return Replay(trace, allocator);
  };
  BLOCKYARD_ASSIGN_OR_RETURN(const ReplayResult unlimited,
                             replay_under(SIZE_MAX));
  if (!unlimited.completed()) {
    return absl::ResourceExhaustedError(unlimited.out_of_memory_message);
  }

  // In units of kFitPrecision. All below `low` are taken to fail.
  const auto units = [](size_t bytes) {
    return RoundUp(bytes, kFitPrecision) / kFitPrecision;
  };
  size_t low = std::max<size_t>(units(trace.peak_requested_bytes), 1);
  size_t high = std::max(units(unlimited.peak_reserved_bytes), low);
  bool high_is_proven = false;
  for (int replays = 1; low < high || !high_is_proven; ++replays) {
    if (progress != nullptr) {
      const auto to_come = static_cast<double>(std::bit_width(high - low) + 1);
      progress(replays / (replays + to_come));
    }
    const size_t middle = low + (high - low) / 2;
    BLOCKYARD_ASSIGN_OR_RETURN(const ReplayResult result,
                               replay_under(middle * kFitPrecision));
    if (result.completed()) {
      high = middle;
      high_is_proven = true;
    } else if (middle < high) {
      low = middle + 1;
    } else if (high <= 4 * units(unlimited.peak_reserved_bytes)) {
      low = high + 1;
      high *= 2;
    } else {
      return absl::ResourceExhaustedError(result.out_of_memory_message);
    }
  }
  return high * kFitPrecision;
}

}  // namespace blockyard::internal
