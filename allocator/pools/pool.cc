#include "allocator/pools/pool.h"

#include <algorithm>
#include <cassert>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/page_source.h"
#include "allocator/memory/segment_source.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/memory/spill_source.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/reserve.h"
#include "stream/timeline.h"

namespace blockyard::internal {

Pool::Pool(MemoryContext& memory, PoolId id, Backing backing,
           const PoolOptions& options, bool is_graphs_own)
    : memory_(memory),
      small_{.lanes = LaneSet(id, kSmall, backing, memory.blocks)},
      large_{.lanes = LaneSet(id, kLarge, backing, memory.blocks)},
      was_locked_(options.locked),
      has_whole_segments_(options.whole_segments),
      is_graphs_own_(is_graphs_own),
      has_graph_lifetimes_(memory.info.has_graph_lifetimes),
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
  memory.pool_bytes.try_emplace(id);
}

Arena& Pool::SpillArena(SizeKind kind) {
  assert(backing() == Backing::kPages);
  if (spill_[kind] == nullptr) {
    // NOLINTNEXTLINE(modernize-make-unique): a LaneSet cannot be moved.
    std::unique_ptr<Arena> made(
        new Arena{.lanes = LaneSet(arena(kind).lanes, memory_.blocks)});
    made->source = std::make_unique<SpillSource>(memory_, made->lanes,
                                                 *arena(kind).source->paged());
    spill_[kind] = std::move(made);
  }
  return *spill_[kind];
}

bool Pool::has_spill() const {
  return std::ranges::any_of(spill_, [](const auto& arena) {
    return arena != nullptr && !arena->source->empty();
  });
}

void Pool::ForEachArena(absl::FunctionRef<void(Arena&)> visit) {
  for (Arena* arena :
       {&small_, &large_, spill_[kSmall].get(), spill_[kLarge].get()}) {
    if (arena != nullptr) visit(*arena);
  }
}

void Pool::ForEachArena(absl::FunctionRef<void(const Arena&)> visit) const {
  const_cast<Pool*>(this)->ForEachArena(absl::FunctionRef<void(Arena&)>(visit));
}

void Pool::NoteCapture(Timeline& graph) {
  assert(!is_released());
  if (Serves(graph)) return;
  ReserveMore(graphs_, 1);
  // Without graph lifetimes, the list would only ever grow.
  std::erase_if(graphs_, [this](const Timeline* earlier) {
    return !has_graph_lifetimes_ || earlier->is_destroyed_graph();
  });
  graphs_.push_back(&graph);
  state_ = State::kCaptured;
}

void Pool::Release(Tick now) {
  assert(!is_released());
  state_ = state_ == State::kCaptured ? State::kDraining : State::kReleased;
  released_at_ = now;
}

void Pool::Update(Tick waited_at) {
  if (!graphs_may_use()) return;
  std::erase_if(graphs_, [](const Timeline* graph) {
    return graph->is_destroyed_graph();
  });
  // A graph counts as destroyed only once all its launches have ended.
  const bool all_destroyed =
      graphs_.empty() && (has_graph_lifetimes_ || is_graphs_own_);
  const bool is_over = state_ == State::kDraining
                           ? all_destroyed || waited_at >= released_at_
                           : all_destroyed && is_graphs_own_;
  if (!is_over) return;
  state_ = State::kReleased;
  graphs_.clear();
}

}  // namespace blockyard::internal
