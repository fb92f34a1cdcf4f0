#ifndef BLOCKYARD_ALLOCATOR_HEAP_SPILL_H_
#define BLOCKYARD_ALLOCATOR_HEAP_SPILL_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "allocator/blocks/lane.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/pools/pool.h"

namespace blockyard::internal {

// The last step of a miss: it serves the request from host pages, as far as the
// device falls short.
class Spill {
 public:
  // `request` is the one that the device could not serve. Requires that the
  // pool may spill.
  Spill(HeapParts& parts, Pool& pool, Request& request);

  // `device_room` is how far the heap may still grow on the device.
  absl::StatusOr<Answer> Next(size_t device_room);
  // The lane of a block that it has found, or that its action has.
  Lane& lane() const { return is_growing_ ? on_device_.lane : on_host_.lane; }

 private:
  HeapParts& parts_;
  Pool& pool_;
  Arena& arena_;
  Request& on_device_;
  Request on_host_;
  size_t headroom_bytes_;
  int growths_ = 0;
  bool is_growing_ = false;  // Its last action adds device pages.
  bool has_released_ = false;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_SPILL_H_
