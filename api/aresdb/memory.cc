// AresDB's calls that allocate, free, fill and copy.
//
// They stand in for cudaMalloc and cudaFree, whose memory any stream may use at
// once and whose callers name no stream. So an allocation waits for the default
// stream, in whose order it was made, and a free waits for the device.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>

#include "api/aresdb/blockyard_aresdb.h"
#include "api/aresdb/call.h"
#include "api/blockyard.h"

namespace blockyard::internal::aresdb {
namespace {

// Null if the call has failed, or for 0 bytes.
void* AllocateOnDevice(Call& call, size_t bytes, int device, bool zeroed) {
  void* ptr = nullptr;
  call.Then(blockyard_allocator_malloc, nullptr, &ptr, bytes, device, nullptr,
            BLOCKYARD_POOL_LEGACY);
  if (ptr == nullptr) return nullptr;
  if (zeroed) {
    call.Then(blockyard_memset, nullptr, ptr, 0, bytes);
  } else {
    call.Then(blockyard_allocator_stream_synchronize, nullptr, nullptr, device);
  }
  if (call.ok()) return ptr;
  blockyard_free(ptr);
  return nullptr;
}

// Any device may read pinned memory, but one that has none of its own is idle
// and may not even have a context.
void WaitForDevicesInUse(Call& call) {
  int count = 0;
  call.Then(blockyard_device_count, nullptr, &count);
  for (int device = 0; device < count; ++device) {
    uint64_t held = 0;
    for (const char* name :
         {"reserved_bytes.all.current", "spilled_bytes.all.current",
          "paused_bytes.all.current"}) {
      uint64_t bytes = 0;
      call.Then(blockyard_stat, device, name, &bytes);
      held += bytes;
    }
    if (held > 0) call.Then(blockyard_device_synchronize, nullptr, device);
  }
}

CGoCallResHandle Free(Call call, void* ptr, bool on_host) {
  if (ptr == nullptr) return call.Return();
  blockyard_block_info block = {.struct_size = sizeof(block)};
  call.Then(blockyard_get_block_info, nullptr, ptr, &block)
      .Require((block.device == BLOCKYARD_HOST) == on_host,
               on_host ? "ptr is device memory" : "ptr is host memory");
  if (on_host) {
    WaitForDevicesInUse(call);
  } else {
    call.Then(blockyard_device_synchronize, nullptr, block.device);
  }
  return call.Then(blockyard_free, ptr).Return();
}

CGoCallResHandle Copy(Call call, void* dst, const void* src, size_t bytes,
                      int direction, void* stream) {
  return call
      .Then(blockyard_memcpy_async, nullptr, dst, src, bytes, direction, stream)
      .Return();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

CGoCallResHandle HostAlloc(size_t bytes) {
  Call call(__func__);
  void* ptr = nullptr;
  call.Then(blockyard_host_malloc, nullptr, &ptr, bytes);
  if (ptr != nullptr) std::memset(ptr, 0, bytes);
  return call.Return(ptr);
}

CGoCallResHandle HostFree(void* ptr) {
  return Free(Call(__func__), ptr, /*on_host=*/true);
}

CGoCallResHandle HostMemCpy(void* dst, const void* src, size_t bytes) {
  return Call(__func__)
      .Then(blockyard_memcpy, nullptr, dst, src, bytes,
            BLOCKYARD_COPY_HOST_TO_HOST)
      .Return();
}

CGoCallResHandle DeviceAllocate(size_t bytes, int device) {
  Call call(__func__);
  void* const ptr =
      AllocateOnDevice(call.Use(device), bytes, device, /*zeroed=*/true);
  return call.Return(ptr);
}

CGoCallResHandle DeviceFree(void* ptr, int device) {
  return Free(Call(__func__).Use(device), ptr, /*on_host=*/false);
}

CGoCallResHandle AsyncCopyHostToDevice(void* dst, void* src, size_t bytes,
                                       void* stream, int device) {
  return Copy(Call(__func__).Use(device), dst, src, bytes,
              BLOCKYARD_COPY_HOST_TO_DEVICE, stream);
}

CGoCallResHandle AsyncCopyDeviceToDevice(void* dst, void* src, size_t bytes,
                                         void* stream, int device) {
  return Copy(Call(__func__).Use(device), dst, src, bytes,
              BLOCKYARD_COPY_DEVICE_TO_DEVICE, stream);
}

CGoCallResHandle AsyncCopyDeviceToHost(void* dst, void* src, size_t bytes,
                                       void* stream, int device) {
  return Copy(Call(__func__).Use(device), dst, src, bytes,
              BLOCKYARD_COPY_DEVICE_TO_HOST, stream);
}

CGoCallResHandle deviceMalloc(void** ptr, size_t bytes) {
  Call call(__func__);
  if (ptr == nullptr) return call.Require(false, "ptr is null").Return();
  *ptr = AllocateOnDevice(call, bytes, call.CurrentDevice(), /*zeroed=*/false);
  return call.Return();
}

CGoCallResHandle deviceFree(void* ptr) {
  return Free(Call(__func__), ptr, /*on_host=*/false);
}

CGoCallResHandle deviceMemset(void* dst, int value, size_t bytes) {
  return Call(__func__)
      .Then(blockyard_memset, nullptr, dst, value, bytes)
      .Return();
}

CGoCallResHandle asyncCopyHostToDevice(void* dst, const void* src, size_t bytes,
                                       void* stream) {
  return Copy(Call(__func__), dst, src, bytes, BLOCKYARD_COPY_HOST_TO_DEVICE,
              stream);
}

CGoCallResHandle asyncCopyDeviceToHost(void* dst, const void* src, size_t bytes,
                                       void* stream) {
  return Copy(Call(__func__), dst, src, bytes, BLOCKYARD_COPY_DEVICE_TO_HOST,
              stream);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace blockyard::internal::aresdb
