#include "api/torch/tags.h"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string>

#include "api/pausing/pausing.h"

namespace blockyard::shim {
namespace {

// Such as at::cuda::getCurrentCUDABlasHandle and getCUDABlasLtWorkspace.
bool IsInBlasSetup(const void* code) {
  Dl_info found = {};
  return dladdr(code, &found) != 0 && found.dli_sname != nullptr &&
         std::strstr(found.dli_sname, "CUDABlas") != nullptr;
}

// Those functions allocate through at most two helpers, which have no symbols.
// A tensor is always further from them, so the answer holds for every later
// call from the same place.
bool IsCalledFromBlasSetup(const void* caller) {
  constexpr size_t kFrames = 3;
  std::array<void*, 16> buffer = {};
  const std::span stack(buffer.data(), backtrace(buffer.data(), buffer.size()));
  const std::span callers(std::ranges::find(stack, caller), stack.end());
  return std::ranges::any_of(callers.first(std::min(kFrames, callers.size())),
                             IsInBlasSetup);
}

}  // namespace

C10_NOINLINE int Tags::For(const void* caller) {
  const int tag = blockyard_internal_current_tag();
  // PyTorch makes cuBLAS's workspace for a stream at its first product, and all
  // later products and graphs share it. It must not sleep with one of them.
  return tag != 0 && caller != nullptr &&
                 The<Tags>().AllocatesBlasWorkspace(caller)
             ? 0
             : tag;
}

C10_NOINLINE blockyard_pool Tags::PoolOf(int tag, int device) {
  blockyard_pool pool = 0;
  Check(blockyard_internal_tag_pool(tag, device, &pool));
  return pool;
}

std::string Tags::NameOf(int tag) {
  const char* name = nullptr;
  Check(blockyard_internal_tag_name(tag, &name));
  return name;
}

bool Tags::AllocatesBlasWorkspace(const void* caller) {
  {
    const std::shared_lock lock(mutex_);
    const auto found = is_for_blas_.find(caller);
    if (found != is_for_blas_.end()) return found->second;
  }
  const bool answer = IsCalledFromBlasSetup(caller);
  const std::lock_guard lock(mutex_);
  return is_for_blas_[caller] = answer;
}

}  // namespace blockyard::shim
