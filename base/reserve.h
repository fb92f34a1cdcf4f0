#ifndef BLOCKYARD_BASE_RESERVE_H_
#define BLOCKYARD_BASE_RESERVE_H_

#include <algorithm>
#include <cstddef>

namespace blockyard::internal {

// Makes room for `count` more elements, in amortized constant time. Called
// before a step that cannot be undone, so that noting the step cannot throw.
template <typename Vector>
void ReserveMore(Vector& vector, size_t count) {
  const size_t needed = vector.size() + count;
  if (needed > vector.capacity()) {
    vector.reserve(std::max(needed, 2 * vector.capacity()));
  }
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_RESERVE_H_
