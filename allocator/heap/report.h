#ifndef BLOCKYARD_ALLOCATOR_HEAP_REPORT_H_
#define BLOCKYARD_ALLOCATOR_HEAP_REPORT_H_

#include <cstddef>

#include "allocator/blocks/block.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/pools/pool.h"
#include "allocator/types.h"
#include "stats/counters.h"
#include "stats/snapshot.h"

namespace blockyard::internal {

// What a heap says about itself. These require its lock.

// Requires a live block.
BlockInfo ReadBlock(const HeapParts& parts, const Block& block);
// How much of the pool's live and pending blocks is in host memory.
size_t SpilledBytesInUse(const Pool& pool);
// The reserved bytes that are in no live block, and not yet on their way back.
size_t UnusedBytes(const HeapParts& parts);
Counters ReadCounters(const HeapParts& parts);
// Fills in all but the reserved bytes.
PoolCounters CountBlocks(const Pool& pool);
DeviceSnapshot ReadSnapshot(const HeapParts& parts);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_REPORT_H_
