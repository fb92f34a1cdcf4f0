// Stats, and descriptions of blocks.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "allocator/types.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/core/backing.h"
#include "api/instance.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "stats/counters.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

static_assert(BLOCKYARD_BLOCK_LIVE == static_cast<int>(BlockState::kLive));
static_assert(BLOCKYARD_BLOCK_FREE == static_cast<int>(BlockState::kFree));

blockyard_block_info ToInfo(int device, const PoolSnapshot& pool,
                            const SpanSnapshot& span,
                            const BlockSnapshot& block) {
  return {.struct_size = sizeof(blockyard_block_info),
          .ptr = ToPointer(block.range.begin),
          .bytes = block.range.bytes,
          .requested_bytes = block.requested_bytes,
          .id = block.id,
          .device = device,
          .state = static_cast<int>(block.state),
          .stream = block.stream,
          .pool = pool.id,
          .base = ToPointer(span.range.begin),
          .base_bytes = span.range.bytes,
          .backing = ToConstant(pool.backing),
          .is_small = span.kind == kSmall ? 1 : 0,
          .owner_ptr = ToPointer(block.owner),
          .spilled_bytes = block.spilled_bytes,
          .is_paused = pool.paused ? 1 : 0};
}

blockyard_block_info ToInfo(const BlockInfo& block, Range base) {
  return {.ptr = ToPointer(block.range.begin),
          .bytes = block.range.bytes,
          .requested_bytes = block.requested_bytes,
          .id = block.id,
          .device = block.device,
          .state = BLOCKYARD_BLOCK_LIVE,
          .stream = block.stream,
          .pool = block.pool,
          .base = ToPointer(base.begin),
          .base_bytes = base.bytes,
          .backing = ToConstant(block.backing),
          .is_small = KindOf(block.range.bytes) == kSmall ? 1 : 0,
          .owner_ptr = ToPointer(block.range.begin),
          .spilled_bytes = block.spilled_bytes,
          .is_paused = block.is_paused ? 1 : 0};
}

}  // namespace

extern "C" {

int blockyard_allocator_stat(blockyard_allocator* allocator, int device,
                             const char* name, uint64_t* value) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        if (name == nullptr) return NullArgument("name");
        if (value == nullptr) return NullArgument("value");
        BLOCKYARD_ASSIGN_OR_RETURN(const Counters counters,
                                   instance.allocator.Stats(device));
        BLOCKYARD_ASSIGN_OR_RETURN(*value, counters.Get(name));
        return absl::OkStatus();
      });
}

int blockyard_stat(int device, const char* name, uint64_t* value) {
  return blockyard_allocator_stat(nullptr, device, name, value);
}

int blockyard_visit_stats(blockyard_allocator* allocator, int device,
                          void (*visit)(void* context, const char* name,
                                        uint64_t value),
                          void* context) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        if (visit == nullptr) return NullArgument("visit");
        BLOCKYARD_ASSIGN_OR_RETURN(const Counters counters,
                                   instance.allocator.Stats(device));
        counters.ForEach([&](std::string_view name, uint64_t value) {
          visit(context, std::string(name).c_str(), value);
        });
        return absl::OkStatus();
      });
}

int blockyard_pool_stat(blockyard_allocator* allocator, int device,
                        blockyard_pool pool, const char* name,
                        uint64_t* value) {
  return WithDevice(allocator, &device,
                    [&](Instance& instance) -> absl::Status {
                      if (name == nullptr) return NullArgument("name");
                      if (value == nullptr) return NullArgument("value");
                      BLOCKYARD_ASSIGN_OR_RETURN(
                          const PoolCounters counters,
                          instance.allocator.PoolStats(
                              device, pool, PoolCounters::IsAboutBlocks(name)));
                      BLOCKYARD_ASSIGN_OR_RETURN(*value, counters.Get(name));
                      return absl::OkStatus();
                    });
}

int blockyard_pool_visit_stats(blockyard_allocator* allocator, int device,
                               blockyard_pool pool,
                               void (*visit)(void* context, const char* name,
                                             uint64_t value),
                               void* context) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        if (visit == nullptr) return NullArgument("visit");
        BLOCKYARD_ASSIGN_OR_RETURN(const PoolCounters counters,
                                   instance.allocator.PoolStats(device, pool));
        counters.ForEach([&](std::string_view name, uint64_t value) {
          visit(context, std::string(name).c_str(), value);
        });
        return absl::OkStatus();
      });
}

int blockyard_reset_peaks(blockyard_allocator* allocator, int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    absl::Status status = instance.allocator.ResetPeaks(device);
    if (status.ok()) instance.scopes.ResetPeaks(device);
    return status;
  });
}

int blockyard_reset_totals(blockyard_allocator* allocator, int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.ResetTotals(device);
  });
}

int blockyard_get_block_info(blockyard_allocator* allocator, const void* ptr,
                             blockyard_block_info* info) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    if (ptr == nullptr) return NullArgument("ptr");
    BLOCKYARD_RETURN_IF_ERROR(CheckStruct(info, "info"));
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Range base, instance.allocator.BaseAllocation(ToAddress(ptr)));
    const std::optional<BlockInfo> block =
        instance.allocator.FindBlock(ToAddress(ptr));
    if (!block.has_value()) return absl::NotFoundError("ptr was just freed");
    WriteStruct(ToInfo(*block, base), *info);
    return absl::OkStatus();
  });
}

int blockyard_visit_blocks(blockyard_allocator* allocator, int device,
                           void (*visit)(void* context,
                                         const blockyard_block_info* block),
                           void* context) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        if (visit == nullptr) return NullArgument("visit");
        BLOCKYARD_ASSIGN_OR_RETURN(const DeviceSnapshot snapshot,
                                   instance.allocator.TakeSnapshot(device));
        for (const PoolSnapshot& pool : snapshot.pools) {
          for (const SpanSnapshot& span : pool.spans) {
            for (const BlockSnapshot& block : span.blocks) {
              const blockyard_block_info info =
                  ToInfo(device, pool, span, block);
              visit(context, &info);
            }
          }
        }
        return absl::OkStatus();
      });
}

}  // extern "C"
}  // namespace blockyard::internal
