#ifndef BLOCKYARD_DRIVER_TYPES_H_
#define BLOCKYARD_DRIVER_TYPES_H_

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "base/range.h"

namespace blockyard::internal {

enum class PageHandle : uint64_t {};
enum class EventHandle : uintptr_t {};
enum class GraphNode : uintptr_t {};
enum class CaptureMode : uint8_t { kGlobal, kThreadLocal, kRelaxed };

// A runtime's stream handle. The default streams' handles are the same on
// every device, so the device comes with it.
struct StreamRef {
  // The values of cudaStreamLegacy and cudaStreamPerThread.
  static constexpr Address kLegacyHandle = 1;
  static constexpr Address kPerThreadHandle = 2;

  int device = 0;
  void* handle = nullptr;  // Null is the legacy default stream too.

  bool is_legacy() const { return ToAddress(handle) <= kLegacyHandle; }
  bool is_per_thread() const { return ToAddress(handle) == kPerThreadHandle; }
  bool is_default() const { return is_legacy() || is_per_thread(); }
  bool operator==(const StreamRef&) const = default;
};

// What one process holds on a device. Inside a container, `id` may be the
// host's number for it.
struct ProcessMemory {
  int64_t id = 0;
  size_t bytes = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_TYPES_H_
