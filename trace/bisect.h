#ifndef BLOCKYARD_TRACE_BISECT_H_
#define BLOCKYARD_TRACE_BISECT_H_

#include <cstddef>
#include <functional>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"

namespace blockyard::internal {

// Memory is reserved in multiples of this.
inline constexpr size_t kFitPrecision = 2 * kMiB;

// Finds the smallest limit under which a job completes, given its peaks with no
// limit. `run_under` answers ResourceExhausted if the job does not complete.
//
// The job has completed under the result, and cannot under kFitPrecision less.
// A limit changes where blocks land, so a still smaller one may work by luck.
// `progress` gets the share done, from 0 to 1.
absl::StatusOr<size_t> BisectLimit(
    size_t peak_requested_bytes, size_t peak_reserved_bytes,
    absl::FunctionRef<absl::Status(size_t limit)> run_under,
    const std::function<void(double)>& progress = nullptr);

// For the same reason, a job can fail under a limit above `smallest_limit`.
// This tries up to 32 on the way to `peak_reserved_bytes`, most of them near
// the low end, and gives the largest under which it fails.
absl::StatusOr<std::optional<size_t>> FindLargerLimitThatFails(
    size_t smallest_limit, size_t peak_reserved_bytes,
    absl::FunctionRef<absl::Status(size_t limit)> run_under);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_BISECT_H_
