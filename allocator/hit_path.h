#ifndef BLOCKYARD_ALLOCATOR_HIT_PATH_H_
#define BLOCKYARD_ALLOCATOR_HIT_PATH_H_

#include <cstddef>

#include "allocator/allocator.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap.h"
#include "allocator/heap_table.h"  // IWYU pragma: keep
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

// The way in to the hit path, inline so that the C API reaches it without a
// further call.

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
  Block* block =
      IsPlain() ? heaps_->services().addresses.Find(address) : nullptr;
  return block != nullptr && block->heap->TryFree(block, address);
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HIT_PATH_H_
