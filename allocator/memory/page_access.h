#ifndef BLOCKYARD_ALLOCATOR_MEMORY_PAGE_ACCESS_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_PAGE_ACCESS_H_

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "base/range.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// Which devices can reach a heap's pages. An action maps with a copy of it, as
// the original may change while the lock is dropped.
class PageAccess {
 public:
  explicit PageAccess(int device) : device_(device), accessors_({device}) {}

  bool Allows(int accessor) const {
    return std::ranges::count(accessors_, accessor) > 0;
  }

  // Lets every accessor reach a run of new mappings.
  absl::Status Grant(CountedDriver driver, Range range) const;
  // Gives these accessors, and no others, a run of mappings that was granted
  // by the copy `earlier`.
  absl::Status Amend(CountedDriver driver, Range range,
                     const PageAccess& earlier) const;
  // Adds or removes an accessor, for future mappings and for those in `mapped`.
  // Changes nothing if it fails.
  absl::Status Set(CountedDriver driver, int accessor, bool allowed,
                   absl::Span<const Range> mapped);

 private:
  int device_;
  absl::InlinedVector<int, 8> accessors_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_PAGE_ACCESS_H_
