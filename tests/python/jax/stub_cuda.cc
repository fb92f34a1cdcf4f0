// A libcuda.so.1 with just enough for JAX's real plug-in to start, and to copy
// arrays. It has blockyard's simulated devices, whose memory the host can
// reach, so it does all work at once. It runs no kernels.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "api/blockyard.h"

namespace {

constexpr int kOk = 0;
constexpr int kInvalidValue = 1;

// A device's context is its number plus one.
thread_local std::vector<intptr_t> contexts = {0};
std::atomic<int> own_allocations = 0;
std::atomic<intptr_t> last_handle = 0;

int Current() { return static_cast<int>(contexts.back()) - 1; }

int FollowContext() {
  return Current() < 0 ? kOk : blockyard_set_device(nullptr, Current());
}

template <typename T, typename Out>
int Give(T value, Out* out) {
  *out = static_cast<Out>(value);
  return kOk;
}

int Allocate(void** ptr, size_t bytes) {
  return posix_memalign(ptr, 512, bytes) == 0 ? kOk : 2;
}

int Free(void* ptr) {
  std::free(ptr);
  return kOk;
}

int Copy(void* to, const void* from, size_t bytes) {
  std::memmove(to, from, bytes);
  return kOk;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
#pragma GCC visibility push(default)
extern "C" {

// For the tests: how often device memory has come from the driver.
int StubOwnAllocations() { return own_allocations; }

// It stands for the other libraries that the plug-in loads, too.
int nvmlInit_v2() { return kOk; }
const char* nvmlErrorString() { return "from the stub"; }
int cudaGetDeviceCount(int* count) {
  return blockyard_device_count(nullptr, count);
}
int cudaPeekAtLastError() { return kOk; }
int cudaRuntimeGetVersion(int* version) { return Give(13000, version); }

int cuInit() { return kOk; }
int cuDriverGetVersion(int* version) { return Give(13000, version); }
int cuGetErrorName(int /*error*/, const char** name) {
  return Give("STUB_ERROR", name);
}
int cuGetErrorString(int /*error*/, const char** text) {
  return Give("from the stub", text);
}

int cuDeviceGetCount(int* count) {
  return blockyard_device_count(nullptr, count);
}
int cuDeviceGet(int* device, int ordinal) { return Give(ordinal, device); }
int cuDeviceGetName(char* name, int size) {
  std::snprintf(name, size, "Stub");
  return kOk;
}
int cuDeviceGetPCIBusId(char* id, int size, int device) {
  std::snprintf(id, size, "0000:%02x:00.0", device);
  return kOk;
}
int cuDeviceGetAttribute(int* value, int attribute) {
  switch (attribute) {
    case 10:  // The size of a warp.
      return Give(32, value);
    case 75:  // The compute capability is 9.0.
      return Give(9, value);
    case 76:
    case 128:  // Fabric handles.
    case 132:  // Multicast.
    case 134:  // The host's NUMA node.
      return Give(0, value);
    case 115:  // Memory pools.
      return Give(std::getenv("STUB_HAS_NO_POOLS") == nullptr, value);
    default:
      return Give(1024, value);
  }
}
int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return blockyard_memory_info(nullptr, device, nullptr, bytes);
}
int cuDeviceCanAccessPeer(int* can, int device, int peer) {
  return blockyard_can_access_peer(nullptr, can, device, peer);
}

int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* active) {
  return Give(0, flags) | Give(0, active);
}
int cuDevicePrimaryCtxSetFlags_v2() { return kOk; }
int cuDevicePrimaryCtxRetain(intptr_t* context, int device) {
  return Give(device + 1, context);
}
int cuDevicePrimaryCtxRelease_v2() { return kOk; }
int cuCtxGetCurrent(intptr_t* context) {
  return Give(contexts.back(), context);
}
int cuCtxSetCurrent(intptr_t context) {
  contexts.back() = context;
  return FollowContext();
}
int cuCtxPushCurrent_v2(intptr_t context) {
  contexts.push_back(context);
  return FollowContext();
}
int cuCtxPopCurrent_v2(intptr_t* context) {
  if (context != nullptr) *context = contexts.back();
  contexts.pop_back();
  return FollowContext();
}
int cuCtxGetDevice(int* device) { return Give(Current(), device); }
int cuCtxSynchronize() { return kOk; }
int cuCtxEnablePeerAccess() { return kOk; }
int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return Give(0, least) | Give(0, greatest);
}

