#include "trace/bisect.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"

namespace blockyard::internal {

absl::StatusOr<size_t> BisectLimit(
    size_t peak_requested_bytes, size_t peak_reserved_bytes,
    absl::FunctionRef<absl::Status(size_t limit)> run_under,
    const std::function<void(double)>& progress) {
  // In units of kFitPrecision. All below `low` are taken to fail.
  const auto units = [](size_t bytes) {
    return RoundUp(bytes, kFitPrecision) / kFitPrecision;
  };
  size_t low = std::max<size_t>(units(peak_requested_bytes), 1);
  size_t high = std::max(units(peak_reserved_bytes), low);
  bool high_is_proven = false;
  for (int replays = 1; low < high || !high_is_proven; ++replays) {
    if (progress != nullptr) {
      const auto to_come = static_cast<double>(std::bit_width(high - low) + 1);
      progress(replays / (replays + to_come));
    }
    const size_t middle = low + (high - low) / 2;
    absl::Status status = run_under(middle * kFitPrecision);
    const bool is_short = absl::IsResourceExhausted(status);
    if (status.ok()) {
      high = middle;
      high_is_proven = true;
    } else if (is_short && middle < high) {
      low = middle + 1;
    } else if (is_short && high <= 4 * units(peak_reserved_bytes)) {
      low = high + 1;
      high *= 2;
    } else {
      return status;
    }
  }
  return high * kFitPrecision;
}

absl::StatusOr<std::optional<size_t>> FindLargerLimitThatFails(
    size_t smallest_limit, size_t peak_reserved_bytes,
    absl::FunctionRef<absl::Status(size_t limit)> run_under) {
  constexpr size_t kTries = 32;
  // Each try is a whole replay, so none is spent on less than a 400th.
  const size_t grain = RoundUp(smallest_limit / 400 + 1, kFitPrecision);
  const size_t room = Excess(peak_reserved_bytes, smallest_limit);
  size_t last_excess = 0;
  for (size_t i = kTries; i > 0; --i) {
    const size_t excess = RoundDown(room * i * i / (kTries * kTries), grain);
    if (excess == 0 || excess == std::exchange(last_excess, excess)) continue;
    absl::Status status = run_under(smallest_limit + excess);
    if (absl::IsResourceExhausted(status)) return smallest_limit + excess;
    if (!status.ok()) return status;
  }
  return std::nullopt;
}

}  // namespace blockyard::internal
