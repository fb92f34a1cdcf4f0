#ifndef BLOCKYARD_TRANSFER_OPERAND_H_
#define BLOCKYARD_TRANSFER_OPERAND_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "base/range.h"
#include "driver/driver.h"

namespace blockyard::internal {

// Host memory is portable, so it belongs to no device.
inline constexpr int kNoDevice = -1;

// Memory that a caller has named for a copy, a fill or a registration.
struct Operand {
  const char* argument = "";  // What the caller's documentation calls it.
  Address address = 0;
  MemoryKind kind = MemoryKind::kPageable;
  int device = kNoDevice;  // Set only for kDevice.
  Address block = 0;       // The start of the live block around it, if any.

  // Such as "dst is memory of device 1".
  std::string Describe() const;
};

// Finds out what `range` is, with no driver call if it lies in a block. Refuses
// a null address, a range that leaves its block, and memory that the allocator
// holds but has not handed out.
absl::StatusOr<Operand> ResolveOperand(const Allocator& allocator, Range range,
                                       const char* argument);

absl::Status NullPointerError(const char* argument);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_OPERAND_H_
