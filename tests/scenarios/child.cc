// The other process of process_test.cc. It prints only what went wrong.

#include <array>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "api/blockyard.h"
#include "api/instance.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/kernels.h"
#include "driver/open_kernels.h"
#include "driver/shared_library.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

constexpr size_t kBytes = 64 * kMiB;

void Require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << what << " failed: " << blockyard_last_error() << "\n";
  std::_Exit(1);
}
#define BLOCKYARD_REQUIRE(condition) Require(condition, #condition)

// Built before the allocator and the GPU runtime, so destroyed after them.
struct Global {
  ~Global() { BLOCKYARD_REQUIRE(blockyard_free(block) == 0); }
  void* block = nullptr;
} global;

Driver& ProcessDriver() {
  const absl::StatusOr<Instance*> instance = ProcessInstance();
  BLOCKYARD_REQUIRE(instance.ok());
  return *(*instance)->driver;
}

// Never destroyed, as that would wait for the device.
Kernels& ProcessKernels() {
  static const auto* const kernels = new auto(OpenKernels(ProcessDriver()));
  BLOCKYARD_REQUIRE(kernels->ok());
  return ***kernels;
}

template <typename... Args>
int CallCuda(const char* name, Args... args) {
  absl::StatusOr<SharedLibrary> cuda = SharedLibrary::Open({"libcuda.so.1"});
  BLOCKYARD_REQUIRE(cuda.ok());
  const LibraryFunction<int (*)(Args...)> function(*cuda, name);
  BLOCKYARD_REQUIRE(cuda->CheckComplete().ok());
  return function(args...);
}

void LeaveBlocksInEveryState() {
  Kernels& kernels = ProcessKernels();
  StreamRef busy;
  void* cached = nullptr;
  void* pending = nullptr;
  BLOCKYARD_REQUIRE(blockyard_stream_create(&busy.handle, 0) == 0);
  for (void** block : {&global.block, &cached, &pending}) {
    BLOCKYARD_REQUIRE(blockyard_malloc(block, kBytes, 0, nullptr) == 0);
  }
  BLOCKYARD_REQUIRE(kernels.Delay(busy, absl::Milliseconds(200)).ok());
  for (void* block : {global.block, pending}) {
    BLOCKYARD_REQUIRE(kernels.Stamp(busy, {ToAddress(block), kBytes}, 1).ok());
    BLOCKYARD_REQUIRE(blockyard_record_stream(block, busy.handle) == 0);
  }
  BLOCKYARD_REQUIRE(blockyard_free(cached) == 0);
  BLOCKYARD_REQUIRE(blockyard_free(pending) == 0);
}

bool HasContext(int device) {
  if (auto* simulated = dynamic_cast<SimulatedDriver*>(&ProcessDriver())) {
    return simulated->IsActive(device);
  }
  unsigned flags = 0;
  int active = 0;
  BLOCKYARD_REQUIRE(
      CallCuda("cuDevicePrimaryCtxGetState", device, &flags, &active) == 0);
  return active != 0;
}

void ReadStats() {
  const int devices = ProcessDriver().device_count();
  for (int device = 0; device < devices; ++device) {
    uint64_t value = 0;
    BLOCKYARD_REQUIRE(
        blockyard_stat(device, "reserved_bytes.all.peak", &value) == 0);
    BLOCKYARD_REQUIRE(blockyard_empty_cache(device) == 0);
  }
  for (int device = 0; device < devices; ++device) {
    BLOCKYARD_REQUIRE(!HasContext(device));
  }
}

void ReadSharedBlock(const std::string& hex) {
  std::array<char, 64> handle = {};
  absl::HexStringToBytes(hex).copy(handle.data(), handle.size());
  Kernels& kernels = ProcessKernels();
  BLOCKYARD_REQUIRE(ProcessDriver().SetCurrentDevice(0).ok());
  constexpr unsigned kLazyPeerAccess = 1;
  Address address = 0;
  BLOCKYARD_REQUIRE(CallCuda("cuIpcOpenMemHandle_v2", &address, handle,
                             kLazyPeerAccess) == 0);
  BLOCKYARD_REQUIRE(kernels.Verify({}, {address, kBytes}, 7).ok());
  BLOCKYARD_REQUIRE(kernels.TakeWrongWords(0).value_or(1) == 0);
  BLOCKYARD_REQUIRE(CallCuda("cuIpcCloseMemHandle", address) == 0);
}

}  // namespace
}  // namespace blockyard::internal

int main(int argc, char** argv) {
  namespace internal = blockyard::internal;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words == std::vector<std::string>{"exit"}) {
    internal::LeaveBlocksInEveryState();
  } else if (words == std::vector<std::string>{"stats"}) {
    internal::ReadStats();
  } else if (words.size() == 2 && words[0] == "read") {
    internal::ReadSharedBlock(words[1]);
  } else {
    std::cerr << "usage: child exit | stats | read HANDLE\n";
    return 2;
  }
  return 0;
}
