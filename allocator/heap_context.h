#ifndef BLOCKYARD_ALLOCATOR_HEAP_CONTEXT_H_
#define BLOCKYARD_ALLOCATOR_HEAP_CONTEXT_H_

#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "allocator/address_map.h"
#include "allocator/block.h"
#include "allocator/scrap.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "stats/counters.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// What the parts of one heap share. Guarded by the heap's lock.
struct HeapContext {
  HeapContext(Heap* heap, Driver& raw_driver, int heap_device,
              DeviceInfo device_info, AddressMap& address_map)
      : blocks(heap),
        addresses(address_map),
        driver(raw_driver, counters.driver_calls),
        device(heap_device),
        info(std::move(device_info)),
        accessors({heap_device}) {}

  bool is_host() const { return device == kHostDevice; }

  // Lets every accessor reach a run of new mappings.
  absl::Status GrantAccess(Range range) {
    for (const int accessor : accessors) {
      BLOCKYARD_RETURN_IF_ERROR(
          driver->SetAccess(device, range, accessor, true));
    }
    return absl::OkStatus();
  }

  Event MemoryEvent(Event::Kind kind, Range range, PoolId pool,
                    Backing backing) const {
    return {.kind = kind,
            .device = device,
            .range = range,
            .pool = pool,
            .backing = backing};
  }

  uint64_t last_block_id = 0;
  BlockStore blocks;
  AddressMap& addresses;
  Counters counters;
  CountedDriver driver;
  const int device;
  const DeviceInfo info;
  std::vector<int> accessors;  // The devices that can reach this heap's pages.

  // Both are dealt with before the call that added to them returns. A step that
  // may fail first adds empty scrap and notes there what it takes from the
  // driver, and removes it again on success.
  std::vector<Event> notices;
  std::list<Scrap> scrap;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_CONTEXT_H_
