#ifndef BLOCKYARD_TRANSFER_POINTERS_H_
#define BLOCKYARD_TRANSFER_POINTERS_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "base/range.h"
#include "driver/driver.h"

// What a pointer is, and pinning the caller's own memory.
namespace blockyard::internal {

struct PointerAttributes {
  PointerInfo info;  // Host memory has no device.
  bool is_block = false;
};

absl::StatusOr<PointerAttributes> AttributesOf(const Allocator& allocator,
                                               Address address);

// The start and requested size of the live block around `address`.
absl::StatusOr<Range> RequestedRangeOf(const Allocator& allocator,
                                       Address address);

// Where devices reach the pinned or managed memory at `host`.
absl::StatusOr<Address> DeviceAddressOf(const Allocator& allocator,
                                        Address host);

// AlreadyExists if part of `range` is pinned already.
absl::Status RegisterHost(const Allocator& allocator, Range range);
// NotFound unless a registered range starts at `address`.
absl::Status UnregisterHost(const Allocator& allocator, Address address);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_POINTERS_H_
