#ifndef BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_CONTEXT_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_CONTEXT_H_

#include <map>
#include <memory>
#include <utility>

#include "allocator/blocks/address_map.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/lane.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/high_water.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/page_access.h"
#include "allocator/memory/release_queue.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/observers.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/driver.h"
#include "stats/counters.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

class Heap;

// What the memory sources of one heap share. Guarded by the heap's lock.
struct MemoryContext {
  MemoryContext(Heap* heap, Driver& raw_driver, int heap_device,
                DeviceInfo device_info, AddressMap& address_map,
                const Observers& observers, CaptureWatch& captures)
      : blocks(heap),
        addresses(address_map),
        driver(raw_driver, counters.driver_calls),
        device(heap_device),
        info(std::move(device_info)),
        budget(info.total_bytes, counters.reserved_bytes),
        notifier(observers),
        releases(device, counters, notifier, captures),
        access(device),
        supplier(DriverSupplier(device)) {}

  bool is_host() const { return device == kHostDevice; }

  // The reserved bytes of the pool that `lane` belongs to.
  Gauge& PoolBytes(const Lane& lane) { return pool_bytes.at(lane.pool()); }

  // An event about `range`, which is memory of the same arena as `lane`.
  Event MemoryEvent(Event::Kind kind, Range range, const Lane& lane) const {
    return {.kind = kind,
            .device = device,
            .range = range,
            .pool = lane.pool(),
            .backing = lane.backing()};
  }

  BlockStore blocks;
  AddressMap& addresses;
  Counters counters;
  const CountedDriver driver;
  const int device;
  const DeviceInfo info;
  Budget budget;
  HighWater high_water;
  Notifier notifier;
  ReleaseQueue releases;
  PageAccess access;
  const std::shared_ptr<SegmentSupplier> supplier;  // The driver's.
  // Each pool has an entry for as long as it exists. Scrap does not count.
  std::map<PoolId, Gauge> pool_bytes;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_CONTEXT_H_
