#include "allocator/memory/page_access.h"

#include <algorithm>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

absl::Status PageAccess::Grant(CountedDriver driver, Range range) const {
  for (const int accessor : accessors_) {
    BLOCKYARD_RETURN_IF_ERROR(
        driver->SetAccess(device_, range, accessor, true));
  }
  return absl::OkStatus();
}

absl::Status PageAccess::Amend(CountedDriver driver, Range range,
                               const PageAccess& earlier) const {
  for (const PageAccess* either : {this, &earlier}) {
    for (const int accessor : either->accessors_) {
      if (Allows(accessor) == earlier.Allows(accessor)) continue;
      BLOCKYARD_RETURN_IF_ERROR(
          driver->SetAccess(device_, range, accessor, Allows(accessor)));
    }
  }
  return absl::OkStatus();
}

absl::Status PageAccess::Set(CountedDriver driver, int accessor, bool allowed,
                             absl::Span<const Range> mapped) {
  if (Allows(accessor) == allowed) return absl::OkStatus();
  accessors_.reserve(accessors_.size() + 1);
  for (size_t done = 0; done < mapped.size(); ++done) {
    absl::Status status =
        driver->SetAccess(device_, mapped[done], accessor, allowed);
    if (status.ok()) continue;
    for (const Range range : mapped.first(done)) {
      driver->SetAccess(device_, range, accessor, !allowed).IgnoreError();
    }
    return status;
  }
  if (allowed) {
    accessors_.push_back(accessor);
  } else {
    accessors_.erase(std::ranges::find(accessors_, accessor));
  }
  return absl::OkStatus();
}

}  // namespace blockyard::internal
