#ifndef BLOCKYARD_ALLOCATOR_HEAP_HEAP_PARTS_H_
#define BLOCKYARD_ALLOCATOR_HEAP_HEAP_PARTS_H_

#include "allocator/heap/block_cache.h"
#include "allocator/heap/heap_services.h"
#include "allocator/heap/router.h"
#include "allocator/memory/memory_context.h"
#include "allocator/options.h"
#include "allocator/pools/pool_table.h"
#include "allocator/reuse/capture_joins.h"
#include "allocator/reuse/device_fence.h"
#include "allocator/reuse/horizons.h"
#include "allocator/reuse/pending_blocks.h"
#include "driver/driver.h"
#include "stream/fences.h"
#include "stream/stream_table.h"

namespace blockyard::internal {

class Heap;

// All that a heap's lock guards. Each part uses only those before it, and none
// is thread-safe by itself.
struct HeapParts {
  HeapParts(Heap* heap, Driver& driver, int device, const DeviceInfo& info,
            const Options& heap_options, HeapServices& services)
      : options(heap_options),
        memory(heap, driver, device, info, services.addresses,
               services.observers, services.captures),
        fences(memory.driver),
        streams(memory.driver, info, services.known_streams, services.captures,
                fences),
        pending(memory, fences),
        joins(memory.driver, streams, pending),
        horizons(device, fences, streams),
        device_fence(memory, fences, streams, horizons, services.captures),
        pools(memory, fences, horizons, options.backing),
        cache(memory, fences, streams, pending, options.nvtx ? 1 : 0),
        router(memory, streams, pools, cache.routes(), services.launch_hazard) {
  }

  Options options;
  MemoryContext memory;
  Fences fences;
  StreamTable streams;
  PendingBlocks pending;
  CaptureJoins joins;
  Horizons horizons;
  DeviceFence device_fence;
  PoolTable pools;
  BlockCache cache;
  Router router;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_HEAP_PARTS_H_
