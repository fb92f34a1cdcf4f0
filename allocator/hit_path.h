#ifndef BLOCKYARD_ALLOCATOR_HIT_PATH_H_
#define BLOCKYARD_ALLOCATOR_HIT_PATH_H_

// The hit path, inline so that the C API reaches it without a further call.
// Each function that fails has changed nothing, and leaves the call to the slow
// path.

#include <cstddef>
#include <mutex>

#include "absl/base/optimization.h"
#include "allocator/allocator.h"
#include "allocator/block.h"
#include "allocator/heap.h"
#include "allocator/lane.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

inline Address Heap::TryAllocate(size_t bytes, void* stream, PoolId pool,
                                 Event* event) {
  const std::scoped_lock lock(spin_lock_);
  const Route& route = routes_.Find(stream, pool);
  Lane* lane = route.lanes[KindOf(bytes + red_zone_)];
  if (lane == nullptr || !Holds(route)) return 0;

  Block* block = just_freed_;
  if (block != nullptr && block->lane == lane &&
      block->requested_bytes == bytes) {
    Revive(*block);
  } else {
    block = TakeFromLists(*lane, bytes);
    if (block == nullptr) return 0;
  }
  if (event != nullptr) FillIn(*event, *block);
  return block->address;
}

inline bool Heap::TryFree(Block* block, Address address) {
  const std::scoped_lock lock(spin_lock_);
  if (!IsLiveAt(*block, address)) return false;
  if (just_freed_ != nullptr) FinishFree();
  if (ABSL_PREDICT_FALSE(block->view != nullptr || !block->uses.empty())) {
    FreeUnusual(block);
    return true;
  }
  block->state = Block::State::kJustFreed;
  just_freed_ = block;
  // Reviving a large block amid free memory would spoil placement, unless the
  // lists have only just chosen it.
  if (block != just_taken_ && block->lane->kind() == kLarge &&
      block->has_free_neighbour()) {
    FinishFree();
  }
  return true;
}

inline bool Allocator::IsPlain() const {
  return !fork_.in_child() && services_->observers.empty();
}

inline Address Allocator::TryAllocate(size_t bytes, StreamRef stream,
                                      PoolId pool) {
  if (!IsPlain() || stream.device < 0 || bytes - 1 >= kMaxRequestBytes)
    return 0;
  Heap* heap = ExistingHeap(stream.device);
  return heap == nullptr ? 0 : heap->TryAllocate(bytes, stream.handle, pool);
}

inline bool Allocator::TryFree(Address address) {
  Block* block = IsPlain() ? services_->addresses.Find(address) : nullptr;
  return block != nullptr && block->heap->TryFree(block, address);
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HIT_PATH_H_
