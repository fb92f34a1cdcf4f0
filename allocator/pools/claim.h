#ifndef BLOCKYARD_ALLOCATOR_POOLS_CLAIM_H_
#define BLOCKYARD_ALLOCATOR_POOLS_CLAIM_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/lane.h"
#include "allocator/pools/pool.h"
#include "allocator/reuse/pending_blocks.h"
#include "base/range.h"

namespace blockyard::internal {

// Takes `requested_bytes` at `address` out of the unused memory of `pool`, for
// the stream of `lane`, and returns them as a block that is on no list. The
// caller has ordered that stream after all earlier uses of the range.
absl::StatusOr<Block*> ClaimRange(Address address, size_t requested_bytes,
                                  Pool& pool, Lane& lane,
                                  PendingBlocks& pending, BlockStore& store);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_POOLS_CLAIM_H_
