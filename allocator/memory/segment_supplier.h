#ifndef BLOCKYARD_ALLOCATOR_MEMORY_SEGMENT_SUPPLIER_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_SEGMENT_SUPPLIER_H_

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/types.h"
#include "base/range.h"
#include "driver/types.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// Where segments come from: the device, pinned memory or the caller. Its calls
// may block or run the caller's code, so they are made without the heap's lock.
// Thread-safe.
class SegmentSupplier {
 public:
  virtual ~SegmentSupplier() = default;

  // How large to make a segment for a block of `bytes`. This alone may be
  // called under the lock.
  virtual Growth SizeFor(size_t bytes) const { return DeviceSegmentFor(bytes); }
  // Whether Obtain and Return run the caller's code, which may call blockyard
  // or wait for a thread that does.
  virtual bool runs_callers_code() const { return false; }

  virtual absl::StatusOr<Address> Obtain(CountedDriver driver, size_t bytes,
                                         StreamRef stream) = 0;
  virtual absl::Status Return(CountedDriver driver, Range segment) = 0;
};

// The driver's segments for `device`, which may be kHostDevice.
std::shared_ptr<SegmentSupplier> DriverSupplier(int device);
// Requires `options.allocate` and `options.deallocate`.
std::shared_ptr<SegmentSupplier> CallersSupplier(int device,
                                                 PoolOptions options);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_SEGMENT_SUPPLIER_H_
