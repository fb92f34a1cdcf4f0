#include "transfer/sharing/mapping.h"

#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/reserve.h"
#include "base/status_macros.h"

namespace blockyard::internal {

absl::StatusOr<std::shared_ptr<Mapping>> Mapping::Reserve(Driver& driver,
                                                          int device,
                                                          size_t bytes) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Address begin,
                             driver.ReserveAddresses(device, bytes));
  return std::make_shared<Mapping>(driver, device, Range{begin, bytes});
}

Mapping::~Mapping() {
  const RelaxedCaptureScope relaxed(driver_);
  for (const Part& part : parts_)
    driver_.UnmapPage(device_, part.range).IgnoreError();
  parts_.clear();
  driver_.FreeAddresses(device_, addresses_).IgnoreError();
}

absl::Status Mapping::Append(std::shared_ptr<ImportedPage> page, size_t bytes) {
  const Range range = {filled_end(), bytes};
  assert(range.end() <= addresses_.end());
  ReserveMore(parts_, 1);
  BLOCKYARD_RETURN_IF_ERROR(driver_.MapPage(device_, range, page->handle()));
  parts_.push_back({range, std::move(page)});
  return absl::OkStatus();
}

absl::Status Mapping::Allow(int accessor) {
  assert(filled_end() == addresses_.end());
  if (accessors_.contains(accessor)) return absl::OkStatus();
  BLOCKYARD_RETURN_IF_ERROR(
      driver_.SetAccess(device_, addresses_, accessor, true));
  accessors_.insert(accessor);
  return absl::OkStatus();
}

}  // namespace blockyard::internal
