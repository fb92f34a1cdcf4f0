#include "transfer/copy.h"

#include <array>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "transfer/operand.h"

namespace blockyard::internal {
namespace {

constexpr bool WritesDevice(CopyKind direction) {
  return direction == CopyKind::kHostToDevice ||
         direction == CopyKind::kDeviceToDevice;
}

constexpr bool ReadsDevice(CopyKind direction) {
  return direction == CopyKind::kDeviceToHost ||
         direction == CopyKind::kDeviceToDevice;
}

constexpr CopyKind DirectionOf(bool reads_device, bool writes_device) {
  if (writes_device) {
    return reads_device ? CopyKind::kDeviceToDevice : CopyKind::kHostToDevice;
  }
  return reads_device ? CopyKind::kDeviceToHost : CopyKind::kHostToHost;
}

constexpr const char* Side(bool device) { return device ? "device" : "host"; }

// Both the host and the devices reach pinned and managed memory.
constexpr bool CanBeOnSide(const Operand& operand, bool device) {
  return operand.kind != (device ? MemoryKind::kPageable : MemoryKind::kDevice);
}

absl::Status CheckDirection(const Operand& to, const Operand& from,
                            CopyKind direction) {
  if (direction == CopyKind::kInferred) return absl::OkStatus();
  const bool to_fits = CanBeOnSide(to, WritesDevice(direction));
  if (to_fits && CanBeOnSide(from, ReadsDevice(direction))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("direction is ", Side(ReadsDevice(direction)), " to ",
                   Side(WritesDevice(direction)), ", but ",
                   (to_fits ? from : to).Describe()));
}

// Telling the driver saves it a lookup, but only the plain truth will do.
CopyKind TrueDirection(const Operand& to, const Operand& from) {
  if (to.kind == MemoryKind::kManaged || from.kind == MemoryKind::kManaged) {
    return CopyKind::kInferred;
  }
  return DirectionOf(from.kind == MemoryKind::kDevice,
                     to.kind == MemoryKind::kDevice);
}

absl::Status CheckOnDevice(const Operand& operand, int device) {
  if (operand.device == device || operand.kind == MemoryKind::kManaged) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      operand.argument, "_device is ", device, ", but ", operand.Describe()));
}

absl::Status CheckReachable(const Operand& operand) {
  if (operand.kind != MemoryKind::kPageable) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(operand.Describe(), ", which no device can reach"));
}

bool Overlap(Address a, Address b, size_t bytes) {
  return Range{a, bytes}.Contains(b) || Range{b, bytes}.Contains(a);
}

// The usual async copy, between blocks and on a stream that has been recorded
// lately, with one lookup for each block. Gives nothing for any other, having
// at most recorded the stream, which does no harm.
std::optional<absl::Status> TryQuickCopy(Allocator& allocator, Address dst,
                                         Address src, size_t bytes,
                                         CopyKind direction, void* handle) {
  StreamRef stream = {.handle = handle};
  if (stream.is_default()) stream.device = allocator.AmbientDevice();
  const std::optional<QuickUse> to = allocator.TryUse({dst, bytes}, stream);
  if (!to.has_value() || Overlap(dst, src, bytes)) return std::nullopt;
  const std::optional<QuickUse> from = allocator.TryUse({src, bytes}, stream);
  if (!from.has_value()) return std::nullopt;

  stream = to->stream;
  const auto is_local = [&stream](const QuickUse& use) {
    return use.device == kHostDevice || use.device == stream.device;
  };
  const CopyKind truth =
      DirectionOf(from->device != kHostDevice, to->device != kHostDevice);
  if (!is_local(*to) || !is_local(*from) ||
      (direction != truth && direction != CopyKind::kInferred)) {
    return std::nullopt;
  }
  return allocator.driver().Copy(dst, src, bytes, truth, stream);
}

