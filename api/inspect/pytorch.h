#ifndef BLOCKYARD_API_INSPECT_PYTORCH_H_
#define BLOCKYARD_API_INSPECT_PYTORCH_H_

#include <cstddef>
#include <span>

#include "stats/json.h"
#include "trace/trace.h"

// What the model says of a trace. Each result has the keys "default" and
// "expandable", for PyTorch's two allocators.
namespace blockyard::internal {

// The peak under `limit`, or null if it runs out of memory.
Json PyTorchReserved(const Trace& trace, size_t limit);

// The smallest limit, or null if none is enough.
Json PyTorchLimits(const Trace& trace);

// The most that is reserved in each stage, until memory runs out. `stage_ends`
// are numbers of rows, in rising order.
Json PyTorchTimeline(const Trace& trace, size_t limit,
                     std::span<const size_t> stage_ends);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_API_INSPECT_PYTORCH_H_
