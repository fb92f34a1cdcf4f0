#include "allocator/heap/spill_trimmer.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

constexpr uint64_t kRequestsBetweenLooks = 1024;
// This takes about 3 ms to give back, so no request pays for much.
constexpr size_t kBytesAtOnce = 64 * kMiB;
constexpr uint64_t kRequestsBetweenReleases = 64;

}  // namespace

void SpillTrimmer::NoteSpill() {
  ++parts_.memory.counters.spills;
  last_spill_ = std::chrono::steady_clock::now();
  parts_.cache.InterruptAfter(kRequestsBetweenLooks);
}

void SpillTrimmer::Trim(Timeline& stream) {
  parts_.cache.InterruptAfter(kRequestsBetweenLooks);
  const bool is_over = std::chrono::steady_clock::now() - last_spill_ >=
                       parts_.options.spill_idle_time;
  if (!is_over && parts_.memory.spill_budget.Overdraft() == 0) return;
  if (!parts_.pools.HasSpill()) {
    parts_.cache.InterruptAfter(std::nullopt);
    return;
  }
  if (stream.kind == Timeline::Kind::kForeign) parts_.fences.FenceNow(stream);
  parts_.pending.Collect();
  if (parts_.pools.ReleaseIdleSpill(kBytesAtOnce, nullptr) > 0)
    parts_.cache.InterruptAfter(kRequestsBetweenReleases);
}

}  // namespace blockyard::internal
