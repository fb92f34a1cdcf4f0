#ifndef BLOCKYARD_ALLOCATOR_SCRAP_H_
#define BLOCKYARD_ALLOCATOR_SCRAP_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "allocator/block.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

class PageSpace;

// What a heap no longer uses but the driver still holds. No queued work touches
// it. It is given back outside the lock, because that can block and observers
// must be told first.
struct Scrap {
  // Gives back whatever is left, so it can be repeated after a failure.
  // `device` lends its context to pinned memory.
  absl::Status Dispose(CountedDriver driver, int device);

  bool needs_device_free() const {
    return segment.has_value() || pinned.has_value();
  }

  std::optional<Event> notice;  // Cleared once observers have had it.

  std::vector<Range> mappings;
  std::vector<PageHandle> pages;
  std::optional<Range> addresses;
  std::optional<Address> segment;
  std::optional<Address> pinned;
  std::function<void()> give_back;  // To the caller's own allocator.

  // What to take off the books afterwards.
  SizeKind kind = kLarge;
  size_t reserved_bytes = 0;
  size_t units = 0;  // Segments or pages.
  PageSpace* space = nullptr;
  Block* leaving = nullptr;  // Then becomes a gap of `space`.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_SCRAP_H_
