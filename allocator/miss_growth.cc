// The steps of a miss that map or get memory.

#include <algorithm>
#include <cstddef>
#include <list>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/growth_policy.h"
#include "allocator/heap.h"
#include "allocator/heap_context.h"
#include "allocator/miss.h"
#include "allocator/page_space.h"
#include "allocator/scrap.h"
#include "allocator/segment_space.h"
#include "allocator/stitch_plan.h"
#include "allocator/view_cache.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/spin_lock.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "stats/counters.h"
#include "stream/timeline.h"

namespace blockyard::internal {

Miss::Result Miss::MoveOrGrow(bool may_grow) {
  if (arena_.pages() != nullptr) return PlaceOnPages(may_grow);
  return may_grow ? GrowSegments() : nullptr;
}

Miss::Result Miss::PlaceOnPages(bool may_grow) {
  const Counters& counters = heap_.context_.counters;
  heap_.high_water_bytes_ = std::max(heap_.high_water_bytes_,
                                     counters.active_bytes.current() + bytes_);
  const PageSpace& space = *arena_.pages();
  const PageGrowth growth = ChoosePages();

  // Each round either grows, or learns that the device has less room.
  while (true) {
    const size_t room = may_grow ? Room() : 0;
    PageSpace::Site site = space.BestSite(bytes_, lane_, arena_.idle());
    if (ViewCache* views =
            arena_.pool().is_fixed() ? nullptr : arena_.views()) {
      const StitchSources sources =
          FindStitchSources(space, lane_, arena_.idle());
      if (Block* block = views->Reuse(bytes_, sources)) return block;

      const size_t in_place = std::max(site.missing_bytes, growth.step_bytes);
      const bool must_move = site.missing_bytes > room;
      if (must_move || !MaySkipMove(*views, in_place)) {
        const StitchPlan plan = PlanStitch(bytes_, sources);
        if (plan.bytes == bytes_) {
          MakeRoomIn(*views);  // If it is still full, too many beat failing.
          Result moved = views->Map(plan);
          // Out of addresses for a view, it may still grow in place.
          if (must_move || !absl::IsResourceExhausted(moved.status()))
            return moved;
        } else if (const size_t missing =
                       RoundUp(bytes_ - plan.bytes, space.granule());
                   must_move ? missing < site.missing_bytes
                             : missing + growth.step_bytes < in_place) {
          site = {.gap = space.FirstGap(missing), .missing_bytes = missing};
        }
      }
    }
    needed_bytes_ = site.missing_bytes;
    if (needed_bytes_ > room) return nullptr;
    BLOCKYARD_RETURN_IF_ERROR(GrowPages(site, growth));
    if (Block* block = TakeFree()) return block;
  }
}

PageGrowth Miss::ChoosePages() const {
  const size_t granule = arena_.pages()->granule();
  if (arena_.kind() == kSmall) return {granule, granule};
  PageGrowth growth = {heap_.options_.page_size, heap_.options_.page_size};
  if (growth.page_bytes == 0) {
    size_t free_bytes = 0;
    for (const Lane* lane : {&lane_, &arena_.idle()}) {
      lane->lists().ForEach(
          0, [&](const Block* block) { free_bytes += block->bytes; });
    }
    growth = LargePagesFor(bytes_, heap_.high_water_bytes_, free_bytes,
                           heap_.limit_);
  }
  return {RoundUp(growth.page_bytes, granule),
          RoundUp(growth.step_bytes, granule)};
}

bool Miss::MaySkipMove(ViewCache& views, size_t growth) {
  // A little slack saves many moves.
  const size_t reserved = heap_.context_.counters.reserved_bytes.current();
  if (static_cast<double>(reserved + growth) <=
      static_cast<double>(heap_.high_water_bytes_) *
          (1 + heap_.options_.slack)) {
    return true;
  }
  return !MakeRoomIn(views);
}

bool Miss::MakeRoomIn(ViewCache& views) {
  views.Trim([this](Timeline& stream, Tick tick) {
    return heap_.Horizon(stream, tick);
  });
  return !views.IsFull();
}

absl::Status Miss::GrowPages(PageSpace::Site site, PageGrowth growth) {
  size_t bytes = std::max(site.missing_bytes, growth.step_bytes);
  if (bytes > Room() || (site.gap != nullptr && bytes > site.gap->bytes)) {
    bytes = site.missing_bytes;
  }
  const absl::StatusOr<Block*> block =
      arena_.pages()->Grow(site.gap, bytes, growth.page_bytes);
  if (!block.ok()) return NoteRefusal(block.status(), bytes);
  lane_.Put(*block, 0);
  return absl::OkStatus();
}

Miss::Result Miss::GrowSegments() {
  HeapContext& context = heap_.context_;
  SegmentSpace& space = *arena_.segments();
  while (true) {
    const Growth growth = context.is_host()
                              ? PinnedSegmentFor(bytes_)
                              : DeviceSegmentFor(bytes_, space.total_bytes());
    needed_bytes_ = growth.least_bytes;
    if (needed_bytes_ > Room()) return nullptr;
    // Spare room in a segment cannot be given back, so take none when memory is
    // short, or when the segment could not be split.
    const size_t bytes = growth.preferred_bytes <= Room() / 4 &&
                                 growth.preferred_bytes < heap_.max_split_size_
                             ? growth.preferred_bytes
                             : growth.least_bytes;

    std::list<Scrap> undo(1);
    const absl::Cleanup give_back = [&] {
      context.scrap.splice(context.scrap.end(), undo);
    };
    absl::StatusOr<Range> range;
    heap_.promised_bytes_ += bytes;
    {
      const absl::Cleanup settle = [&] { heap_.promised_bytes_ -= bytes; };
      const Unlocked unlocked(heap_.lock_, heap_.unlocked_calls_);
      range = space.Obtain(bytes, stream_, undo.front());
    }
    ++context.counters.driver_calls;
    if (!range.ok()) {
      undo.clear();
      BLOCKYARD_RETURN_IF_ERROR(NoteRefusal(range.status(), bytes));
      continue;
    }
    heap_.context_device_ = stream_.device;
    context.blocks.Reserve(2);
    BLOCKYARD_ASSIGN_OR_RETURN(Block * block, space.Add(*range));
    undo.clear();
    lane_.Put(block, 0);
    return lane_.Take(block, KeepsWhole(*block) ? block->bytes : bytes_);
  }
}

size_t Miss::Room() const {
  const size_t held =
      heap_.context_.counters.reserved_bytes.current() + heap_.promised_bytes_;
  const size_t most = std::min(heap_.limit_, heap_.context_.info.total_bytes);
  return std::min(most - std::min(most, held), device_room_);
}

absl::Status Miss::NoteRefusal(const absl::Status& error, size_t bytes) {
  if (!absl::IsResourceExhausted(error)) return error;
  refusal_ = error;
  device_room_ = bytes - 1;
  // Gives back the pages that were had before the refusal.
  BLOCKYARD_RETURN_IF_ERROR(heap_.Flush());
  if (!heap_.context_.is_host()) {
    const absl::StatusOr<MemoryInfo> memory =
        heap_.context_.driver->QueryMemory(heap_.device());
    if (memory.ok()) device_room_ = std::min(device_room_, memory->free_bytes);
  }
  return absl::OkStatus();
}

}  // namespace blockyard::internal
