#include "api/torch/blocks.h"

#include <c10/core/impl/GPUTrace.h>
#include <c10/core/impl/PyInterpreter.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/sharing/sharing.h"
#include "api/torch/history.h"
#include "api/torch/ipc.h"
#include "api/torch/pool_table.h"
#include "api/torch/settings.h"
#include "api/torch/tags.h"

namespace blockyard::shim {
namespace {

struct Failures {
  std::mutex mutex;
  std::vector<caching::OutOfMemoryObserver> observers;
  std::vector<RejectionObserver> rejection_observers;
  std::map<c10::DeviceIndex, FailureCounts> counts;
};

bool IsWatched() {
  return History::is_wanted() || c10::memoryProfilingEnabled() ||
         c10::impl::GPUTrace::get_trace() != nullptr;
}

void TellProfiler(const BlockInfo& block, int64_t sign) {
  if (!c10::memoryProfilingEnabled()) return;
  c10::reportMemoryUsageToProfiler(
      block.ptr, sign * static_cast<int64_t>(block.bytes),
      Stat(block.device, "allocated_bytes.all.current"),
      Stat(block.device, "reserved_bytes.all.current"),
      c10::Device(c10::kCUDA, block.device));
}

void TellOfAllocation(void* ptr, const Stack& stack) {
  const BlockInfo block = FindBlock(ptr).value();
  if (History::is_wanted()) The<History>().NoteAllocated(block, stack);
  TellProfiler(block, +1);
  if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
    (*sanitizer)
        ->trace_gpu_memory_allocation(c10::kCUDA,
                                      reinterpret_cast<uintptr_t>(ptr));
  }
}

C10_NOINLINE void FreeWatched(void* ptr) {
  const std::optional<BlockInfo> block = FindBlock(ptr);
  if (!block.has_value() || block->ptr != ptr) {
    CheckFree(blockyard_free(ptr));
    return;
  }
  if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
    (*sanitizer)
        ->trace_gpu_memory_deallocation(c10::kCUDA,
                                        reinterpret_cast<uintptr_t>(ptr));
  }
  if (History::is_wanted()) The<History>().NoteFreed(*block);
  const int code = blockyard_free(ptr);
  CheckFree(code);
  if (code == BLOCKYARD_OK) TellProfiler(*block, -1);
}

// Frees, among other things, tensors that other processes have finished with.
bool RunFreeMemoryCallbacks() {
  bool freed = false;
  for (const auto& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
    freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
  }
  return freed;
}

[[noreturn]] void ThrowOutOfMemory(const Request& request,
                                   const std::string& explanation) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  // If this fails, the lack of memory is still the error to report.
  blockyard_memory_info(nullptr, request.device, &free_bytes, &total_bytes);
  if (History::is_wanted()) {
    The<History>().Note(MakeEntry(
        TraceEntry::OOM, request.device, reinterpret_cast<void*>(free_bytes),
        request.bytes, request.stream, BLOCKYARD_POOL_DEFAULT,
        History::labels().call));
  }
  c10::reportOutOfMemoryToProfiler(
      static_cast<int64_t>(request.bytes),
      Stat(request.device, "allocated_bytes.all.current"),
      Stat(request.device, "reserved_bytes.all.current"),
      c10::Device(c10::kCUDA, request.device));

  const bool has_limit = Stat(request.device, "has_limit") != 0;
  const size_t allowed_bytes =
      has_limit ? Stat(request.device, "limit_bytes") : total_bytes;
  const size_t reserved = Stat(request.device, "reserved_bytes.all.current");
  const bool is_rejected = Settings::OfPyTorch().rejects_above_cap &&
                           (request.bytes > allowed_bytes ||
                            reserved > allowed_bytes - request.bytes);

  auto& failures = The<Failures>();
  std::unique_lock lock(failures.mutex);
  ++failures.counts[request.device].errors;
  failures.counts[request.device].rejections += is_rejected ? 1 : 0;
  const auto observers = failures.observers;
  const auto rejection_observers = failures.rejection_observers;
  lock.unlock();
  if (is_rejected) {
    for (const auto& observer : rejection_observers)
      observer(request.device, request.bytes, reserved, total_bytes);
  }
  for (const auto& observer : observers) {
    observer(request.device, request.bytes, allowed_bytes, free_bytes);
  }
  // Programs look for PyTorch's words, and some read the sizes.
  using c10::CachingAllocator::format_size;
  const std::string size = request.bytes >> 60 == 0 ? format_size(request.bytes)
                                                    : "more than 1EB memory";
  C10_THROW_ERROR(
      OutOfMemoryError,
      c10::str("CUDA out of memory. Tried to allocate ", size, ". GPU ",
               int{request.device}, " has a total capacity of ",
               format_size(total_bytes), " of which ", format_size(free_bytes),
               " is free. blockyard: ", explanation));
}

