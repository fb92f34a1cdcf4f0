// Allocating, freeing and finding blocks.
//
// To the allocator, a device has one legacy stream. In a green context the null
// stream is another, so the calls here have the driver order the two.

#include <bit>
#include <cstddef>
#include <cstdio>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/hit_path.h"
#include "allocator/types.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/core/failures.h"
#include "api/instance.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

static_assert(BLOCKYARD_HOST == kHostDevice);
static_assert(BLOCKYARD_POOL_DEFAULT == kDefaultPool);
static_assert(BLOCKYARD_POOL_LEGACY == kLegacyPool);

// See blockyard_internal_set_trial.
thread_local bool requests_are_trials = false;

[[gnu::noinline]] int RefuseAlignment(size_t alignment) {
  return Fail(
      BLOCKYARD_ERROR_INVALID_ARGUMENT,
      SafeFormat(
          "alignment is %d, but it must be a power of two, and at most %d",
          alignment, kMaxAlignment));
}

// Runs `allocate`, and leaves its result, or null on any failure, in `*ptr`.
template <typename Body>
int AllocateInto(Instance* allocator, void** ptr, size_t alignment,
                 const Body& allocate) {
  if (ptr == nullptr) {
    return Fail(BLOCKYARD_ERROR_INVALID_ARGUMENT, "ptr is null");
  }
  *ptr = nullptr;
  // The requests that a hook makes meanwhile are its own.
  const RequestOptions options = {
      .alignment = alignment,
      .is_trial = std::exchange(requests_are_trials, false)};
  const absl::Cleanup restore = [&] { requests_are_trials = options.is_trial; };
  return WithInstance(allocator, [&](Instance& instance) {
    if (!std::has_single_bit(alignment) || alignment > kMaxAlignment)
      return RefuseAlignment(alignment);
    const absl::StatusOr<Address> address = allocate(instance, options);
    if (address.ok()) *ptr = ToPointer(*address);
    return ToCode(address.status());
  });
}

[[gnu::noinline]] int AllocatePinnedSlowly(Instance* allocator, void** ptr,
                                           size_t bytes, size_t alignment,
                                           void* stream, PoolId pool) {
  return AllocateInto(
      allocator, ptr, alignment, [&](Instance& from, RequestOptions options) {
        return from.allocator.AllocatePinned(bytes, stream, pool, options);
      });
}

void WarnOfFirstSpill(Instance& instance) {
  if (!instance.allocator.has_spilled() ||
      instance.warned_of_spill.exchange(true))
    return;
  std::fputs(
      "blockyard: the GPU's memory is full, so some blocks now lie in host "
      "memory, where they are slower. If the stat spilled_live_bytes stays "
      "above 0 after the peak, blockyard.unspill() or blockyard_unspill "
      "brings them back.\n",
      stderr);
}

[[gnu::noinline]] int FreeSlowly(Instance* allocator, void* ptr) {
  if (ptr == nullptr) return BLOCKYARD_OK;
  return WithInstance(allocator, [&](Instance& instance) {
    return instance.allocator.Free(ToAddress(ptr));
  });
}

[[gnu::noinline]] int TakeBack(Instance& instance, void** ptr,
                               const absl::Status& cause) {
  instance.allocator.Free(ToAddress(std::exchange(*ptr, nullptr)))
      .IgnoreError();
  return Fail(cause);
}

// The last step in giving `*ptr` to `stream`.
int HandOut(Instance& instance, void** ptr, StreamRef stream) {
  if (!stream.is_default()) return BLOCKYARD_OK;
  const absl::Status status = instance.driver->ForkNullStream(stream);
  return status.ok() ? BLOCKYARD_OK : TakeBack(instance, ptr, status);
}

[[gnu::noinline]] int AllocateSlowly(Instance* allocator, void** ptr,
                                     size_t bytes, StreamRef stream,
                                     PoolId pool, size_t alignment) {
  const int code = AllocateInto(
      allocator, ptr, alignment, [&](Instance& from, RequestOptions options) {
        stream.device = ResolveDevice(from, stream.device);
        return from.allocator.Allocate(bytes, stream, pool, options);
      });
  if (code != BLOCKYARD_OK || *ptr == nullptr) return code;
  Instance& instance = *ExistingInstance(allocator);
  WarnOfFirstSpill(instance);
  return HandOut(instance, ptr, stream);
}

// A free must work in any context, and after a GPU fault too.
void PrepareToFree(Instance& instance) {
  if (!instance.fork.in_child())
    instance.driver->JoinNullStream().IgnoreError();
}

absl::Status RecordStream(Instance& instance, void* ptr, void* stream,
                          std::optional<int> device) {
  if (StreamRef{.handle = stream}.is_default() && !instance.fork.in_child()) {
    BLOCKYARD_RETURN_IF_ERROR(instance.driver->JoinNullStream());
  }
  return instance.allocator.RecordStream(ToAddress(ptr), stream, device);
}

}  // namespace

