// AresDB's calls about devices and streams.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "api/aresdb/blockyard_aresdb.h"
#include "api/aresdb/call.h"
#include "api/blockyard.h"

namespace blockyard::internal::aresdb {
namespace {

constexpr size_t kBytesPerMiB = size_t{1} << 20;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

uint32_t GetFlags() {
  uint32_t flags = POOLED_MEMORY_FLAG;
  const char* text = nullptr;
  if (blockyard_driver_name(nullptr, &text) == BLOCKYARD_OK &&
      std::string_view(text) != "simulated") {
    flags |= DEVICE_MEMORY_IMPLEMENTATION_FLAG;
  }
  if (blockyard_get_option(nullptr, "hash_reduction", &text) == BLOCKYARD_OK &&
      std::string_view(text) == "true") {
    flags |= HASH_REDUCTION_SUPPORT;
  }
  return flags;
}

CGoCallResHandle CreateCudaStream(int device) {
  Call call(__func__);
  void* stream = nullptr;
  call.Use(device).Then(blockyard_allocator_stream_create, nullptr, &stream,
                        device, BLOCKYARD_STREAM_BLOCKING, /*priority=*/0);
  return call.Return(stream);
}

CGoCallResHandle WaitForCudaStream(void* stream, int device) {
  return Call(__func__)
      .Use(device)
      .Then(blockyard_allocator_stream_synchronize, nullptr, stream, device)
      .Return();
}

CGoCallResHandle waitForCudaStream(void* stream) {
  return Call(__func__).Then(blockyard_stream_synchronize, stream).Return();
}

CGoCallResHandle DestroyCudaStream(void* stream, int device) {
  return Call(__func__)
      .Use(device)
      .Then(blockyard_stream_destroy, stream)
      .Return();
}

CGoCallResHandle GetDeviceCount() {
  Call call(__func__);
  int count = 0;
  call.Then(blockyard_device_count, nullptr, &count);
  return call.ReturnNumber(count);
}

CGoCallResHandle GetDeviceGlobalMemoryInMB(int device) {
  Call call(__func__);
  size_t total = 0;
  call.Then(blockyard_memory_info, nullptr, device, nullptr, &total);
  return call.ReturnNumber(total / kBytesPerMiB);
}

CGoCallResHandle GetDeviceMemoryInfo(size_t* free_bytes, size_t* total_bytes,
                                     int device) {
  Call call(__func__);
  uint64_t idle = 0;
  call.Require(free_bytes != nullptr, "free_bytes is null")
      .Require(total_bytes != nullptr, "total_bytes is null")
      .Use(device)
      .Then(blockyard_stat, device, "free_bytes", &idle)
      .Then(blockyard_memory_info, nullptr, device, free_bytes, total_bytes);
  // Another thread may have emptied the cache between the two readings.
  if (call.ok()) *free_bytes = std::min(*free_bytes + idle, *total_bytes);
  return call.Return();
}

CGoCallResHandle CudaProfilerStart() {
  Call call(__func__);
  const int device = call.CurrentDevice();
  return call.Then(blockyard_profiler_start, nullptr, device).Return();
}

CGoCallResHandle CudaProfilerStop() {
  Call call(__func__);
  const int device = call.CurrentDevice();
  return call.Then(blockyard_device_synchronize, nullptr, device)
      .Then(blockyard_profiler_stop, nullptr, device)
      .Return();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace blockyard::internal::aresdb
