#ifndef BLOCKYARD_DRIVER_TOUCHED_MEMORY_H_
#define BLOCKYARD_DRIVER_TOUCHED_MEMORY_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "base/range.h"

namespace blockyard::internal {

// Host memory whose every page exists already. Most of the time that it takes
// to pin new memory goes to making its pages, one by one. This uses huge pages
// and several threads, after which pinning is quick. It fails rather than take
// more than the host can spare.
absl::StatusOr<Range> MapTouchedMemory(size_t bytes);
void UnmapTouchedMemory(Range range);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_TOUCHED_MEMORY_H_
