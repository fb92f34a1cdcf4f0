#ifndef BLOCKYARD_ALLOCATOR_HEAP_INVARIANTS_H_
#define BLOCKYARD_ALLOCATOR_HEAP_INVARIANTS_H_

#include "absl/status/status.h"
#include "allocator/heap/heap_parts.h"

namespace blockyard::internal {

// Recounts a heap's records, and says what is first found to be wrong with
// them. It changes nothing, and takes time in proportion to the number of
// blocks. Requires the heap's lock, and that no other call is under way.
absl::Status AuditHeap(const HeapParts& parts);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_INVARIANTS_H_
