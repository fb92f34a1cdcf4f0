#ifndef BLOCKYARD_ALLOCATOR_TYPES_H_
#define BLOCKYARD_ALLOCATOR_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

inline constexpr size_t kAlignment = 512;
inline constexpr size_t kMaxAlignment = 2 * kMiB;
inline constexpr size_t kMaxSmallBytes = kMiB;
// No device is this large. Refusing more keeps all arithmetic from overflow.
inline constexpr size_t kMaxRequestBytes = size_t{1} << 46;

constexpr SizeKind KindOf(size_t bytes) {
  return bytes > kMaxSmallBytes ? kLarge : kSmall;
}

// What few requests ask for.
struct RequestOptions {
  size_t alignment = kAlignment;  // A power of two, up to kMaxAlignment.
  // The caller will ask again if it fails, so a failure is not counted, told to
  // observers or explained.
  bool is_trial = false;
};

struct PoolOptions {
  std::optional<Backing> backing;
  // None of the pool's memory moves or leaves until the pool is released.
  bool locked = false;
  // Each block is a segment of its own.
  bool whole_segments = false;
  // Both or neither: the caller's source of segments. `allocate` gives 0 if it
  // cannot. They run outside every lock.
  std::function<absl::StatusOr<Address>(size_t bytes, StreamRef stream)>
      allocate;
  std::function<void(Range segment, int device)> deallocate;
};

// A live block.
struct BlockInfo {
  Range range;
  size_t requested_bytes = 0;
  uint64_t id = 0;
  int device = 0;  // Or kHostDevice.
  void* stream = nullptr;
  PoolId pool = kDefaultPool;
  Backing backing = Backing::kPages;
  bool is_paused = false;
  size_t spilled_bytes = 0;  // How much of `range` is in host memory.
};

struct QuickUse {
  int device = 0;    // Of the block, or kHostDevice.
  StreamRef stream;  // With its true device.
};

struct MappedPage {
  Range range;
  PageHandle handle = {};
  bool on_host = false;
  bool is_paused = false;  // Then it has no handle, and is not mapped.
};

// The kinds mean what BLOCKYARD_EVENT_* do in blockyard.h.
struct Event {
  enum class Kind : uint8_t {
    kAllocate,
    kFree,
    kRecord,
    kReserve,
    kRelease,
    kAlias,
    kUnalias,
    kOutOfMemory,
    kEmptyCache,  // Not passed on by the C API.
  };

  Kind kind = Kind::kAllocate;
  int device = 0;
  Range range;  // For a block, as requested.
  void* stream = nullptr;
  PoolId pool = kDefaultPool;
  uint64_t id = 0;
  Backing backing = Backing::kPages;
};

// Called on the thread that caused the event, outside every lock.
struct Observer {
  void (*notify)(void* context, const Event& event) = nullptr;
  void* context = nullptr;

  bool operator==(const Observer&) const = default;
};

// Returns whether to try the request again.
using OutOfMemoryCallback =
    std::function<bool(int device, size_t bytes, int attempt)>;

// The same, for when there may be several.
struct OutOfMemoryHook {
  int (*run)(void* context, int device, size_t bytes, int attempt) = nullptr;
  void* context = nullptr;

  bool operator==(const OutOfMemoryHook&) const = default;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_TYPES_H_
