#include "transfer/pointers.h"

#include <cstddef>

#include "absl/status/status.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"

namespace blockyard::internal {

static_assert(MemoryKind{BLOCKYARD_MEMORY_PAGEABLE} == MemoryKind::kPageable &&
              MemoryKind{BLOCKYARD_MEMORY_PINNED} == MemoryKind::kPinned &&
              MemoryKind{BLOCKYARD_MEMORY_DEVICE} == MemoryKind::kDevice &&
              MemoryKind{BLOCKYARD_MEMORY_MANAGED} == MemoryKind::kManaged);

#pragma GCC visibility push(default)
extern "C" {

int blockyard_host_register(blockyard_allocator* allocator, void* ptr,
                            size_t bytes) {
  return WithInstance(allocator, [&](Instance& instance) {
    return RegisterHost(instance.allocator, {ToAddress(ptr), bytes});
  });
}

int blockyard_host_unregister(blockyard_allocator* allocator, void* ptr) {
  return WithInstance(allocator, [&](Instance& instance) {
    return UnregisterHost(instance.allocator, ToAddress(ptr));
  });
}

int blockyard_host_get_device_pointer(blockyard_allocator* allocator,
                                      void** device_ptr, void* host_ptr) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    if (device_ptr == nullptr) return NullArgument("device_ptr");
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Address address,
        DeviceAddressOf(instance.allocator, ToAddress(host_ptr)));
    *device_ptr = ToPointer(address);
    return absl::OkStatus();
  });
}

int blockyard_get_pointer_attributes(blockyard_allocator* allocator,
                                     const void* ptr,
                                     blockyard_pointer_attributes* attributes) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(CheckStruct(attributes, "attributes"));
    BLOCKYARD_ASSIGN_OR_RETURN(
        const PointerAttributes found,
        AttributesOf(instance.allocator, ToAddress(ptr)));
    WriteStruct({.kind = static_cast<int>(found.info.kind),
                 .device = found.info.device,
                 .device_ptr = ToPointer(found.info.device_address),
                 .host_ptr = ToPointer(found.info.host_address),
                 .is_block = found.is_block ? 1 : 0},
                *attributes);
    return absl::OkStatus();
  });
}

int blockyard_get_address_range(blockyard_allocator* allocator, const void* ptr,
                                void** base, size_t* bytes) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Range range,
        RequestedRangeOf(instance.allocator, ToAddress(ptr)));
    if (base != nullptr) *base = ToPointer(range.begin);
    if (bytes != nullptr) *bytes = range.bytes;
    return absl::OkStatus();
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace blockyard::internal
