#include "allocator/pools/pool.h"

#include <cassert>
#include <memory>

#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/page_source.h"
#include "allocator/memory/segment_source.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "stream/fences.h"
#include "stream/timeline.h"

namespace blockyard::internal {

Pool::Pool(MemoryContext& memory, PoolId id, Backing backing,
           const PoolOptions& options, Timeline* graph)
    : small_{.lanes = LaneSet(id, kSmall, backing, memory.blocks)},
      large_{.lanes = LaneSet(id, kLarge, backing, memory.blocks)},
      was_locked_(options.locked),
      graph_(graph),
      state_(options.locked ? State::kLocked : State::kOpen) {
  const std::shared_ptr<SegmentSupplier> supplier =
      options.allocate ? CallersSupplier(memory.device, options)
                       : memory.supplier;
  for (Arena* arena : {&small_, &large_}) {
    if (backing == Backing::kPages) {
      arena->source = std::make_unique<PageSource>(memory, arena->lanes);
    } else {
      arena->source =
          std::make_unique<SegmentSource>(memory, arena->lanes, supplier);
    }
  }
}

void Pool::NoteCapture() {
  assert(!is_released());
  state_ = State::kCaptured;
}

void Pool::Release(Tick now) {
  assert(!is_released());
  state_ = state_ == State::kCaptured ? State::kDraining : State::kReleased;
  released_at_ = now;
}

void Pool::Update(Fences& fences, Tick waited_at) {
  if (graph_ != nullptr && !is_released() && fences.Progress(*graph_, 1) > 0) {
    Release(fences.NextTick());
  }
  if (state_ == State::kDraining && waited_at >= released_at_)
    state_ = State::kReleased;
}

}  // namespace blockyard::internal
