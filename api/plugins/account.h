#ifndef BLOCKYARD_API_PLUGINS_ACCOUNT_H_
#define BLOCKYARD_API_PLUGINS_ACCOUNT_H_

#include <atomic>
#include <cstddef>

#include "api/blockyard.h"
#include "api/plugins/interpreter.h"

namespace blockyard::internal {

inline constexpr int kMaxDevices = 128;

// What one library has live on one device, so that its own figures and its own
// limit stay about itself in a process that it shares. Thread-safe. Python owns
// it, as the Account of python/blockyard/_accounts.py.
struct Account {
  // What Allocate gives, beside the codes of blockyard.h, if the cap forbids.
  static constexpr int kOverCap = -1;

  int Allocate(void** ptr, size_t bytes, void* stream);
  // By how much the cap falls short of a request.
  size_t MissingBytes(size_t bytes) const;
  // Stops counting a block that is about to be freed. Gives false, and does
  // nothing, unless a live block starts at `ptr`.
  bool Discharge(const void* ptr);

  int device;
  blockyard_pool pool;
  // Each block counts as its request, rounded up to the unit.
  size_t unit_bytes;
  std::atomic<size_t> used_bytes;
  std::atomic<size_t> cap_bytes;
};

// Both require the interpreter's lock.
BLOCKYARD_PLUGIN_EXPORT int BlockyardAllocate(Account* account, void** ptr,
                                              size_t bytes, void* stream);
BLOCKYARD_PLUGIN_EXPORT void BlockyardFree(Account* account, void* ptr);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_API_PLUGINS_ACCOUNT_H_
