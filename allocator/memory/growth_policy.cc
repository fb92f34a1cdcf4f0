#include "allocator/memory/growth_policy.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"

namespace blockyard::internal {
namespace {

// The driver hands out device memory in multiples of this.
constexpr size_t kDeviceUnit = 2 * kMiB;

constexpr size_t kUsualPageBytes = 16 * kMiB;
constexpr size_t kLeastPageBytes = 8 * kMiB;
constexpr size_t kMostPageBytes = 64 * kMiB;
constexpr size_t kBigStepBytes = 20 * kMiB;

}  // namespace

// Every page costs the same to map, and about two are partly wasted for each
// hole, so their size follows the arena's and the block's. Where that waste
// could fail a request they are smaller. Sizes are powers of two, so that the
// smaller pages end wherever the larger ones would.
PageGrowth LargePagesFor(size_t bytes, const ArenaState& arena) {
  const size_t most = std::clamp(std::bit_floor(arena.capacity / 512),
                                 kLeastPageBytes, kMostPageBytes);
  const auto page = [most](size_t wanted) {
    return std::min(std::max(std::bit_floor(wanted), kUsualPageBytes), most);
  };
  if (bytes >= kMaxMediumBytes) {
    return {.page_bytes = page(std::max(arena.mapped_bytes / 192, bytes / 8)),
            .step_bytes = kBigStepBytes,
            .may_enlarge_last = true};
  }
  // A medium block between big ones may outlive them, and would then pin their
  // pages. A long run of medium blocks fills pages of its own anywhere.
  const bool aside = arena.last_grew_for_big_block;
  const size_t size =
      page(aside ? arena.side_bytes / 64 : arena.mapped_bytes / 256);
  return {.page_bytes = size,
          .step_bytes = std::max(size, kMaxMediumBytes),
          .aside = aside};
}

// What is live at a pause tends to stay, and every later pause and resume pays
// for each page. If it does go, a hole still wastes under 2% of the pool.
size_t ResumedPageBytes(size_t pool_bytes) {
  return std::min(pool_bytes / 128, 4 * kMostPageBytes);
}

std::vector<size_t> CutIntoPages(size_t bytes, PageGrowth growth) {
  const size_t leeway = growth.may_enlarge_last ? growth.page_bytes / 2 : 0;
  std::vector<size_t> pages;
  for (size_t left = bytes; left > 0; left -= pages.back()) {
    pages.push_back(left < growth.page_bytes + leeway ? left
                                                      : growth.page_bytes);
  }
  return pages;
}

// These are PyTorch's sizes, so that a job which fits there fits here.
Growth DeviceSegmentFor(size_t bytes) {
  const size_t least = RoundUp(bytes, kDeviceUnit);
  return {least,
          KindOf(bytes) == kLarge && bytes < 10 * kMiB ? 20 * kMiB : least};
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
