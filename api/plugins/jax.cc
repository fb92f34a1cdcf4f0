// Stands in for the driver calls of XLA's `cuda_async` allocator. JAX's CUDA
// plug-in finds each driver call with dlsym when it first needs it, so
// redirecting that one import of that one library is enough. XLA calls these
// on any thread, without the interpreter's lock.

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "api/blockyard.h"
#include "api/plugins/account.h"
#include "api/plugins/import_table.h"
#include "api/plugins/interpreter.h"

namespace blockyard::internal {
namespace {

// Values of CUresult.
constexpr int kSuccess = 0;
constexpr int kOutOfMemory = 2;
constexpr int kUnknownError = 999;

struct Device {
  std::atomic<Account*> account = nullptr;
  std::atomic<void*> declared_stream = nullptr;
};

struct State {
  // The driver's own functions, for whatever is not blockyard's.
  std::atomic<int (*)(void**, size_t, void*, void*)> allocate = nullptr;
  std::atomic<int (*)(void*, void*)> free = nullptr;
  std::atomic<int (*)(void*)> destroy_stream = nullptr;

  std::atomic<bool> serving = false;
  // Whether the redirection came before the plug-in's first driver call. Only
  // then is it sure to hear of the end of a stream.
  std::atomic<bool> came_first = false;
  std::atomic<uint64_t> frees = 0;
  std::array<Device, kMaxDevices> devices;

  std::mutex mutex;
  std::string report;  // Of the last failure, until Python takes it.
};

// Never destroyed, as XLA's threads outlive static objects.
State& TheState() {
  static auto* const state = new State;
  return *state;
}

// XLA drops the cause, so this keeps it for the exception, and prints it too.
int Fail(int code, const Account& account, size_t bytes) {
  std::string report = blockyard_last_error();
  if (code == Account::kOverCap) {
    report = "JAX asked for " + std::to_string(bytes) + " bytes on device " +
             std::to_string(account.device) + " with " +
             std::to_string(account.used_bytes) +
             " live, and XLA_PYTHON_CLIENT_MEM_FRACTION or "
             "XLA_CLIENT_MEM_FRACTION allows it " +
             std::to_string(account.cap_bytes) + ". " +
             std::to_string(account.MissingBytes(bytes)) +
             " bytes are missing: raise that fraction, or free arrays";
  }
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  // XLA tries each request twice.
  if (std::exchange(state.report, report) != report) {
    std::fprintf(stderr, "blockyard: %s\n", report.c_str());
  }
  return code == Account::kOverCap || code == BLOCKYARD_ERROR_OUT_OF_MEMORY
             ? kOutOfMemory
             : kUnknownError;
}

// cuMemAllocFromPoolAsync. XLA has made the pool's device current.
int Allocate(void** ptr, size_t bytes, void* pool, void* stream) {
  State& state = TheState();
  int index = 0;
  if (!state.serving || blockyard_get_device(nullptr, &index) != BLOCKYARD_OK ||
      index >= kMaxDevices) {
    return state.allocate.load()(ptr, bytes, pool, stream);
  }
  Device& device = state.devices[index];
  // A declared stream's frees need no event, and reach other streams promptly.
  if (state.came_first && device.declared_stream.exchange(stream) != stream) {
    blockyard_stream_declare(nullptr, stream, index, 0);
  }
  Account& account = *device.account;
  const int code = account.Allocate(ptr, bytes, stream);
  return code == BLOCKYARD_OK ? kSuccess : Fail(code, account, bytes);
}

// Null unless `ptr` lies in a block.
Account* AccountOf(const void* ptr) {
  State& state = TheState();
  blockyard_pointer_attributes found = {.struct_size = sizeof(found)};
  const bool is_ours =
      state.devices[0].account != nullptr &&
      blockyard_get_pointer_attributes(nullptr, ptr, &found) == BLOCKYARD_OK &&
      found.is_block != 0 && found.device >= 0 && found.device < kMaxDevices;
  return is_ours ? state.devices[found.device].account.load() : nullptr;
}

// cuMemFreeAsync.
int Free(void* ptr, void* stream) {
  State& state = TheState();
  Account* const account = AccountOf(ptr);
  if (account == nullptr || !account->Discharge(ptr)) {
    return state.free.load()(ptr, stream);
  }
  ++state.frees;
  return blockyard_free_on_stream(nullptr, ptr, stream) == BLOCKYARD_OK
             ? kSuccess
             : kUnknownError;
}

// cuStreamDestroy_v2.
int DestroyStream(void* stream) {
  State& state = TheState();
  if (state.devices[0].account != nullptr) {
    for (Device& device : state.devices) {
      void* expected = stream;
      device.declared_stream.compare_exchange_strong(expected, nullptr);
    }
    // This fails, harmlessly, for the streams that were never declared.
    blockyard_stream_retire(nullptr, stream);
  }
  return state.destroy_stream.load()(stream);
}

// Gives `ours`, having noted the driver's function, or null if that is missing.
template <typename Function>
void* StandIn(void* library, const char* name, Function* ours,
              std::atomic<Function*>& theirs) {
  void* const found = dlsym(library, name);
  if (found == nullptr) return nullptr;
  theirs = reinterpret_cast<Function*>(found);
  return reinterpret_cast<void*>(ours);
}

[[gnu::noinline]] void* FindStandIn(void* library, const char* name) {
  State& state = TheState();
  const std::string_view wanted = name;
  if (wanted == "cuInit") state.came_first = true;
  if (wanted == "cuMemAllocFromPoolAsync")
    return StandIn(library, name, Allocate, state.allocate);
  if (wanted == "cuMemFreeAsync")
    return StandIn(library, name, Free, state.free);
  if (wanted == "cuStreamDestroy_v2")
    return StandIn(library, name, DestroyStream, state.destroy_stream);
  return nullptr;
}

// dlsym's answer can depend on who calls it. This ends in a tail call, so the
// caller is still the plug-in.
void* FindSymbol(void* library, const char* name) {
  if (void* const ours = FindStandIn(library, name)) return ours;
  return dlsym(library, name);
}

}  // namespace

// Changes nothing that the plug-in at `path` does, until BlockyardJaxServe.
BLOCKYARD_PLUGIN_EXPORT bool BlockyardJaxRedirect(const char* path) {
  return RedirectImport(path, "dlsym", reinterpret_cast<void*>(FindSymbol));
}

// Takes an account for each device. With none, new memory comes from the driver
// again, and the blocks that are live are still freed.
BLOCKYARD_PLUGIN_EXPORT void BlockyardJaxServe(Account* const* accounts,
                                               int count) {
  State& state = TheState();
  for (int i = 0; i < count; ++i) state.devices.at(i).account = accounts[i];
  state.serving = count > 0;
}

// How many blocks XLA has both got and given back.
BLOCKYARD_PLUGIN_EXPORT uint64_t BlockyardJaxFrees() {
  return TheState().frees;
}

// Empty if nothing has failed since the last call. It lasts until the next.
BLOCKYARD_PLUGIN_EXPORT const char* BlockyardJaxTakeReport() {
  State& state = TheState();
  thread_local std::string taken;
  const std::lock_guard lock(state.mutex);
  taken = std::exchange(state.report, {});
  return taken.c_str();
}

}  // namespace blockyard::internal
