#ifndef BLOCKYARD_ALLOCATOR_HIT_PATH_H_
#define BLOCKYARD_ALLOCATOR_HIT_PATH_H_

#include <cstddef>
#include <exception>

#include "allocator/allocator.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap.h"
#include "allocator/heap_table.h"  // IWYU pragma: keep
#include "allocator/observers.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

// The way in to the hit path, inline so that the C API reaches it without a
// further call. That goes for observed calls too: a job's own code drives these
// out of the caches, so each further function costs misses.

inline bool Allocator::IsPlain() const {
  return !heaps_->in_forked_child() && heaps_->services().observers.empty();
}

inline Address Allocator::TryAllocate(size_t bytes, StreamRef stream,
                                      PoolId pool) {
  if (!IsPlain() || stream.device < 0 || bytes - 1 >= kMaxRequestBytes)
    return 0;
  Heap* heap = heaps_->Existing(stream.device);
  return heap == nullptr ? 0 : heap->TryAllocate(bytes, stream.handle, pool);
}

inline Address Allocator::TryAllocatePinned(size_t bytes) {
  if (!IsPlain() || bytes - 1 >= kMaxRequestBytes) return 0;
  Heap* heap = heaps_->Existing(kHostDevice);
  return heap == nullptr ? 0 : heap->TryAllocate(bytes, nullptr, kDefaultPool);
}

inline bool Allocator::TryFree(Address address) {
  if (heaps_->in_forked_child()) return false;
  Block* block = heaps_->services().addresses.Find(address);
  if (block == nullptr) return false;
  const Observers& observers = heaps_->services().observers;
  if (observers.empty()) return block->heap->TryFree(block, address);
  Event event = {.kind = Event::Kind::kFree};
  if (!block->heap->TryBeginFree(block, address, event)) return false;
  observers.Notify(event);
  block->heap->EndTriedFree(block);
  return true;
}

inline Address Allocator::TryAllocateObserved(int device, size_t bytes,
                                              void* stream, PoolId pool) {
  Heap* heap = heaps_->Existing(device);
  if (heap == nullptr || heaps_->in_forked_child() || IsPlain() ||
      bytes - 1 >= kMaxRequestBytes)
    return 0;
  Event event = {.kind = Event::Kind::kAllocate};
  return heap->TryAllocate(bytes, stream, pool, &event) == 0
             ? 0
             : NotifyAllocated(event);
}

inline Address Allocator::NotifyAllocated(const Event& event) {
  if (const std::exception_ptr thrown =
          heaps_->services().observers.Notify(event)) {
    Free(event.range.begin).IgnoreError();
    std::rethrow_exception(thrown);
  }
  return event.range.begin;
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HIT_PATH_H_
