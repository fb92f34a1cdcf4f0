#include "api/plugins/account.h"

#include <algorithm>
#include <cstddef>

#include "api/blockyard.h"
#include "api/plugins/interpreter.h"

namespace blockyard::internal {
namespace {

// No device is this large, and sums of such sizes cannot overflow.
constexpr size_t kAbsurdBytes = size_t{1} << 50;

size_t ChargeFor(size_t bytes, size_t unit) {
  return (std::min(bytes, kAbsurdBytes) + unit - 1) / unit * unit;
}

}  // namespace

int Account::Allocate(void** ptr, size_t bytes, void* stream) {
  const size_t charge = ChargeFor(bytes, unit_bytes);
  const int code = used_bytes.fetch_add(charge) + charge > cap_bytes
                       ? kOverCap
                       : blockyard_allocator_malloc(nullptr, ptr, bytes, device,
                                                    stream, pool);
  if (code != BLOCKYARD_OK) used_bytes -= charge;
  return code;
}

size_t Account::MissingBytes(size_t bytes) const {
  const size_t wanted = used_bytes + ChargeFor(bytes, unit_bytes);
  return wanted - std::min<size_t>(wanted, cap_bytes);
}

bool Account::Discharge(const void* ptr) {
  void* start = nullptr;
  size_t bytes = 0;
  if (blockyard_get_address_range(nullptr, ptr, &start, &bytes) !=
          BLOCKYARD_OK ||
      start != ptr) {
    return false;
  }
  used_bytes -= ChargeFor(bytes, unit_bytes);
  return true;
}

BLOCKYARD_PLUGIN_EXPORT int BlockyardAllocate(Account* account, void** ptr,
                                              size_t bytes, void* stream) {
  int code = BLOCKYARD_OK;
  WithoutInterpreterLock([&] { code = account->Allocate(ptr, bytes, stream); });
  return code;
}

// A free never waits for the device, so it keeps the interpreter's lock.
BLOCKYARD_PLUGIN_EXPORT void BlockyardFree(Account* account, void* ptr) {
  if (ptr != nullptr && account->Discharge(ptr)) blockyard_free(ptr);
}

// Lets `device` reach the blocks of `peer`, if the hardware can.
BLOCKYARD_PLUGIN_EXPORT int BlockyardOpenPeer(int device, int peer) {
  int can = 0;
  int code = blockyard_can_access_peer(nullptr, &can, device, peer);
  if (code == BLOCKYARD_OK && can != 0) {
    code = blockyard_enable_peer_access(nullptr, device, peer);
  }
  return code == BLOCKYARD_ERROR_PEER_ALREADY_ENABLED ? BLOCKYARD_OK : code;
}

}  // namespace blockyard::internal
