#ifndef BLOCKYARD_ALLOCATOR_MEMORY_SCRAP_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_SCRAP_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// What a heap no longer uses but the driver still holds. No queued work touches
// it.
struct Scrap {
  // Gives back whatever is left, so it can be repeated after a failure.
  absl::Status Dispose(CountedDriver driver, int device);

  // Adds a page, and its mapping at home, unless it is paused.
  void AddPage(const MappedPage& page);

  // What observers must hear first. It is cleared when its notice is posted.
  std::optional<Event> event;
  std::shared_ptr<const Notice> notice;
  // Whether to wait for the device before unmapping anything.
  bool after_device_wait = false;

  // These are given back in this order.
  std::vector<Range> mappings;
  std::vector<PageHandle> pages;
  std::optional<Range> addresses;
  std::shared_ptr<SegmentSupplier> supplier;  // Set if there is a segment.
  Range segment;
  PoolId pool = kDefaultPool;  // That the segment has left.

  // What to take off the counters afterwards.
  SizeKind kind = kLarge;
  size_t reserved_bytes = 0;
  size_t spilled_bytes = 0;
  size_t units = 0;  // Segments or device pages.
  // Called under the lock, once all of it has been given back.
  std::function<void()> on_gone;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_SCRAP_H_