extern "C" {

[[gnu::flatten]] int blockyard_allocator_malloc(blockyard_allocator* allocator,
                                                void** ptr, size_t bytes,
                                                int device, void* stream,
                                                blockyard_pool pool) {
  return Guard([&]() -> int {
    Instance* instance = ExistingInstance(allocator);
    if (instance != nullptr && ptr != nullptr) {
      *ptr = nullptr;
      *ptr = ToPointer(
          instance->allocator.TryAllocate(bytes, {device, stream}, pool));
      // AllocateSlowly keeps a trial from the requests that observers make.
      if (*ptr == nullptr && device >= 0 && !requests_are_trials) {
        *ptr = ToPointer(instance->allocator.TryAllocateObserved(device, bytes,
                                                                 stream, pool));
      }
      if (*ptr != nullptr) return HandOut(*instance, ptr, {device, stream});
    }
    return AllocateSlowly(allocator, ptr, bytes, {device, stream}, pool,
                          kAlignment);
  });
}

int blockyard_malloc(void** ptr, size_t bytes, int device, void* stream) {
  return blockyard_allocator_malloc(nullptr, ptr, bytes, device, stream,
                                    BLOCKYARD_POOL_DEFAULT);
}

int blockyard_aligned_malloc(blockyard_allocator* allocator, void** ptr,
                             size_t bytes, size_t alignment, int device,
                             void* stream, blockyard_pool pool) {
  if (alignment == 0) alignment = kAlignment;
  if (kAlignment % alignment == 0) {
    return device == BLOCKYARD_HOST
               ? blockyard_pool_host_malloc(allocator, ptr, bytes, stream, pool)
               : blockyard_allocator_malloc(allocator, ptr, bytes, device,
                                            stream, pool);
  }
  if (device == BLOCKYARD_HOST)
    return AllocatePinnedSlowly(allocator, ptr, bytes, alignment, stream, pool);
  return Guard([&] {
    return AllocateSlowly(allocator, ptr, bytes, {device, stream}, pool,
                          alignment);
  });
}

[[gnu::flatten]] int blockyard_host_malloc(blockyard_allocator* allocator,
                                           void** ptr, size_t bytes) {
  return Guard([&]() -> int {
    Instance* instance = ExistingInstance(allocator);
    if (instance != nullptr && ptr != nullptr) {
      *ptr = nullptr;
      *ptr = ToPointer(instance->allocator.TryAllocatePinned(bytes));
      if (*ptr != nullptr) return BLOCKYARD_OK;
    }
    return AllocatePinnedSlowly(allocator, ptr, bytes, kAlignment, nullptr,
                                kDefaultPool);
  });
}

int blockyard_pool_host_malloc(blockyard_allocator* allocator, void** ptr,
                               size_t bytes, void* stream,
                               blockyard_pool pool) {
  if (pool == kDefaultPool) return blockyard_host_malloc(allocator, ptr, bytes);
  return AllocatePinnedSlowly(allocator, ptr, bytes, kAlignment, stream, pool);
}

[[gnu::flatten]] int blockyard_allocator_free(blockyard_allocator* allocator,
                                              void* ptr) {
  return Guard([&]() -> int {
    Instance* instance = ExistingInstance(allocator);
    if (instance != nullptr) PrepareToFree(*instance);
    return instance != nullptr && instance->allocator.TryFree(ToAddress(ptr))
               ? BLOCKYARD_OK
               : FreeSlowly(allocator, ptr);
  });
}

int blockyard_free(void* ptr) { return blockyard_allocator_free(nullptr, ptr); }

int blockyard_free_on_stream(blockyard_allocator* allocator, void* ptr,
                             void* stream) {
  if (ptr == nullptr) return BLOCKYARD_OK;
  return WithInstance(allocator, [&](Instance& instance) {
    PrepareToFree(instance);
    return instance.allocator.FreeOnStream(ToAddress(ptr), stream);
  });
}

int blockyard_allocator_record_stream(blockyard_allocator* allocator, void* ptr,
                                      void* stream) {
  return WithInstance(allocator, [&](Instance& instance) {
    return RecordStream(instance, ptr, stream, std::nullopt);
  });
}

int blockyard_record_stream_of(blockyard_allocator* allocator, void* ptr,
                               void* stream, int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return RecordStream(instance, ptr, stream, device);
  });
}

int blockyard_set_limit(blockyard_allocator* allocator, int device,
                        size_t bytes) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.SetLimit(device, bytes);
  });
}

int blockyard_record_stream(void* ptr, void* stream) {
  return blockyard_allocator_record_stream(nullptr, ptr, stream);
}

int blockyard_allocator_get_base_allocation(blockyard_allocator* allocator,
                                            const void* ptr, void** base,
                                            size_t* bytes) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    if (ptr == nullptr) return NullArgument("ptr");
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Range range, instance.allocator.BaseAllocation(ToAddress(ptr)));
    if (base != nullptr) *base = ToPointer(range.begin);
    if (bytes != nullptr) *bytes = range.bytes;
    return absl::OkStatus();
  });
}

int blockyard_get_base_allocation(const void* ptr, void** base, size_t* bytes) {
  return blockyard_allocator_get_base_allocation(nullptr, ptr, base, bytes);
}

int blockyard_get_usable_size(blockyard_allocator* allocator, const void* ptr,
                              size_t* bytes) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    if (bytes == nullptr) return NullArgument("bytes");
    *bytes = 0;
    if (ptr == nullptr) return absl::OkStatus();
    BLOCKYARD_ASSIGN_OR_RETURN(*bytes,
                               instance.allocator.UsableBytes(ToAddress(ptr)));
    return absl::OkStatus();
  });
}

int blockyard_allocator_empty_cache(blockyard_allocator* allocator,
                                    int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.EmptyCache(device);
  });
}

int blockyard_empty_cache(int device) {
  return blockyard_allocator_empty_cache(nullptr, device);
}

int blockyard_trim_cache(blockyard_allocator* allocator, int device,
                         size_t keep_bytes) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.TrimCache(device, keep_bytes);
  });
}

bool blockyard_internal_set_trial(bool is_trial) {
  return std::exchange(requests_are_trials, is_trial);
}

int blockyard_internal_name_limit(int device, size_t bytes, const char* name) {
  return WithInstance(nullptr, [&](Instance& instance) {
    return instance.allocator.NameLimit(device, bytes, name);
  });
}

}  // extern "C"
}  // namespace blockyard::internal
