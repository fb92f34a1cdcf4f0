#include "api/torch/support.h"

#include <cstddef>
#include <stdexcept>
#include <string>

#include "api/blockyard.h"

namespace blockyard::internal {
namespace {

void ThrowIfFailed(int code) {
  if (code == BLOCKYARD_OK) return;
  // Programs look for these words.
  const std::string prefix =
      code == BLOCKYARD_ERROR_OUT_OF_MEMORY ? "CUDA out of memory. " : "";
  throw std::runtime_error(prefix + "blockyard: " + blockyard_last_error());
}

// PyTorch also records streams on memory that is not blockyard's.
void ThrowIfOursFailed(int code) {
  if (code != BLOCKYARD_ERROR_INVALID_POINTER) ThrowIfFailed(code);
}

}  // namespace
}  // namespace blockyard::internal

// NOLINTNEXTLINE(google-build-using-namespace): C functions are global.
using namespace blockyard::internal;

void* blockyard_internal_torch_malloc(size_t bytes, int device, void* stream) {
  void* ptr = nullptr;
  ThrowIfFailed(blockyard_allocator_malloc(nullptr, &ptr, bytes, device, stream,
                                           BLOCKYARD_POOL_LEGACY));
  return ptr;
}

void blockyard_internal_torch_free(void* ptr, size_t /*bytes*/, int /*device*/,
                                   void* /*stream*/) {
  // This runs in destructors, also in forked children and at exit.
  blockyard_free(ptr);
}

void blockyard_internal_torch_record_stream(void* ptr, void* stream) {
  ThrowIfOursFailed(blockyard_record_stream(ptr, stream));
  if (stream != nullptr) return;
  // The hook does not say which device's default stream it means.
  int device = 0;
  ThrowIfFailed(blockyard_get_device(nullptr, &device));
  ThrowIfOursFailed(blockyard_record_stream_of(nullptr, ptr, stream, device));
}

void blockyard_internal_torch_empty_cache() {
  int count = 0;
  ThrowIfFailed(blockyard_device_count(nullptr, &count));
  for (int device = 0; device < count; ++device) {
    ThrowIfFailed(blockyard_empty_cache(device));
  }
}
