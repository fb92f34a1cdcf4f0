#include "allocator/segment_space.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/block.h"
#include "allocator/lane.h"
#include "allocator/scrap.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/reserve.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"

namespace blockyard::internal {

absl::StatusOr<Range> SegmentSpace::Obtain(size_t bytes, StreamRef stream,
                                           Scrap& undo) const {
  Driver& driver = context_.driver.uncounted();
  Range range = {.bytes = bytes};
  if (options_.allocate) {
    // Made first, as nothing may throw while only `range` knows the memory.
    const auto obtained = std::make_shared<Range>();
    std::function<void()> give_back = GiveBack(obtained);
    range.begin = options_.allocate(bytes, stream);
    if (range.begin == 0) {
      return absl::ResourceExhaustedError("the pool's own allocator refused");
    }
    *obtained = range;
    undo.give_back = std::move(give_back);
    return range;
  }
  if (context_.is_host()) {
    BLOCKYARD_ASSIGN_OR_RETURN(range.begin,
                               driver.AllocatePinned(stream.device, bytes));
  } else {
    BLOCKYARD_ASSIGN_OR_RETURN(range.begin,
                               driver.AllocateSegment(context_.device, bytes));
  }
  undo = Undo(range);
  return range;
}

absl::StatusOr<Block*> SegmentSpace::Add(Range range) {
  context_.blocks.Reserve(1);
  ReserveMore(context_.notices, 1);
  BLOCKYARD_RETURN_IF_ERROR(context_.addresses.Cover(range, kind_));
  absl::Cleanup uncover = [&] { context_.addresses.Uncover(range); };
  Span& segment = segments_[range.begin];
  std::move(uncover).Cancel();

  segment = {.range = range, .first = context_.blocks.New(range, &segment)};
  total_bytes_ += range.bytes;
  context_.counters.reserved_bytes.Add(kind_, range.bytes);
  context_.counters.segments.Add(kind_, 1);
  ++context_.counters.device_allocations;
  context_.notices.push_back(context_.MemoryEvent(Event::Kind::kReserve, range,
                                                  pool_, Backing::kSegments));
  return segment.first;
}

void SegmentSpace::Release(Lane& lane, Block* block) {
  const Range range = block->range();
  context_.scrap.push_back(ScrapFor(range));
  context_.addresses.Uncover(range);
  context_.blocks.Delete(lane.TakeWhole(block));
  segments_.erase(range.begin);
  total_bytes_ -= range.bytes;
}

void SegmentSpace::ReleaseAll() {
  for (const auto& [address, segment] : segments_) {
    context_.scrap.push_back(ScrapFor(segment.range));
  }
}

std::function<void()> SegmentSpace::GiveBack(
    std::shared_ptr<const Range> range) const {
  return [deallocate = options_.deallocate, range = std::move(range),
          device = context_.device] { deallocate(*range, device); };
}

Scrap SegmentSpace::Undo(Range range) const {
  if (options_.allocate) {
    return {.give_back = GiveBack(std::make_shared<Range>(range))};
  }
  if (context_.is_host()) return {.pinned = range.begin};
  return {.segment = range.begin};
}

Scrap SegmentSpace::ScrapFor(Range range) const {
  Scrap scrap = Undo(range);
  scrap.notice = context_.MemoryEvent(Event::Kind::kRelease, range, pool_,
                                      Backing::kSegments);
  scrap.kind = kind_;
  scrap.reserved_bytes = range.bytes;
  scrap.units = 1;
  return scrap;
}

}  // namespace blockyard::internal
