#ifndef BLOCKYARD_DRIVER_ARGUMENT_CHECKS_H_
#define BLOCKYARD_DRIVER_ARGUMENT_CHECKS_H_

// Checks and errors that the GPU drivers share.

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/range.h"
#include "driver/driver.h"

namespace blockyard::internal {

// Out of line, to keep the check below small enough to inline.
[[gnu::cold, gnu::noinline]] inline absl::Status NoSuchDeviceError(
    int device, int device_count) {
  return absl::InvalidArgumentError(
      absl::StrCat("device ", device, " does not exist: the device count is ",
                   device_count));
}

inline absl::Status CheckDeviceExists(int device, int device_count) {
  if (device >= 0 && device < device_count) return absl::OkStatus();
  return NoSuchDeviceError(device, device_count);
}

inline bool StartsOrEndsPinned(Driver& driver, Range range) {
  const auto is_pinned = [&driver](Address address) {
    const absl::StatusOr<PointerInfo> info = driver.DescribePointer(address);
    return info.ok() && info->kind == MemoryKind::kPinned;
  };
  return range.bytes > 0 &&
         (is_pinned(range.begin) || is_pinned(range.end() - 1));
}

inline absl::Status AlreadyPinnedError() {
  return absl::AlreadyExistsError("the host memory is pinned already");
}

inline absl::Status NotRegisteredError() {
  return absl::NotFoundError("no registered host memory starts there");
}

inline absl::Status DefaultStreamError() {
  return absl::InvalidArgumentError("the stream must not be a default stream");
}

inline absl::Status OwnPeerError(int device) {
  return absl::InvalidArgumentError(
      absl::StrCat("device ", device, " cannot be its own peer"));
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_ARGUMENT_CHECKS_H_
