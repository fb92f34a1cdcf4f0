#include <c10/core/Allocator.h>
#include <c10/util/Exception.h>

#include <exception>
#include <mutex>
#include <string>

#include "api/torch/blockyard_torch.h"
#include "api/torch/core.h"
#include "api/torch/device_allocator.h"
#include "api/torch/host_allocator.h"
#include "api/torch/pool_table.h"
#include "api/torch/settings.h"
#include "api/torch/tags.h"

namespace blockyard {

void InstallInTorch() {
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  shim::caching::CUDAAllocator& replaced = *shim::caching::get();
  if (replaced.name() == "blockyard") return;
  TORCH_CHECK(!replaced.initialized(),
              "blockyard cannot be installed now: PyTorch's allocator (",
              replaced.name(),
              ") is already in use. Install blockyard before the first use of "
              "CUDA.");

  shim::The<shim::Settings>().Attach();
  auto* const allocator = shim::NewDeviceAllocator(replaced);
  shim::caching::allocator.store(allocator);
  c10::SetAllocator(c10::kCUDA, allocator, shim::kTopPriority);
  shim::InstallHostAllocator();
}

namespace shim {
namespace {

// Gives null, or a message that lasts until this thread's next failure.
template <typename Body>
const char* ErrorOf(const Body& body) noexcept {
  static thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

}  // namespace

// For the Python package.
extern "C" {

C10_EXPORT const char* blockyard_internal_torch_install() {
  return ErrorOf(InstallInTorch);
}

C10_EXPORT const char* blockyard_internal_torch_set_registration_probe(
    bool (*may_register)()) {
  return ErrorOf([&] { The<PoolTable>().SetRegistrationProbe(may_register); });
}

C10_EXPORT const char* blockyard_internal_torch_set_settings(const char* text) {
  return ErrorOf([&] { release::SetSettings(text); });
}

C10_EXPORT const char* blockyard_internal_torch_uses_pages(bool* pages) {
  *pages = Settings::uses_pages();
  return nullptr;
}

C10_EXPORT const char* blockyard_internal_torch_prefer_segments(bool* changed) {
  return ErrorOf([&] { *changed = The<Settings>().PreferSegments(); });
}

C10_EXPORT const char* blockyard_internal_torch_use_tags() {
  Tags::StartUsing();
  return nullptr;
}

}  // extern "C"

}  // namespace shim
}  // namespace blockyard
