#include "driver/cuda/cuda_pointers.h"

#include <cuda.h>

#include <array>

#include "base/status_macros.h"

namespace blockyard::internal {
namespace {

// On some systems devices see registered memory at another address, which only
// a context can tell. That of the memory's owner is active already.
absl::Status FindPinnedAddresses(const CudaContexts& cuda, CUcontext owner,
                                 Address address, PointerInfo& info) {
  std::array attributes = {CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                           CU_POINTER_ATTRIBUTE_HOST_POINTER};
  std::array<void*, 2> values = {&info.device_address, &info.host_address};
  const auto& query = cuda.api().pointer_get_attributes;
  return cuda.Check(cuda.CallIn(owner, query, unsigned{attributes.size()},
                                attributes.data(), values.data(), address),
                    query.name());
}

}  // namespace

absl::StatusOr<PointerInfo> DescribeCudaPointer(const CudaContexts& cuda,
                                                Address address) {
  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  CUcontext owner = nullptr;
  std::array attributes = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT};
  std::array<void*, 4> values = {&type, &managed, &device,
                                 static_cast<void*>(&owner)};
  const absl::Status status = cuda.CallWithoutContext(
      cuda.api().pointer_get_attributes, unsigned{attributes.size()},
      attributes.data(), values.data(), address);
  if (absl::IsInvalidArgument(status) || (status.ok() && type == 0)) {
    return PointerInfo{.host_address = address};
  }
  BLOCKYARD_RETURN_IF_ERROR(status);

  PointerInfo info = {
      .device = device, .device_address = address, .host_address = address};
  if (managed != 0) {
    info.kind = MemoryKind::kManaged;
  } else if (type == CU_MEMORYTYPE_HOST) {
    info.kind = MemoryKind::kPinned;
    if (owner != nullptr) {
      BLOCKYARD_RETURN_IF_ERROR(
          FindPinnedAddresses(cuda, owner, address, info));
    }
  } else {
    info.kind = MemoryKind::kDevice;
    info.host_address = 0;
  }
  return info;
}

}  // namespace blockyard::internal
