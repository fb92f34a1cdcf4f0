#include "transfer/operand.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/status_macros.h"

namespace blockyard::internal {

std::string Operand::Describe() const {
  switch (kind) {
    case MemoryKind::kDevice:
      return absl::StrCat(argument, " is memory of device ", device);
    case MemoryKind::kManaged:
      return absl::StrCat(argument, " is managed memory");
    case MemoryKind::kPinned:
      return absl::StrCat(argument, " is pinned host memory");
    case MemoryKind::kPageable:
      break;
  }
  return absl::StrCat(argument, " is pageable host memory");
}

absl::StatusOr<Operand> ResolveOperand(const Allocator& allocator, Range range,
                                       const char* argument) {
  if (range.begin == 0) return NullPointerError(argument);

  if (const std::optional<BlockInfo> block = allocator.FindBlock(range.begin)) {
    if (block->is_paused) {
      return absl::FailedPreconditionError(
          absl::StrCat(argument, " lies in pool ", block->pool, " of device ",
                       block->device, ", which is paused; resume it first"));
    }
    const size_t offset = range.begin - block->range.begin;
    if (offset > block->requested_bytes ||
        range.bytes > block->requested_bytes - offset) {
      return absl::InvalidArgumentError(absl::StrCat(
          argument, " is too short: ", range.bytes, " bytes at offset ", offset,
          " would run past the end of its block of ", block->requested_bytes,
          " bytes"));
    }
    if (block->device == kHostDevice) {
      return Operand{argument, range.begin, MemoryKind::kPinned, kNoDevice,
                     block->range.begin};
    }
    return Operand{argument, range.begin, MemoryKind::kDevice, block->device,
                   block->range.begin};
  }

  if (range.bytes > UINTPTR_MAX - range.begin) {
    return absl::InvalidArgumentError(
        absl::StrCat(range.bytes, " bytes from ", argument,
                     " would run past the end of the address space"));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const PointerInfo info,
                             allocator.driver().DescribePointer(range.begin));
  if (info.kind != MemoryKind::kPageable && allocator.Holds({range.begin, 1})) {
    return absl::NotFoundError(absl::StrCat(
        argument, " (0x", absl::Hex(range.begin),
        ") lies in cached memory but in no live block; was it freed?"));
  }
  return Operand{argument, range.begin, info.kind,
                 info.kind == MemoryKind::kDevice ? info.device : kNoDevice};
}

absl::Status NullPointerError(const char* argument) {
  return absl::InvalidArgumentError(absl::StrCat(argument, " is null"));
}

}  // namespace blockyard::internal
