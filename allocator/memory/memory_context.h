#ifndef BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_CONTEXT_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_CONTEXT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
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
#include "base/bytes.h"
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
        spill_budget(SIZE_MAX, counters.spilled_bytes),
        notifier(observers),
        releases(device, counters, notifier, captures),
        access(device),
        supplier(DriverSupplier(device)) {
    spill_budget.set_limit(0);
  }

  bool is_host() const { return device == kHostDevice; }

  // What a heap that may spill leaves free on the device. Without spilling the
  // job would end, but now it goes on, and loads kernels and libraries.
  size_t LibraryReserve() const {
    return spill_budget.limit() == 0
               ? 0
               : std::min(info.total_bytes / 32, 512 * kMiB);
  }

  // The reserved bytes of the pool that `lane` belongs to.
  Gauge& PoolBytes(const Lane& lane) { return pool_bytes.at(lane.pool()); }

  // An event about `range`, which is memory of the same arena as `lane`. Host
  // pages reserve nothing on the device, so to observers they are like views.
  Event MemoryEvent(Event::Kind kind, Range range, const Lane& lane) const {
    if (lane.is_spill() && kind == Event::Kind::kReserve)
      kind = Event::Kind::kAlias;
    if (lane.is_spill() && kind == Event::Kind::kRelease)
      kind = Event::Kind::kUnalias;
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
  Budget spill_budget;  // For host pages. Its limit is 0 unless spilling is on.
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
