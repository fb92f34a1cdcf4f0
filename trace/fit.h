#ifndef BLOCKYARD_TRACE_FIT_H_
#define BLOCKYARD_TRACE_FIT_H_

#include <cstddef>
#include <functional>

#include "absl/status/statusor.h"
#include "allocator/options.h"
#include "driver/driver.h"
#include "trace/bisect.h"
#include "trace/trace.h"

namespace blockyard::internal {

// The smallest limit under which `trace` completes on device 0 of a fresh
// allocator, as BisectLimit finds it. ResourceExhausted if the whole device is
// too small.
//
// `options.limit` is ignored. `progress` gets the share done, from 0 to 1.
absl::StatusOr<size_t> FindSmallestLimit(
    const Trace& trace, Driver& driver, Options options = {},
    const std::function<void(double)>& progress = nullptr);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_FIT_H_
