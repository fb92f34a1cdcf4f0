#ifndef BLOCKYARD_BASE_RANGE_H_
#define BLOCKYARD_BASE_RANGE_H_

#include <algorithm>
#include <cstddef>
#include <vector>

namespace blockyard::internal {

// Host and devices share one address space.
using Address = uintptr_t;

inline Address ToAddress(const void* pointer) {
  return reinterpret_cast<Address>(pointer);
}
inline void* ToPointer(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct Range {
  Address begin = 0;
  size_t bytes = 0;

  Address end() const { return begin + bytes; }
  bool Contains(Address address) const { return address - begin < bytes; }
  bool operator==(const Range&) const = default;
};

// The addresses that are in both ranges. It has no bytes if there are none.
inline Range Intersection(Range a, Range b) {
  const Address begin = std::max(a.begin, b.begin);
  const Address end = std::min(a.end(), b.end());
  return {.begin = begin, .bytes = end > begin ? end - begin : 0};
}

// Appends `range`, or lengthens the last of `ranges` if it ends there.
inline void AppendJoined(Range range, std::vector<Range>& ranges) {
  if (!ranges.empty() && ranges.back().end() == range.begin) {
    ranges.back().bytes += range.bytes;
  } else {
    ranges.push_back(range);
  }
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_RANGE_H_
