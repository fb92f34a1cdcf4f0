#include "api/torch/support.h"

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/range.h"
#include "base/status_macros.h"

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

int blockyard_internal_torch_visit_parts(
    const void* ptr, void (*visit)(void* context, void* part, size_t bytes),
    void* context) {
  return WithInstance(nullptr, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<Range> parts,
                               instance.allocator.PartsOf(ToAddress(ptr)));
    for (const Range part : parts)
      visit(context, ToPointer(part.begin), part.bytes);
    return absl::OkStatus();
  });
}
