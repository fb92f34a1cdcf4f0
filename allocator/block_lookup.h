#ifndef BLOCKYARD_ALLOCATOR_BLOCK_LOOKUP_H_
#define BLOCKYARD_ALLOCATOR_BLOCK_LOOKUP_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/address_map.h"
#include "allocator/blocks/block.h"
#include "allocator/heap_table.h"
#include "allocator/types.h"
#include "base/range.h"

namespace blockyard::internal {

// A live block's record, and what it said under its heap's lock.
struct FoundBlock {
  Block* block = nullptr;
  BlockInfo info;
};

// The live block around `address`, in any heap. This is cheap for memory that
// is not ours.
std::optional<FoundBlock> SearchForBlock(AddressMap& addresses,
                                         Address address);
// Likewise, with an error that says why there is no block.
absl::StatusOr<FoundBlock> LocateBlock(HeapTable& heaps, Address address);
// Says why `address`, which is not the start of a live block, cannot be freed.
absl::Status ExplainBadFree(HeapTable& heaps, Address address);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCK_LOOKUP_H_
