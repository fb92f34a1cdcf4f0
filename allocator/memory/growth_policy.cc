#include "allocator/memory/growth_policy.h"

#include <algorithm>
#include <cstddef>

#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"

namespace blockyard::internal {
namespace {

// The driver hands out device memory in multiples of this.
constexpr size_t kDeviceUnit = 2 * kMiB;

}  // namespace

PageGrowth LargePagesFor(size_t bytes, size_t peak_bytes, size_t free_bytes,
                         size_t limit_bytes) {
  // Every page costs the same to map, and about two are partly wasted for each
  // hole, so their size follows the heap's and the block's. Under a limit, that
  // waste could fail a request.
  const size_t most = std::clamp(limit_bytes / 256, 8 * kMiB, 64 * kMiB);
  const size_t usual = std::min(std::max(peak_bytes / 128, 12 * kMiB), most);

  // Rounding growth up saves calls, but adds to what the holes waste already.
  const size_t allowed = std::max(peak_bytes / 160, 24 * kMiB);
  const size_t wasted = free_bytes - std::min(free_bytes, bytes);
  const size_t spare = allowed - std::min(allowed, wasted);
  return {.page_bytes = std::clamp(bytes / 32, usual, most),
          .step_bytes = std::clamp(spare, kDeviceUnit, usual)};
}

// A segment of just the right size is useless to the next, slightly larger
// request, and many small segments strand more than a few large ones. So add
// headroom, but only a few percent of the arena at a time.
Growth DeviceSegmentFor(size_t bytes, size_t arena_bytes) {
  const size_t least = RoundUp(bytes, kDeviceUnit);
  if (KindOf(bytes) == kSmall) return {least, least};
  const size_t shared = bytes < 10 * kMiB ? 20 * kMiB : 0;
  const size_t roomy = least + std::min(least, arena_bytes / 16);
  return {least,
          RoundUp(std::max({shared, roomy, arena_bytes / 32}), kDeviceUnit)};
}

// Pinned memory is scarce and slow to get, so large blocks get no extra.
Growth PinnedSegmentFor(size_t bytes) {
  const size_t least = RoundUp(bytes, 32 * kKiB);
  return {least, KindOf(bytes) == kSmall ? 2 * kMiB : least};
}

size_t MostPinnedBytes(size_t peak_bytes) {
  return (2 * peak_bytes) + (32 * kMiB);
}

}  // namespace blockyard::internal
