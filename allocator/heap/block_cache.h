#ifndef BLOCKYARD_ALLOCATOR_HEAP_BLOCK_CACHE_H_
#define BLOCKYARD_ALLOCATOR_HEAP_BLOCK_CACHE_H_

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/base/optimization.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/heap/route_table.h"
#include "allocator/memory/memory_context.h"
#include "allocator/reuse/pending_blocks.h"
#include "allocator/reuse/return_block.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stream/fences.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// The hit path: hands out blocks from a stream's lane, takes them back, and
// counts them. Each Try method that fails has changed nothing that a caller can
// see, and leaves the call to the slow path.
class BlockCache {
 public:
  // `red_zone` bytes stay unused after each block, so that a checker sees an
  // overrun.
  BlockCache(MemoryContext& memory, Fences& fences, StreamTable& streams,
             PendingBlocks& pending, size_t red_zone)
      : red_zone_(red_zone),
        memory_(memory),
        fences_(fences),
        streams_(streams),
        pending_(pending) {}

  RouteTable& routes() { return routes_; }
  // The size of the block for a request of `bytes`.
  size_t Rounded(size_t bytes) const {
    return RoundUp(bytes + red_zone_, kAlignment);
  }
  // Segments from this size up are left to the slow path, which may keep them
  // whole.
  void set_max_split_size(size_t bytes) { max_split_size_ = bytes; }

  // Sends every request to the slow path after `count` more, until this is next
  // called.
  void InterruptAfter(std::optional<uint64_t> count) {
    interrupt_at_ =
        count.has_value() ? memory_.blocks.last_id() + *count : UINT64_MAX;
  }
  bool is_interrupted() const {
    return memory_.blocks.last_id() >= interrupt_at_;
  }

  // Requires 0 < bytes <= kMaxRequestBytes.
  Block* TryAllocate(size_t bytes, void* stream, PoolId pool) {
    assert(bytes - 1 < kMaxRequestBytes);
    const Route& route = routes_.Find(RouteKey(stream), pool);
    Lane* lane = route.lanes[KindOf(bytes + red_zone_)];
    if (lane == nullptr || is_interrupted() || !IsCurrent(route))
      return nullptr;
    const size_t rounded = Rounded(bytes);
    Block* block = lane->Find(rounded);
    if (block == nullptr || (block->bytes >= max_split_size_ &&
                             lane->backing() == Backing::kSegments)) {
      return nullptr;
    }
    HandOut(block->lane->TakeFor(block, rounded), *lane, bytes);
    return block;
  }

  // Records a stream that has been recorded lately, and gives its timeline; or
  // null. Requires a live block.
  Timeline* TryRecord(Block& block, StreamRef stream) {
    assert(block.is_live());
    const Route& route =
        routes_.Find(RouteKey(stream.handle), RecordKey(stream));
    if (route.timeline == nullptr || !IsCurrent(route)) return nullptr;
    if (route.timeline != block.lane->timeline()) block.AddUse(route.timeline);
    block.capture = nullptr;
    return route.timeline;
  }

  // Makes a block that is on no list live.
  void HandOut(Block* block, Lane& lane, size_t requested_bytes) {
    assert(0 < requested_bytes && requested_bytes <= block->bytes);
    const SizeKind kind = lane.kind();
    block->lane = &lane;
    block->state = Block::State::kLive;
    block->requested_bytes = requested_bytes;
    block->id = memory_.blocks.NextId();
    Counters& counters = memory_.counters;
    counters.blocks.Add(kind, 1);
    counters.requested_bytes.Add(kind, requested_bytes);
    counters.allocated_bytes.Add(kind, block->bytes);
    counters.active_bytes.Add(kind, block->bytes);
    memory_.high_water.Note(counters.active_bytes.current());
    memory_.addresses.Set(block->address, kind, block);
  }

  // Makes a live block pending, or gives it to its lane. With `graph_only`, no
  // work but its graph's has ever used it.
  void Free(Block* block, bool graph_only = false) noexcept {
    assert(block->is_live() && (graph_only || block->capture == nullptr));
    const SizeKind kind = block->lane->kind();
    Counters& counters = memory_.counters;
    counters.blocks.Remove(kind, 1);
    counters.requested_bytes.Remove(kind, block->requested_bytes);
    counters.allocated_bytes.Remove(kind, block->bytes);
    memory_.addresses.Set(block->address, kind, nullptr);
    if (ABSL_PREDICT_TRUE(block->uses.empty())) {
      if (graph_only) block->capture = nullptr;
      ReturnBlock(block, graph_only ? 0 : fences_.NextTick(), memory_);
    } else {
      pending_.Add(block);
    }
  }

 private:
  // Whether the route's handle still stands for the same stream, outside a
  // capture.
  bool IsCurrent(const Route& route) {
    return ABSL_PREDICT_TRUE(route.trusted) ||
           streams_.Confirm(*route.timeline);
  }

  const size_t red_zone_;
  size_t max_split_size_ = SIZE_MAX;
  uint64_t interrupt_at_ = UINT64_MAX;
  RouteTable routes_;
  MemoryContext& memory_;
  Fences& fences_;
  StreamTable& streams_;
  PendingBlocks& pending_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_BLOCK_CACHE_H_
