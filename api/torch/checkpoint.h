#ifndef BLOCKYARD_API_TORCH_CHECKPOINT_H_
#define BLOCKYARD_API_TORCH_CHECKPOINT_H_

#include <memory>
#include <unordered_set>

#include "api/torch/core.h"

// Saves and restores which blocks of a private pool are live. torch.compile
// does so to record a graph that follows the replay of another.
namespace blockyard::shim {

std::shared_ptr<caching::AllocatorState> SaveCheckpoint(c10::DeviceIndex device,
                                                        PoolName pool);
// Frees every block of the pool, then allocates those that were saved.
caching::CheckpointDelta RestoreCheckpoint(
    c10::DeviceIndex device, const caching::AllocatorState* state);
bool LiveBlocksAre(c10::DeviceIndex device, PoolName pool,
                   const std::unordered_set<void*>& expected);

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_CHECKPOINT_H_
