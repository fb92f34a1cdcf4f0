#ifndef BLOCKYARD_BASE_BYTES_H_
#define BLOCKYARD_BASE_BYTES_H_

#include <algorithm>
#include <cstddef>

namespace blockyard::internal {

inline constexpr size_t kKiB = size_t{1} << 10;
inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kGiB = size_t{1} << 30;

constexpr size_t RoundDown(size_t value, size_t multiple) {
  return value / multiple * multiple;
}
// Requires that the result fits.
constexpr size_t RoundUp(size_t value, size_t multiple) {
  return RoundDown(value + multiple - 1, multiple);
}

// By how much `value` exceeds `bound`, or 0 if it does not.
constexpr size_t Excess(size_t value, size_t bound) {
  return value - std::min(value, bound);
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_BYTES_H_
