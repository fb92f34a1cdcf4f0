#include "api/torch/core.h"

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace blockyard::shim {

C10_NOINLINE void Check(int code) {
  TORCH_CHECK(code == BLOCKYARD_OK, "blockyard: ", blockyard_last_error());
}

void CheckFree(int code) {
  if (C10_UNLIKELY(code == BLOCKYARD_ERROR_INVALID_POINTER)) Check(code);
}

void Configure(const std::string& options) {
  Check(blockyard_configure(nullptr, options.c_str()));
}

std::string Option(const char* key) {
  const char* value = nullptr;
  Check(blockyard_get_option(nullptr, key, &value));
  return value;
}

uint64_t Stat(int device, const char* name) {
  uint64_t value = 0;
  Check(blockyard_stat(device, name, &value));
  return value;
}

std::optional<BlockInfo> FindBlock(const void* ptr) {
  BlockInfo block = {.struct_size = sizeof(block)};
  if (blockyard_get_block_info(nullptr, ptr, &block) != BLOCKYARD_OK) {
    return std::nullopt;
  }
  return block;
}

std::vector<BlockInfo> AllBlocks(int device) {
  std::vector<BlockInfo> blocks;
  Check(blockyard_visit_blocks(
      nullptr, device,
      [](void* all, const BlockInfo* block) {
        static_cast<std::vector<BlockInfo>*>(all)->push_back(*block);
      },
      &blocks));
  return blocks;
}

cudaStream_t Introduce(c10::cuda::CUDAStream stream) {
  if (stream.id() == 0) return nullptr;  // The default stream.
  cudaStream_t handle = stream.stream();
  // So it is for external streams, but not for pooled ones.
  if (stream.id() == reinterpret_cast<c10::StreamId>(handle)) return handle;

  // A collision only costs a repeated declaration.
  constexpr size_t kIdsOfOneDevice = 1024;
  static constinit std::array<std::atomic<cudaStream_t>, 8191> declared = {};
  const size_t key = stream.id() + stream.device_index() * kIdsOfOneDevice;
  std::atomic<cudaStream_t>& slot = declared[key % declared.size()];
  if (C10_UNLIKELY(slot.load(std::memory_order_acquire) != handle)) {
    Check(blockyard_stream_declare(nullptr, handle, stream.device_index(),
                                   BLOCKYARD_STREAM_CAPTURES_ANNOUNCED));
    slot.store(handle, std::memory_order_release);
  }
  return handle;
}

}  // namespace blockyard::shim
