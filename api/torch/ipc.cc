#include "api/torch/ipc.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "api/sharing/sharing.h"

namespace blockyard::shim {
namespace {

// A version of PyTorch's format, and a kind of memory.
constexpr std::string_view kSegmentPrefix = "\1c";
constexpr std::string_view kTicketPrefix = "\1b";

std::string MakeHandle(std::string_view prefix, const void* payload,
                       size_t bytes) {
  return std::string(prefix).append(static_cast<const char*>(payload), bytes);
}

}  // namespace

caching::ShareableHandle ShareBlock(void* ptr) {
  const std::optional<BlockInfo> block = FindBlock(ptr);
  TORCH_CHECK(block.has_value(), "blockyard: cannot share ", ptr,
              ", which is not its memory; clone the tensor first");
  const auto offset_from = [ptr](void* start) {
    return static_cast<char*>(ptr) - static_cast<char*>(start);
  };
  has_shared_blocks.store(true, std::memory_order_relaxed);
  if (block->backing == BLOCKYARD_BACKING_PAGES) {
    const char* ticket = nullptr;
    size_t bytes = 0;
    Check(blockyard_internal_share(ptr, &ticket, &bytes));
    return {offset_from(block->ptr), MakeHandle(kTicketPrefix, ticket, bytes)};
  }
  const c10::cuda::CUDAGuard on_device(block->device);
  cudaIpcMemHandle_t handle = {};
  C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, block->base));
  return {offset_from(block->base),
          MakeHandle(kSegmentPrefix, &handle, sizeof(handle))};
}

bool IsTicket(const std::string& handle) {
  // Old releases of PyTorch send CUDA's bare handle, which may start anyhow.
  return handle.starts_with(kTicketPrefix) &&
         handle.size() != sizeof(cudaIpcMemHandle_t);
}

std::shared_ptr<void> OpenTicket(const std::string& handle) {
  const auto ticket = std::string_view(handle).substr(kTicketPrefix.size());
  void* ptr = nullptr;
  Check(blockyard_internal_open_shared(&ptr, ticket.data(), ticket.size(),
                                       c10::cuda::current_device()));
  // Closing fails in a forked child and as CUDA shuts down, at no cost.
  return {ptr, blockyard_internal_close_shared};
}

}  // namespace blockyard::shim
