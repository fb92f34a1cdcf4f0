#ifndef BLOCKYARD_API_TORCH_IPC_H_
#define BLOCKYARD_API_TORCH_IPC_H_

#include <atomic>
#include <memory>
#include <string>

#include "api/torch/core.h"

// The handles by which torch.multiprocessing sends tensors. PyTorch keeps the
// sender's block live for as long as a receiver has it.
namespace blockyard::shim {

// Set by the first ShareBlock. From then on, PyTorch may hold blocks that every
// process has dropped, and frees them only when it is asked.
inline std::atomic<bool> has_shared_blocks = false;

// A segment's handle is in PyTorch's own format, so any process can open it.
caching::ShareableHandle ShareBlock(void* ptr);

// Whether the handle is one for pages, which only blockyard can open.
bool IsTicket(const std::string& handle);
// Maps the block on the current device. Requires IsTicket(handle).
std::shared_ptr<void> OpenTicket(const std::string& handle);

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_IPC_H_
