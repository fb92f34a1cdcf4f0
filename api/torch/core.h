#ifndef BLOCKYARD_API_TORCH_CORE_H_
#define BLOCKYARD_API_TORCH_CORE_H_

#include <c10/cuda/CUDAStream.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/blockyard.h"
#include "api/torch/releases.h"

// The C API in PyTorch's terms. Failures throw c10::Error.
namespace blockyard::shim {

using BlockInfo = blockyard_block_info;

inline constexpr PoolName kNoPool = {0, 0};
// PyTorch ignores an allocator of a lower priority than its present one.
inline constexpr uint8_t kTopPriority = UINT8_MAX;

struct Request {
  size_t bytes = 0;
  c10::DeviceIndex device = 0;
  cudaStream_t stream = nullptr;
  int tag = 0;  // See Tags.
};

// The one T, which is never destroyed, as tensors outlive static objects.
template <typename T>
T& The() {
  static auto* const instance = new T();
  return *instance;
}

void Check(int code);
// For a deleter, which also runs in forked children and as CUDA shuts down.
// Only a bad pointer is an error.
void CheckFree(int code);

void Configure(const std::string& options);
std::string Option(const char* key);
uint64_t Stat(int device, const char* name);
std::optional<BlockInfo> FindBlock(const void* ptr);
std::vector<BlockInfo> AllBlocks(int device);

// Gives the handle, having declared the stream if it is PyTorch's own.
cudaStream_t Introduce(c10::cuda::CUDAStream stream);

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_CORE_H_
