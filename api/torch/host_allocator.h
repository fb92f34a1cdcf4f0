#ifndef BLOCKYARD_API_TORCH_HOST_ALLOCATOR_H_
#define BLOCKYARD_API_TORCH_HOST_ALLOCATOR_H_

namespace blockyard::shim {

// Makes blockyard PyTorch's allocator of pinned memory. The one before it still
// looks after the blocks that it has given out.
void InstallHostAllocator();
// Leaves pinned memory to PyTorch's own allocator for good, unless blockyard's
// is in use already. Returns whether PyTorch's serves now.
bool YieldPinnedMemory();

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_HOST_ALLOCATOR_H_
