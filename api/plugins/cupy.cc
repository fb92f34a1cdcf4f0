// The functions behind cupy.cuda.CFunctionAllocator. CuPy calls them with the
// interpreter's lock held.

#include <array>
#include <cstddef>
#include <new>

#include "api/blockyard.h"
#include "api/core/failures.h"
#include "api/plugins/account.h"
#include "api/plugins/interpreter.h"

namespace blockyard::internal {

// The hook's parameter.
struct CupyContext {
  // CuPy's own function, since the hook passes no stream.
  void* (*current_stream)(int device);
  // Called with the size and the device at a device's first use, and after a
  // failure. It returns an address or raises.
  PyObject* recover;
  std::array<Account*, kMaxDevices> accounts;  // Null until the first use.
};

BLOCKYARD_PLUGIN_EXPORT void* BlockyardCupyAllocate(const CupyContext* context,
                                                    size_t bytes, int device) {
  void* ptr = nullptr;
  if (device < kMaxDevices && context->accounts[device] != nullptr) {
    void* const stream = context->current_stream(device);
    const bool was_trial = blockyard_internal_set_trial(true);
    const int code =
        BlockyardAllocate(context->accounts[device], &ptr, bytes, stream);
    blockyard_internal_set_trial(was_trial);
    if (code == BLOCKYARD_OK) return ptr;
  }

  PyObject* const address =
      PyObject_CallFunction(context->recover, "ki", bytes, device);
  // CuPy catches this, and then raises the Python exception that is set.
  if (address == nullptr) throw std::bad_alloc();
  ptr = PyLong_AsVoidPtr(address);
  Py_DecRef(address);
  return ptr;
}

BLOCKYARD_PLUGIN_EXPORT void BlockyardCupyFree(const CupyContext* context,
                                               void* ptr, int device) {
  BlockyardFree(context->accounts[device], ptr);
}

}  // namespace blockyard::internal
