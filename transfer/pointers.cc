#include "transfer/pointers.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "allocator/types.h"
#include "base/status_macros.h"
#include "transfer/operand.h"

namespace blockyard::internal {

absl::StatusOr<PointerAttributes> AttributesOf(const Allocator& allocator,
                                               Address address) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  if (address == 0) return NullPointerError("ptr");
  if (const std::optional<BlockInfo> block = allocator.FindBlock(address)) {
    const PointerInfo info =
        block->device == kHostDevice
            ? PointerInfo{MemoryKind::kPinned, kNoDevice, address, address}
            : PointerInfo{MemoryKind::kDevice, block->device, address, 0};
    return PointerAttributes{info, /*is_block=*/true};
  }
  BLOCKYARD_ASSIGN_OR_RETURN(PointerInfo info,
                             allocator.driver().DescribePointer(address));
  if (info.kind == MemoryKind::kPinned) info.device = kNoDevice;
  return PointerAttributes{info};
}

absl::StatusOr<Range> RequestedRangeOf(const Allocator& allocator,
                                       Address address) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  if (address == 0) return NullPointerError("ptr");
  const std::optional<BlockInfo> block = allocator.FindBlock(address);
  if (!block) {
    return absl::NotFoundError(
        absl::StrCat("ptr (0x", absl::Hex(address), ") lies in no live block"));
  }
  return Range{block->range.begin, block->requested_bytes};
}

absl::StatusOr<Address> DeviceAddressOf(const Allocator& allocator,
                                        Address host) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand operand,
                             ResolveOperand(allocator, {host, 0}, "host_ptr"));
  if (operand.kind == MemoryKind::kPageable ||
      operand.kind == MemoryKind::kDevice) {
    return absl::InvalidArgumentError(absl::StrCat(
        operand.Describe(), ", not pinned or registered host memory"));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const PointerAttributes attributes,
                             AttributesOf(allocator, host));
  return attributes.info.device_address;
}

absl::Status RegisterHost(const Allocator& allocator, Range range) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand operand,
                             ResolveOperand(allocator, range, "ptr"));
  if (range.bytes == 0) return absl::InvalidArgumentError("bytes is 0");
  if (operand.kind == MemoryKind::kPinned) {
    return absl::AlreadyExistsError(
        absl::StrCat(operand.Describe(), " already"));
  }
  if (operand.kind != MemoryKind::kPageable) {
    return absl::InvalidArgumentError(
        absl::StrCat(operand.Describe(), ", which cannot be registered"));
  }
  const RelaxedCaptureScope relaxed(allocator.driver());
  return allocator.driver().RegisterHost(allocator.AmbientDevice(), range);
}

absl::Status UnregisterHost(const Allocator& allocator, Address address) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  if (address == 0) return NullPointerError("ptr");
  const RelaxedCaptureScope relaxed(allocator.driver());
  absl::Status status =
      allocator.driver().UnregisterHost(allocator.AmbientDevice(), address);
  if (!absl::IsNotFound(status)) return status;
  return absl::NotFoundError(
      absl::StrCat("ptr (0x", absl::Hex(address),
                   ") is not the start of registered host memory"));
}

}  // namespace blockyard::internal
