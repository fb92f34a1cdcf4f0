#ifndef BLOCKYARD_ALLOCATOR_HEAP_HEAP_SERVICES_H_
#define BLOCKYARD_ALLOCATOR_HEAP_HEAP_SERVICES_H_

#include <atomic>
#include <cstddef>

#include "allocator/blocks/address_map.h"
#include "allocator/observers.h"
#include "driver/driver.h"
#include "stream/capture_watch.h"
#include "stream/known_streams.h"
#include "stream/launch_hazard.h"

namespace blockyard::internal {

// What the heaps of one allocator share. Each part is thread-safe.
struct HeapServices {
  explicit HeapServices(Driver& driver) : captures(driver, known_streams) {}

  Observers observers;
  KnownStreams known_streams;
  CaptureWatch captures;
  LaunchHazard launch_hazard;
  AddressMap addresses;
  std::atomic<size_t> margin_bytes = 0;  // See Allocator::SetMargin.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_HEAP_SERVICES_H_
