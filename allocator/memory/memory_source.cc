#include "allocator/memory/memory_source.h"

#include <utility>

#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/notifier.h"
#include "base/range.h"

namespace blockyard::internal {

Block* AdmitNewMemory(Block* fresh, const Request& request, Notifier& notifier,
                      Notifier::Draft draft) noexcept {
  Lane& lane = request.lane;
  const Range range = fresh->range();
  Block* merged = lane.Put(fresh, 0);
  // An aligned block would leave unheard memory on both sides, so it is taken
  // only after observers have heard.
  Block* block = request.fit.is_aligned() && !draft.empty()
                     ? nullptr
                     : LaneSet::TakeFit(lane, request.fit);
  if (draft.empty()) return block;

  Block* rest = block == merged ? block->right : merged;
  const Range unused =
      lane.HasFree(rest) ? Intersection(rest->range(), range) : Range();
  if (unused.bytes > 0) {
    Block* withheld = lane.TakeRange(rest, unused);
    withheld->state = Block::State::kWithheld;
    draft.front().notice->withheld = withheld;
  }
  notifier.Post(std::move(draft));
  return block;
}

}  // namespace blockyard::internal
