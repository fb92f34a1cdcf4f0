#ifndef BLOCKYARD_ALLOCATOR_MEMORY_GROWTH_POLICY_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_GROWTH_POLICY_H_

#include <cstddef>
#include <vector>

#include "base/bytes.h"

namespace blockyard::internal {

// How much memory to take from the driver at a time.

// A block of the large arena is *medium* if it is smaller than this. Several
// share a page, whereas bigger ones get pages cut to their size.
inline constexpr size_t kMaxMediumBytes = 16 * kMiB;

struct PageGrowth {
  size_t page_bytes = 0;
  // A request that lacks less than this is given this much.
  size_t step_bytes = 0;
  // The last page may be up to half a page larger, to save a small one after
  // it.
  bool may_enlarge_last = false;
  // The pages go in a side region; see PageTable.
  bool aside = false;
};

// What the size of an arena's new pages depends on.
struct ArenaState {
  size_t mapped_bytes = 0;
  size_t side_bytes = 0;  // Those of them in side regions.
  size_t capacity = 0;    // The most that the heap expects ever to hold.
  bool last_grew_for_big_block = false;
};

// Pages for a block of `bytes` in a large arena.
PageGrowth LargePagesFor(size_t bytes, const ArenaState& arena);
// The largest page that a pool of `pool_bytes` gets when it resumes.
size_t ResumedPageBytes(size_t pool_bytes);
// The sizes of the pages that add `bytes`.
std::vector<size_t> CutIntoPages(size_t bytes, PageGrowth growth);

struct Growth {
  size_t least_bytes = 0;
  size_t preferred_bytes = 0;
};

// A segment for a block of `bytes`.
Growth DeviceSegmentFor(size_t bytes);
Growth PinnedSegmentFor(size_t bytes);
// The most pinned memory to keep, idle or not, once `peak_bytes` have been in
// use.
size_t MostPinnedBytes(size_t peak_bytes);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_GROWTH_POLICY_H_
