#ifndef BLOCKYARD_ALLOCATOR_HEAP_SPILL_TRIMMER_H_
#define BLOCKYARD_ALLOCATOR_HEAP_SPILL_TRIMMER_H_

#include <chrono>

#include "allocator/heap/heap_parts.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Gives host pages back once the device is no longer short. A job may by then
// make nothing but hits, so while there are such pages, a request now and then
// is sent down the slow path to look at the clock.
class SpillTrimmer {
 public:
  explicit SpillTrimmer(HeapParts& parts) : parts_(parts) {}

  void NoteSpill();
  bool IsDue() const { return parts_.cache.is_interrupted(); }
  // `stream` is that of the request. The thread must be in relaxed capture
  // mode.
  void Trim(Timeline& stream);

 private:
  HeapParts& parts_;
  std::chrono::steady_clock::time_point last_spill_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_SPILL_TRIMMER_H_
