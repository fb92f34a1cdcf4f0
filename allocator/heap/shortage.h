#ifndef BLOCKYARD_ALLOCATOR_HEAP_SHORTAGE_H_
#define BLOCKYARD_ALLOCATOR_HEAP_SHORTAGE_H_

#include <cstddef>
#include <optional>

#include "allocator/heap/heap_parts.h"
#include "base/ids.h"
#include "stats/out_of_memory.h"

namespace blockyard::internal {

// Fills in what a heap knows of a failed request in `pool`, which a resume does
// not have. Requires the heap's lock, and relaxed capture mode.
Shortage ReadShortage(HeapParts& parts, size_t bytes, size_t alignment,
                      std::optional<PoolId> pool);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_SHORTAGE_H_
