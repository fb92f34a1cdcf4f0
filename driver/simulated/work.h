#ifndef BLOCKYARD_DRIVER_SIMULATED_WORK_H_
#define BLOCKYARD_DRIVER_SIMULATED_WORK_H_

#include <cstdint>

#include "base/range.h"

namespace blockyard::internal::simulated {

// One operation for a stream, by virtual address.
struct Work {
  enum class Kind : uint8_t { kFill, kStamp, kVerify, kCopy, kDelay };

  Kind kind = Kind::kDelay;
  Range range;         // For a copy, the target.
  uint32_t value = 0;  // The byte of a fill; the word of a stamp or verify.
  Address from = 0;    // The source of a copy.
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_WORK_H_
