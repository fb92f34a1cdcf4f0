#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "allocator/types.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/core/backing.h"
#include "api/instance.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

absl::StatusOr<PoolOptions> ToPoolOptions(const blockyard_pool_options* given) {
  if (given == nullptr) return PoolOptions();
  BLOCKYARD_ASSIGN_OR_RETURN(const blockyard_pool_options from,
                             ReadStruct(given, "options"));
  PoolOptions options = {.locked = from.locked != 0,
                         .whole_segments = from.whole_segments != 0};
  for (const Backing backing : {Backing::kPages, Backing::kSegments}) {
    if (from.backing == ToConstant(backing)) options.backing = backing;
  }
  if (from.backing != BLOCKYARD_BACKING_DEFAULT && !options.backing) {
    return absl::InvalidArgumentError(absl::StrCat(
        "options->backing is ", from.backing, ", which names no backing"));
  }
  if (from.allocate != nullptr) {
    options.allocate = [from](size_t bytes, StreamRef stream) {
      return ToAddress(
          from.allocate(from.context, bytes, stream.device, stream.handle));
    };
  }
  if (from.deallocate != nullptr) {
    options.deallocate = [from](Range segment, int device) {
      from.deallocate(from.context, ToPointer(segment.begin), segment.bytes,
                      device);
    };
  }
  return options;
}

}  // namespace

extern "C" {

int blockyard_pool_create(blockyard_allocator* allocator, blockyard_pool* pool,
                          int device, const blockyard_pool_options* options) {
  return WithDevice(allocator, &device,
                    [&](Instance& instance) -> absl::Status {
                      if (pool == nullptr) return NullArgument("pool");
                      BLOCKYARD_ASSIGN_OR_RETURN(const PoolOptions read,
                                                 ToPoolOptions(options));
                      BLOCKYARD_ASSIGN_OR_RETURN(
                          *pool, instance.allocator.CreatePool(device, read));
                      return absl::OkStatus();
                    });
}

int blockyard_pool_release(blockyard_allocator* allocator, int device,
                           blockyard_pool pool) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.ReleasePool(device, pool);
  });
}

int blockyard_pool_empty_cache(blockyard_allocator* allocator, int device,
                               blockyard_pool pool) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.EmptyPool(device, pool);
  });
}

int blockyard_pool_pause(blockyard_allocator* allocator, int device,
                         blockyard_pool pool, unsigned flags) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    if ((flags & ~unsigned{BLOCKYARD_PAUSE_DISCARD}) != 0)
      return absl::InvalidArgumentError("flags has an unknown bit");
    return instance.allocator.PausePool(device, pool, flags != 0);
  });
}

int blockyard_pool_resume(blockyard_allocator* allocator, int device,
                          blockyard_pool pool) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.ResumePool(device, pool);
  });
}

int blockyard_unspill(blockyard_allocator* allocator, int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.Unspill(device);
  });
}

int blockyard_pool_claim(blockyard_allocator* allocator, void* ptr,
                         size_t bytes, int device, void* stream,
                         blockyard_pool pool) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        const StreamRef on = {device, stream};
        if (on.is_default() && !instance.fork.in_child()) {
          BLOCKYARD_RETURN_IF_ERROR(instance.driver->ForkNullStream(on));
        }
        return instance.allocator.Claim({ToAddress(ptr), bytes}, on, pool);
      });
}

}  // extern "C"
}  // namespace blockyard::internal
