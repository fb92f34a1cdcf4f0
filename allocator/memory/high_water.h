#ifndef BLOCKYARD_ALLOCATOR_MEMORY_HIGH_WATER_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_HIGH_WATER_H_

#include <cstddef>

#include "absl/base/optimization.h"

namespace blockyard::internal {

// The most that a heap has had in use since its cache was last emptied. Unlike
// the peak in the stats, the caller cannot reset it.
class HighWater {
 public:
  size_t bytes() const { return bytes_; }
  // About how far its last eight rises have taken it.
  size_t recent_rise() const { return recent_rise_; }

  void Note(size_t active_bytes) {
    if (ABSL_PREDICT_TRUE(active_bytes <= bytes_)) return;
    recent_rise_ += (active_bytes - bytes_) - (recent_rise_ / 8);
    bytes_ = active_bytes;
  }

 private:
  size_t bytes_ = 0;
  size_t recent_rise_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_HIGH_WATER_H_