blockyard_pool TargetOf(const Request& request, Pool* pool) {
  if (pool != nullptr) return pool->Part(request.tag);
  return C10_LIKELY(request.tag == 0)
             ? Settings::default_pool()
             : Tags::PoolOf(request.tag, request.device);
}

int TryToAllocate(void** ptr, const Request& request, Pool* pool) {
  return blockyard_allocator_malloc(nullptr, ptr, request.bytes, request.device,
                                    request.stream, TargetOf(request, pool));
}

C10_NOINLINE void* Recover(int code, const Request& request, Pool* pool) {
  if (code != BLOCKYARD_ERROR_OUT_OF_MEMORY) {
    TORCH_CHECK(request.tag == 0, "blockyard: tag '", Tags::NameOf(request.tag),
                "': ", blockyard_last_error());
    Check(code);
  }
  const std::string explanation = blockyard_last_error();
  void* ptr = nullptr;
  const auto succeeds_in = [&](Pool* candidate) {
    const int result = TryToAllocate(&ptr, request, candidate);
    if (result != BLOCKYARD_ERROR_OUT_OF_MEMORY) Check(result);
    return result == BLOCKYARD_OK;
  };
  if (pool == nullptr) {
    for (const auto& spare : The<PoolTable>().Spares(request.device)) {
      if (succeeds_in(spare.get())) return ptr;
    }
  }
  ThrowOutOfMemory(request, explanation);
}

// Serves a hit, or else gives null and frees the tensors that other processes
// have finished with, as the cache might otherwise grow beside them.
C10_NOINLINE void* HitOrCollect(Pool* pool, const Request& request) {
  if (pool == nullptr) {
    if (void* const ptr = blockyard_internal_malloc_cached(
            request.bytes, request.device, request.stream,
            TargetOf(request, nullptr))) {
      return ptr;
    }
  }
  RunFreeMemoryCallbacks();
  return nullptr;
}

void* ObtainFrom(Pool* pool, const Request& request) {
  if (C10_UNLIKELY(has_shared_blocks.load(std::memory_order_relaxed))) {
    if (void* const hit = HitOrCollect(pool, request)) return hit;
  }
  void* ptr = nullptr;
  const int code = TryToAllocate(&ptr, request, pool);
  return C10_LIKELY(code == BLOCKYARD_OK) ? ptr : Recover(code, request, pool);
}

C10_NOINLINE void* ObtainRouted(const Request& request) {
  return ObtainFrom(The<PoolTable>().Route(request).get(), request);
}

void* Obtain(const Request& request) {
  return C10_UNLIKELY(PoolTable::is_routing()) ? ObtainRouted(request)
                                               : ObtainFrom(nullptr, request);
}

C10_NOINLINE void* ObtainWatched(const Request& request) {
  const CallStack stack(caching::RecordContext::STATE);
  void* const ptr = Obtain(request);
  TellOfAllocation(ptr, History::labels().call);
  return ptr;
}

}  // namespace

void* AllocateBlock(const Request& request) {
  if (request.bytes == 0) return nullptr;
  return C10_UNLIKELY(IsWatched()) ? ObtainWatched(request) : Obtain(request);
}

void ClaimBlock(void* ptr, const Request& request, blockyard_pool pool,
                const Stack& stack) {
  Check(blockyard_pool_claim(nullptr, ptr, request.bytes, request.device,
                             request.stream, pool));
  if (IsWatched()) TellOfAllocation(ptr, stack);
}

[[gnu::flatten]] void FreeBlock(void* ptr) {
  if (C10_UNLIKELY(IsWatched())) {
    FreeWatched(ptr);
  } else {
    CheckFree(blockyard_allocator_free(nullptr, ptr));
  }
}

c10::DataPtr Own(void* ptr, c10::DeviceIndex device) {
  return {ptr, ptr, FreeBlock, c10::Device(c10::kCUDA, device)};
}

void FreeMemoryWhenShort() {
  const auto run = [](void* /*context*/, int device, size_t /*bytes*/,
                      int /*attempt*/) {
    The<Settings>().NameLimit(device);
    return RunFreeMemoryCallbacks() ? 1 : 0;
  };
  Check(blockyard_add_oom_callback(nullptr, run, nullptr));
}

void AddOutOfMemoryObserver(caching::OutOfMemoryObserver observer) {
  auto& failures = The<Failures>();
  const std::lock_guard lock(failures.mutex);
  failures.observers.push_back(std::move(observer));
}

void AddRejectionObserver(RejectionObserver observer) {
  auto& failures = The<Failures>();
  const std::lock_guard lock(failures.mutex);
  failures.rejection_observers.push_back(std::move(observer));
}

FailureCounts CountFailures(c10::DeviceIndex device) {
  auto& failures = The<Failures>();
  const std::lock_guard lock(failures.mutex);
  return failures.counts[device];
}

void ResetFailureCounts(c10::DeviceIndex device) {
  auto& failures = The<Failures>();
  const std::lock_guard lock(failures.mutex);
  failures.counts.erase(device);
}

}  // namespace blockyard::shim
