#ifndef BLOCKYARD_TRACE_FIT_H_
#define BLOCKYARD_TRACE_FIT_H_

#include <cstddef>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "allocator/options.h"
#include "driver/driver.h"
#include "trace/bisect.h"
#include "trace/trace.h"

namespace blockyard::internal {

struct Fit {
  size_t peak_reserved_bytes = 0;  // With no limit.
  size_t limit_bytes = 0;          // The smallest, as BisectLimit finds it.
  // The largest limit above that under which the trace was seen to fail.
  std::optional<size_t> failing_limit_bytes;
};

// Replays `trace` under many limits, each time on device 0 of a fresh
// allocator. ResourceExhausted if the whole device is too small.
//
// `options.limit` is ignored. `progress` gets the share done, from 0 to 1.
absl::StatusOr<Fit> FitTrace(
    const Trace& trace, Driver& driver, Options options = {},
    const std::function<void(double)>& progress = nullptr);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_FIT_H_
