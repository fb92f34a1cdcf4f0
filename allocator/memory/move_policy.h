#ifndef BLOCKYARD_ALLOCATOR_MEMORY_MOVE_POLICY_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_MOVE_POLICY_H_

#include <cstddef>
#include <cstdint>

#include "allocator/memory/high_water.h"

namespace blockyard::internal {

// Chooses between growing the heap and mapping a new view, when either would
// serve a request. Growing costs memory for good, and a view costs time now.
//
// So the heap may grow until it is some slack above its high-water mark. The
// slack is 1% while moves are few, as in a job that repeats itself and reuses
// its views. It doubles and doubles while moves keep coming, as in a server
// whose sizes never repeat, until the heap has the room to need few of them.
// Only requests are counted and no clock is read, so a job always gets the same
// memory.
class MovePolicy {
 public:
  struct Choice {
    uint64_t request = 0;  // Counts the heap's requests.
    size_t request_bytes = 0;
    size_t active_bytes = 0;    // Before the request.
    size_t reserved_bytes = 0;  // Likewise.
    size_t growth_bytes = 0;    // What growing in place would add.
    size_t saved_bytes = 0;     // How much less a view would add.
    size_t mappings = 0;        // What the view would cost.
  };

  // Whether the heap is within `slack` of the high-water mark after growing.
  static bool IsWithin(double slack, const Choice& choice,
                       const HighWater& high_water);
  // Whether to grow even so, because moving does not pay.
  bool PrefersGrowth(const Choice& choice, const HighWater& high_water);
  void NoteView(const Choice& choice, const HighWater& high_water);

 private:
  void Cool(uint64_t request);

  // Recent mappings of views. Each request takes a little off it.
  double heat_ = 0;
  uint64_t cooled_at_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_MOVE_POLICY_H_
