#ifndef BLOCKYARD_API_TORCH_BLOCKS_H_
#define BLOCKYARD_API_TORCH_BLOCKS_H_

#include <cstdint>

#include "api/torch/core.h"

// Allocates and frees device blocks, and tells PyTorch's profiler, sanitizer
// and memory history about them. Thread-safe.
namespace blockyard::shim {

// 0 bytes gives null. Throws c10::OutOfMemoryError.
void* AllocateBlock(const Request& request);
// Makes the free range at `ptr` a live block, which `stack` allocated.
void ClaimBlock(void* ptr, const Request& request, blockyard_pool pool,
                const Stack& stack);
// The deleter of every block.
void FreeBlock(void* ptr);

// For a block of `device`.
c10::DataPtr Own(void* ptr, c10::DeviceIndex device);

// Has PyTorch's free-memory callbacks run before a request spills or fails.
void FreeMemoryWhenShort();
void AddOutOfMemoryObserver(caching::OutOfMemoryObserver observer);
// With the setting throw_on_cudamalloc_oom, it hears of the errors that are due
// to the cap on memory.
void AddRejectionObserver(RejectionObserver observer);

// Of the errors that PyTorch has seen, rather than the attempts.
struct FailureCounts {
  int64_t errors = 0;
  int64_t rejections = 0;
};
FailureCounts CountFailures(c10::DeviceIndex device);
void ResetFailureCounts(c10::DeviceIndex device);

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_BLOCKS_H_
