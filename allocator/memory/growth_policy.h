#ifndef BLOCKYARD_ALLOCATOR_MEMORY_GROWTH_POLICY_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_GROWTH_POLICY_H_

#include <cstddef>

// How much memory to take from the driver at a time.
namespace blockyard::internal {

struct Growth {
  size_t least_bytes = 0;
  size_t preferred_bytes = 0;
};

struct PageGrowth {
  size_t page_bytes = 0;
  // A request that lacks less than this is given this much, as one page.
  size_t step_bytes = 0;
};

// Pages for a large block of `bytes`, in a heap that has had `peak_bytes` in
// use. The block's stream has `free_bytes`, in pieces too small for it.
PageGrowth LargePagesFor(size_t bytes, size_t peak_bytes, size_t free_bytes,
                         size_t limit_bytes);

// A segment for a block of `bytes`, in an arena that holds `arena_bytes`.
Growth DeviceSegmentFor(size_t bytes, size_t arena_bytes);
Growth PinnedSegmentFor(size_t bytes);
// The most pinned memory to keep, idle or not, once `peak_bytes` have been in
// use.
size_t MostPinnedBytes(size_t peak_bytes);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_GROWTH_POLICY_H_
