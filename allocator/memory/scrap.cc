#include "allocator/memory/scrap.h"

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/types.h"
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
  if (supplier == nullptr) return absl::OkStatus();
  // A caller's function that throws is not given the segment a second time.
  std::shared_ptr<SegmentSupplier> from = std::exchange(supplier, nullptr);
  absl::Status status = from->Return(driver, segment);
  if (!status.ok()) supplier = std::move(from);
  return status;
}

void Scrap::AddPage(const MappedPage& page) {
  if (page.is_paused) return;
  mappings.push_back(page.range);
  pages.push_back(page.handle);
  (page.on_host ? spilled_bytes : reserved_bytes) += page.range.bytes;
  if (!page.on_host) ++units;
}

}  // namespace blockyard::internal
