#ifndef BLOCKYARD_API_TORCH_SEGMENTS_H_
#define BLOCKYARD_API_TORCH_SEGMENTS_H_

#include "api/torch/core.h"

namespace blockyard::shim {

// A memory snapshot of the first `device_count` devices: all of it for kNoPool,
// or else the segments of one pool.
//
// Every block is shown where its tensor points. So one that is made of moved
// pages is a segment of its own, and leaves gaps in the segments that those
// pages came from.
caching::SnapshotInfo TakeSnapshot(int device_count, PoolName pool,
                                   bool with_history);

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_SEGMENTS_H_
