#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "api/blockyard.h"
#include "api/thc/blockyard_thc.h"
#include "api/thc/errors.h"
#include "api/thc/streams.h"

namespace blockyard::internal::thc {
namespace {

int Malloc(void* /*state*/, void** out, size_t size, void* stream) {
  int device = 0;
  int code = blockyard_get_device(nullptr, &device);
  if (code == BLOCKYARD_OK) {
    code = blockyard_allocator_malloc(nullptr, out, std::max<size_t>(size, 1),
                                      device, stream, BLOCKYARD_POOL_LEGACY);
  }
  return ToCudaError(code);
}

int Free(void* /*state*/, void* ptr) {
  return ptr == nullptr ? kSuccess : ToCudaError(FreeAndRelease(ptr));
}

// Returns a blockyard error code. One device's failure does not stop the rest.
int EmptyAllCaches() {
  int count = 0;
  int code = blockyard_device_count(nullptr, &count);
  for (int device = 0; device < count; ++device) {
    const int emptied = blockyard_empty_cache(device);
    if (emptied != BLOCKYARD_OK) code = emptied;
  }
  return code;
}

int EmptyCache(void* /*state*/) { return ToCudaError(EmptyAllCaches()); }

struct CacheReading {
  uint64_t all_free = 0;
  uint64_t largest_free = 0;
};

void ReadStat(void* context, const char* name, uint64_t value) {
  CacheReading& reading = *static_cast<CacheReading*>(context);
  const std::string_view stat = name;
  if (stat == "free_bytes") reading.all_free = value;
  if (stat == "largest_free_bytes") reading.largest_free = value;
}

// Returns a blockyard error code. As in THC, a device that does not exist
// simply has nothing cached.
int AddCacheInfo(int device, size_t& cached_and_free, size_t& largest) {
  if (device < 0) return BLOCKYARD_OK;
  CacheReading reading;
  const int code = blockyard_visit_stats(nullptr, device, ReadStat, &reading);
  if (code == BLOCKYARD_ERROR_INVALID_DEVICE) return BLOCKYARD_OK;
  cached_and_free += reading.all_free;
  largest = std::max<size_t>(largest, reading.largest_free);
  return code;
}

int CacheInfo(void* /*state*/, int device, size_t* cached_and_free,
              size_t* largest) {
  if (cached_and_free == nullptr || largest == nullptr) return kInvalidValue;
  return ToCudaError(AddCacheInfo(device, *cached_and_free, *largest));
}

constinit THCDeviceAllocator table = {.malloc = Malloc,
                                      .realloc = nullptr,
                                      .free = Free,
                                      .emptyCache = EmptyCache,
                                      .cacheInfo = CacheInfo,
                                      .state = &table};

// Raises an error unless `ptr` lies in a live device block.
bool FindBlock(const char* function, void* ptr, blockyard_block_info& block) {
  if (ptr == nullptr) {
    Raise(function, "invalid device pointer: ptr is null");
    return false;
  }
  block = {.struct_size = sizeof(block)};
  if (blockyard_get_block_info(nullptr, ptr, &block) != BLOCKYARD_OK) {
    Raise(function, "invalid device pointer: %s", blockyard_last_error());
    return false;
  }
  if (block.device != BLOCKYARD_HOST) return true;
  Raise(function, "invalid device pointer: ptr (%p) is host memory", ptr);
  return false;
}

uint64_t Stat(const char* function, int device, const char* name) {
  uint64_t value = 0;
  if (CheckDevice(function, device)) {
    Succeeded(function, blockyard_stat(device, name, &value));
  }
  return value;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

THCDeviceAllocator* THCCachingAllocator_get() { return &table; }

void* THCCachingAllocator_getBaseAllocation(void* ptr, size_t* size) {
  blockyard_block_info block;
  if (!FindBlock(__func__, ptr, block)) return nullptr;
  if (size != nullptr) *size = block.base_bytes;
  return block.base;
}

void THCCachingAllocator_recordStream(void* ptr, THCStream* stream) {
  if (stream == nullptr) {
    Raise(__func__, "stream is null");
    return;
  }
  blockyard_block_info block;
  if (!FindBlock(__func__, ptr, block)) return;
  const bool is_other_default =
      stream->stream == nullptr && stream->device != block.device;
  if (stream->stream == block.stream && !is_other_default) return;
  if (!Succeeded(__func__, blockyard_record_stream_of(
                               nullptr, ptr, stream->stream, stream->device))) {
    return;
  }
  if (stream->stream != nullptr && !RetainFor(block.ptr, stream)) {
    Raise(__func__, "the host is out of memory");
  }
}

uint64_t THCCachingAllocator_currentMemoryAllocated(int device) {
  return Stat(__func__, device, "allocated_bytes.all.current");
}

uint64_t THCCachingAllocator_maxMemoryAllocated(int device) {
  return Stat(__func__, device, "allocated_bytes.all.peak");
}

uint64_t THCCachingAllocator_currentMemoryCached(int device) {
  return Stat(__func__, device, "reserved_bytes.all.current");
}

uint64_t THCCachingAllocator_maxMemoryCached(int device) {
  return Stat(__func__, device, "reserved_bytes.all.peak");
}

void THCCachingAllocator_emptyCache() { Succeeded(__func__, EmptyAllCaches()); }

void THCCachingAllocator_cacheInfo(int device, size_t* cached_and_free,
                                   size_t* largest) {
  if (cached_and_free == nullptr || largest == nullptr) {
    Raise(__func__, "%s is null",
          cached_and_free == nullptr ? "cached_and_free" : "largest");
    return;
  }
  Succeeded(__func__, AddCacheInfo(device, *cached_and_free, *largest));
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace blockyard::internal::thc
