#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "transfer/peer_access.h"

namespace blockyard::internal {
namespace {

// Like WithDevice, passing `body` the driver once it is safe to call.
template <typename Body>
int WithDriver(Instance* handle, int* device, const Body& body) {
  return WithDevice(handle, device, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(instance.allocator.CheckDevice(*device));
    return body(*instance.driver);
  });
}

int ChangePeerAccess(Instance* handle, int device, int peer, bool enabled) {
  return WithDevice(handle, &device, [&](Instance& instance) {
    peer = ResolveDevice(instance, peer);
    const absl::StatusOr<bool> changed =
        SetPeerAccess(instance.allocator, device, peer, enabled);
    if (!changed.ok() || *changed) return ToCode(changed.status());
    return Fail(
        enabled ? BLOCKYARD_ERROR_PEER_ALREADY_ENABLED
                : BLOCKYARD_ERROR_PEER_NOT_ENABLED,
        absl::StrCat("access from device ", device, " to peer ", peer,
                     enabled ? " is already enabled" : " is not enabled"));
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int blockyard_device_count(blockyard_allocator* allocator, int* count) {
  return WithInstance(allocator, [&](Instance& instance) {
    if (count == nullptr) return NullArgument("count");
    *count = instance.driver->device_count();
    return absl::OkStatus();
  });
}

int blockyard_get_device(blockyard_allocator* allocator, int* device) {
  return WithInstance(allocator, [&](Instance& instance) {
    if (device == nullptr) return NullArgument("device");
    BLOCKYARD_RETURN_IF_ERROR(instance.allocator.CheckProcess());
    *device = ResolveDevice(instance, BLOCKYARD_CURRENT_DEVICE);
    return absl::OkStatus();
  });
}

int blockyard_set_device(blockyard_allocator* allocator, int device) {
  return WithDriver(allocator, &device, [&](Driver& driver) {
    return driver.SetCurrentDevice(device);
  });
}

int blockyard_device_synchronize(blockyard_allocator* allocator, int device) {
  return WithDriver(allocator, &device, [&](Driver& driver) {
    return driver.SynchronizeDevice(device);
  });
}

int blockyard_memory_info(blockyard_allocator* allocator, int device,
                          size_t* free_bytes, size_t* total_bytes) {
  return WithDriver(allocator, &device, [&](Driver& driver) -> absl::Status {
    size_t total = 0;
    if (free_bytes == nullptr) {
      // The total alone needs no context on the device.
      BLOCKYARD_ASSIGN_OR_RETURN(const DeviceInfo info,
                                 driver.Describe(device));
      total = info.total_bytes;
    } else {
      BLOCKYARD_ASSIGN_OR_RETURN(const MemoryInfo info,
                                 driver.QueryMemory(device));
      *free_bytes = info.free_bytes;
      total = info.total_bytes;
    }
    if (total_bytes != nullptr) *total_bytes = total;
    return absl::OkStatus();
  });
}

int blockyard_profiler_start(blockyard_allocator* allocator, int device) {
  return WithDriver(allocator, &device, [&](Driver& driver) {
    return driver.SetProfiling(device, true);
  });
}

int blockyard_profiler_stop(blockyard_allocator* allocator, int device) {
  return WithDriver(allocator, &device, [&](Driver& driver) {
    return driver.SetProfiling(device, false);
  });
}

int blockyard_can_access_peer(blockyard_allocator* allocator, int* can,
                              int device, int peer) {
  return WithDevice(allocator, &device,
                    [&](Instance& instance) -> absl::Status {
                      if (can == nullptr) return NullArgument("can");
                      peer = ResolveDevice(instance, peer);
                      BLOCKYARD_ASSIGN_OR_RETURN(
                          const bool possible,
                          CanAccessPeer(instance.allocator, device, peer));
                      *can = possible ? 1 : 0;
                      return absl::OkStatus();
                    });
}

int blockyard_enable_peer_access(blockyard_allocator* allocator, int device,
                                 int peer) {
  return ChangePeerAccess(allocator, device, peer, true);
}

int blockyard_disable_peer_access(blockyard_allocator* allocator, int device,
                                  int peer) {
  return ChangePeerAccess(allocator, device, peer, false);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace blockyard::internal
