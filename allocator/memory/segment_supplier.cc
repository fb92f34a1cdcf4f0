#include "allocator/memory/segment_supplier.h"

#include <atomic>
#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

namespace {

class DeviceSegments final : public SegmentSupplier {
 public:
  explicit DeviceSegments(int device) : device_(device) {}

  absl::StatusOr<Address> Obtain(CountedDriver driver, size_t bytes,
                                 StreamRef /*stream*/) override {
    return driver->AllocateSegment(device_, bytes);
  }
  absl::Status Return(CountedDriver driver, Range segment) override {
    return driver->FreeSegment(device_, segment.begin);
  }

 private:
  const int device_;
};

// Pinned memory belongs to no device, but the driver needs some device's
// context for it. The stream of a request names one that is in use anyway.
class PinnedSegments final : public SegmentSupplier {
 public:
  Growth SizeFor(size_t bytes) const override {
    return PinnedSegmentFor(bytes);
  }

  absl::StatusOr<Address> Obtain(CountedDriver driver, size_t bytes,
                                 StreamRef stream) override {
    absl::StatusOr<Address> address =
        driver->AllocatePinned(stream.device, bytes);
    if (address.ok()) context_device_ = stream.device;
    return address;
  }
  absl::Status Return(CountedDriver driver, Range segment) override {
    return driver->FreePinned(context_device_, segment.begin);
  }

 private:
  std::atomic<int> context_device_ = 0;
};

class CallersSegments final : public SegmentSupplier {
 public:
  CallersSegments(int device, PoolOptions options)
      : device_(device), options_(std::move(options)) {}

  bool runs_callers_code() const override { return true; }

  absl::StatusOr<Address> Obtain(CountedDriver /*driver*/, size_t bytes,
                                 StreamRef stream) override {
    absl::StatusOr<Address> address = options_.allocate(bytes, stream);
    if (address.ok() && *address == 0) {
      return absl::ResourceExhaustedError("the pool's own allocator refused");
    }
    return address;
  }
  absl::Status Return(CountedDriver /*driver*/, Range segment) override {
    options_.deallocate(segment, device_);
    return absl::OkStatus();
  }

 private:
  const int device_;
  const PoolOptions options_;
};

}  // namespace

std::shared_ptr<SegmentSupplier> DriverSupplier(int device) {
  if (device == kHostDevice) return std::make_shared<PinnedSegments>();
  return std::make_shared<DeviceSegments>(device);
}

std::shared_ptr<SegmentSupplier> CallersSupplier(int device,
                                                 PoolOptions options) {
  assert(options.allocate && options.deallocate);
  return std::make_shared<CallersSegments>(device, std::move(options));
}

}  // namespace blockyard::internal
