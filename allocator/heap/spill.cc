#include "allocator/heap/spill.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/pools/pool.h"
#include "base/bytes.h"
#include "base/ids.h"

namespace blockyard::internal {

namespace {

// The device may refuse, and then says how much it does have.
constexpr int kMaxGrowths = 8;
// Device memory that a large block leaves when it spills. Smaller blocks are
// often read many times, and it keeps the next few of them off the host.
constexpr size_t kHeadroom = 64 * kMiB;

}  // namespace

Spill::Spill(HeapParts& parts, Pool& pool, Request& request)
    : parts_(parts),
      pool_(pool),
      arena_(pool.SpillArena(request.lane.kind())),
      on_device_(request),
      on_host_{.lane = arena_.lanes.StandInFor(request.lane),
               .stream = request.stream,
               .options = request.options,
               .fit = {.bytes = request.fit.bytes,
                       .alignment = request.fit.alignment}},
      headroom_bytes_(kHeadroom) {}

absl::StatusOr<Answer> Spill::Next(size_t device_room) {
  const size_t bytes = on_host_.fit.bytes;
  const size_t granule = arena_.source->paged()->table().granule();
  const size_t unused =
      RoundDown(std::min(Excess(device_room, headroom_bytes_), bytes), granule);
  is_growing_ =
      on_host_.lane.kind() == kLarge && unused > 0 && growths_++ < kMaxGrowths;
  if (is_growing_) return pool_.large_pages().AddPages(on_device_, unused);

  arena_.lanes.Sweep(&on_host_.lane, parts_.horizons);
  arena_.lanes.AbsorbIdleNeighbours(on_host_.lane);
  on_host_.headroom_bytes = Excess(headroom_bytes_, device_room);
  const size_t room =
      std::min(parts_.memory.spill_budget.Room(), on_host_.device_room);
  absl::StatusOr<Answer> answer =
      arena_.source->Supply(on_host_, room, parts_.horizons);
  if (!answer.ok() || !answer->is_nothing()) return answer;

  if (!on_host_.refusal.ok()) on_device_.refusal = on_host_.refusal;
  if (std::exchange(has_released_, true)) {
    return std::exchange(headroom_bytes_, 0) > 0 ? Answer::StartOver()
                                                 : Answer();
  }
  // Other arenas may hold host pages that they do not use.
  parts_.pools.ReleaseIdleSpill(Excess(on_host_.needed_bytes, room), &arena_);
  on_host_.device_room = SIZE_MAX;
  return Answer::StartOver();
}

}  // namespace blockyard::internal
