// The part of the PyTorch plug-in that is compiled into libblockyard.so. It
// acts on the process-wide allocator. Internal: any release may change it.

#ifndef BLOCKYARD_API_TORCH_SUPPORT_H_
#define BLOCKYARD_API_TORCH_SUPPORT_H_

#include <cstddef>

#pragma GCC visibility push(default)

extern "C" {

// For PyTorch's pluggable allocator, which needs no compiler. It checks no
// result, so these throw std::runtime_error. Blocks lie in segments, since
// PyTorch does not tell this allocator when to grant peer access to pages.
void* blockyard_internal_torch_malloc(size_t bytes, int device, void* stream);
void blockyard_internal_torch_free(void* ptr, size_t bytes, int device,
                                   void* stream);
void blockyard_internal_torch_record_stream(void* ptr, void* stream);
void blockyard_internal_torch_empty_cache();

// For the shim. Calls `visit` with each home range of the live block at `ptr`,
// if that is made of moved pages. Gives an error code.
int blockyard_internal_torch_visit_parts(
    const void* ptr, void (*visit)(void* context, void* part, size_t bytes),
    void* context);

}  // extern "C"

#pragma GCC visibility pop

#endif  // BLOCKYARD_API_TORCH_SUPPORT_H_
