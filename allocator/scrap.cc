#include "allocator/scrap.h"

#include <utility>

#include "absl/status/status.h"
#include "base/status_macros.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

absl::Status Scrap::Dispose(CountedDriver driver, int device) {
  for (; !mappings.empty(); mappings.pop_back()) {
    BLOCKYARD_RETURN_IF_ERROR(driver->UnmapPage(device, mappings.back()));
  }
  for (; !pages.empty(); pages.pop_back()) {
    BLOCKYARD_RETURN_IF_ERROR(driver->ReleasePage(device, pages.back()));
  }
  if (addresses.has_value()) {
    BLOCKYARD_RETURN_IF_ERROR(driver->FreeAddresses(device, *addresses));
    addresses.reset();
  }
  if (segment.has_value()) {
    BLOCKYARD_RETURN_IF_ERROR(driver->FreeSegment(device, *segment));
    segment.reset();
  }
  if (pinned.has_value()) {
    BLOCKYARD_RETURN_IF_ERROR(driver->FreePinned(device, *pinned));
    pinned.reset();
  }
  if (give_back) std::exchange(give_back, nullptr)();
  return absl::OkStatus();
}

}  // namespace blockyard::internal
