#include "api/torch/checkpoint.h"

#include <algorithm>
#include <memory>
#include <unordered_set>
#include <utility>
#include <vector>

#include "api/torch/blocks.h"
#include "api/torch/history.h"
#include "api/torch/pool_table.h"

namespace blockyard::shim {
namespace {

struct Checkpoint : caching::AllocatorState {
  PoolName pool;
  std::vector<std::pair<BlockInfo, Stack>> blocks;
};

// A private pool is locked, so none of its blocks comes in parts.
std::vector<BlockInfo> LiveBlocks(c10::DeviceIndex device, PoolName pool) {
  auto& pools = The<PoolTable>();
  TORCH_CHECK(pools.UseCount(device, pool) > 0, "blockyard: memory pool (",
              pool.first, ", ", pool.second, ") is not in use");
  std::vector<BlockInfo> blocks = AllBlocks(device);
  std::erase_if(blocks, [&](const BlockInfo& block) {
    return block.state != BLOCKYARD_BLOCK_LIVE ||
           pools.NameOf(device, block.pool) != pool;
  });
  return blocks;
}

}  // namespace

std::shared_ptr<caching::AllocatorState> SaveCheckpoint(c10::DeviceIndex device,
                                                        PoolName pool) {
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->pool = pool;
  for (const BlockInfo& block : LiveBlocks(device, pool)) {
    checkpoint->blocks.emplace_back(block,
                                    The<History>().StackOfBlock(block.ptr));
  }
  return checkpoint;
}

caching::CheckpointDelta RestoreCheckpoint(
    c10::DeviceIndex device, const caching::AllocatorState* state) {
  const auto* const checkpoint = dynamic_cast<const Checkpoint*>(state);
  TORCH_CHECK(checkpoint != nullptr,
              "blockyard: that is not a checkpoint of blockyard's");
  caching::CheckpointDelta delta;
  for (const BlockInfo& block : LiveBlocks(device, checkpoint->pool)) {
    FreeBlock(block.ptr);
    delta.ptrs_freed.push_back(block.ptr);
  }
  for (const auto& [block, stack] : checkpoint->blocks) {
    ClaimBlock(block.ptr,
               {.bytes = block.requested_bytes,
                .device = device,
                .stream = static_cast<cudaStream_t>(block.stream)},
               block.pool, stack);
    delta.dataptrs_allocd.push_back(Own(block.ptr, device));
  }
  return delta;
}

bool LiveBlocksAre(c10::DeviceIndex device, PoolName pool,
                   const std::unordered_set<void*>& expected) {
  const std::vector<BlockInfo> blocks = LiveBlocks(device, pool);
  return blocks.size() == expected.size() &&
         std::ranges::all_of(blocks, [&](const BlockInfo& block) {
           return expected.contains(block.ptr);
         });
}

}  // namespace blockyard::shim