absl::Status CopyOperands(Allocator& allocator, const Operand& to,
                          const Operand& from, size_t bytes, Timing timing) {
  if (Overlap(to.address, from.address, bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat(to.argument, " and ", from.argument, " overlap"));
  }
  Driver& driver = allocator.driver();
  const CopyKind direction = TrueDirection(to, from);
  return Submit(allocator, std::array{to, from}, timing, [&](StreamRef stream) {
    if (direction == CopyKind::kDeviceToDevice && to.device != from.device) {
      return driver.CopyPeer(to.address, to.device, from.address, from.device,
                             bytes, stream);
    }
    return driver.Copy(to.address, from.address, bytes, direction, stream);
  });
}

}  // namespace

absl::Status Copy(Allocator& allocator, Address dst, Address src, size_t bytes,
                  CopyKind direction, Timing timing) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  if (bytes == 0) return absl::OkStatus();
  if (timing.has_value()) {
    std::optional<absl::Status> status =
        TryQuickCopy(allocator, dst, src, bytes, direction, *timing);
    if (status.has_value()) return *std::move(status);
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand to,
                             ResolveOperand(allocator, {dst, bytes}, "dst"));
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand from,
                             ResolveOperand(allocator, {src, bytes}, "src"));
  BLOCKYARD_RETURN_IF_ERROR(CheckDirection(to, from, direction));
  return CopyOperands(allocator, to, from, bytes, timing);
}

absl::Status CopyPeer(Allocator& allocator, Address dst, int dst_device,
                      Address src, int src_device, size_t bytes,
                      Timing timing) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckDevice(dst_device, "dst_device"));
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckDevice(src_device, "src_device"));
  if (bytes == 0) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand to,
                             ResolveOperand(allocator, {dst, bytes}, "dst"));
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand from,
                             ResolveOperand(allocator, {src, bytes}, "src"));
  BLOCKYARD_RETURN_IF_ERROR(CheckOnDevice(to, dst_device));
  BLOCKYARD_RETURN_IF_ERROR(CheckOnDevice(from, src_device));
  return CopyOperands(allocator, to, from, bytes, timing);
}

absl::Status CopyToSymbol(Allocator& allocator, Range symbol, size_t offset,
                          Range source, CopyKind direction, Timing timing) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  if (direction != CopyKind::kInferred && !WritesDevice(direction)) {
    return absl::InvalidArgumentError(
        "direction must end at the device for a copy to a symbol");
  }
  if (offset > symbol.bytes || source.bytes > symbol.bytes - offset) {
    return absl::InvalidArgumentError(absl::StrCat(
        "symbol is too short: ", source.bytes, " bytes at offset ", offset,
        " would run past the end of its ", symbol.bytes, " bytes"));
  }
  if (source.bytes == 0) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(
      Operand to, ResolveOperand(allocator, symbol, "symbol.address"));
  if (to.kind == MemoryKind::kPageable) {
    return absl::InvalidArgumentError(
        absl::StrCat(to.Describe(),
                     "; pass what cudaGetSymbolAddress gives, not &variable"));
  }
  to.address += offset;
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand from,
                             ResolveOperand(allocator, source, "src"));
  BLOCKYARD_RETURN_IF_ERROR(CheckDirection(to, from, direction));
  return CopyOperands(allocator, to, from, source.bytes, timing);
}

absl::Status Fill(Allocator& allocator, Range dst, uint8_t value,
                  Timing timing) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
  if (dst.bytes == 0) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(const Operand to,
                             ResolveOperand(allocator, dst, "dst"));
  BLOCKYARD_RETURN_IF_ERROR(CheckReachable(to));
  Driver& driver = allocator.driver();
  if (to.kind == MemoryKind::kPinned && to.block == 0) {
    // Devices may see registered memory at another address.
    BLOCKYARD_ASSIGN_OR_RETURN(const PointerInfo info,
                               driver.DescribePointer(dst.begin));
    dst.begin = info.device_address;
  }
  return Submit(allocator, {&to, 1}, timing, [&](StreamRef stream) {
    return driver.Fill(dst, value, stream);
  });
}

}  // namespace blockyard::internal