int cuStreamCreate(void** stream) {
  return blockyard_stream_create(stream, Current());
}
int cuStreamCreateWithPriority(void** stream) { return cuStreamCreate(stream); }
int cuStreamDestroy_v2(void* stream) {
  return blockyard_stream_destroy(stream);
}
int cuStreamQuery() { return kOk; }
int cuStreamSynchronize() { return kOk; }
int cuStreamWaitEvent() { return kOk; }
int cuStreamIsCapturing(void* /*stream*/, int* status) {
  return Give(0, status);
}
int cuLaunchHostFunc(void* /*stream*/, void (*function)(void*), void* data) {
  function(data);
  return kOk;
}
int cuEventCreate(intptr_t* event) { return Give(++last_handle, event); }
int cuEventDestroy_v2() { return kOk; }
int cuEventRecord() { return kOk; }
int cuEventQuery() { return kOk; }
int cuEventSynchronize() { return kOk; }

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  return blockyard_memory_info(nullptr, Current(), free_bytes, total_bytes);
}
int cuMemAlloc_v2(void** ptr, size_t bytes) {
  ++own_allocations;
  return Allocate(ptr, bytes);
}
int cuMemFree_v2(void* ptr) { return Free(ptr); }
int cuMemGetAllocationGranularity(size_t* bytes) {
  return Give(2 << 20, bytes);
}
int cuMemAddressReserve(void** ptr, size_t bytes) {
  return cuMemAlloc_v2(ptr, bytes);
}
int cuMemAddressFree(void* ptr) { return Free(ptr); }
int cuMemCreate(intptr_t* page) { return Give(++last_handle, page); }
int cuMemRelease() { return kOk; }
int cuMemMap() { return kOk; }
int cuMemUnmap() { return kOk; }
int cuMemSetAccess() { return kOk; }
int cuMemHostAlloc(void** ptr, size_t bytes) { return Allocate(ptr, bytes); }
int cuMemFreeHost(void* ptr) { return Free(ptr); }
int cuMemHostRegister_v2() { return kOk; }
int cuMemHostUnregister() { return kOk; }
int cuDeviceGetDefaultMemPool(intptr_t* pool, int device) {
  return Give(device + 1, pool);
}
int cuMemPoolSetAttribute() { return kOk; }
int cuMemPoolGetAttribute(void* /*pool*/, int /*attribute*/, uint64_t* value) {
  return Give(0, value);
}
int cuMemPoolSetAccess() { return kOk; }
int cuMemAllocFromPoolAsync(void** ptr, size_t bytes) {
  return cuMemAlloc_v2(ptr, bytes);
}
int cuMemFreeAsync(void* ptr) { return Free(ptr); }
// As on a GPU, a page has a device but belongs to no context.
int cuPointerGetAttribute(void* value, int attribute, const void* ptr) {
  blockyard_pointer_attributes found = {.struct_size = sizeof(found)};
  blockyard_get_pointer_attributes(nullptr, ptr, &found);
  if (found.is_block == 0) return kInvalidValue;
  if (attribute == 1) return Give(0, static_cast<intptr_t*>(value));
  return attribute == 9 ? Give(found.device, static_cast<int*>(value))
                        : kInvalidValue;
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes) {
  return Copy(to, from, bytes);
}
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes) {
  return Copy(to, from, bytes);
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes) {
  return Copy(to, from, bytes);
}
int cuMemcpyPeerAsync(void* to, intptr_t /*to_context*/, const void* from,
                      intptr_t /*from_context*/, size_t bytes) {
  return Copy(to, from, bytes);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
