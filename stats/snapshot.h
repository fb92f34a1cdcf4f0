#ifndef BLOCKYARD_STATS_SNAPSHOT_H_
#define BLOCKYARD_STATS_SNAPSHOT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"
#include "stats/counters.h"

namespace blockyard::internal {

enum class BlockState : uint8_t { kLive, kPending, kFree };

struct BlockSnapshot {
  Range range;
  BlockState state = BlockState::kFree;
  size_t requested_bytes = 0;
  uint64_t id = 0;  // Counts a device's allocations from 1; 0 if free.
  // The caller's pointer. A block made of moved pages appears as its parts,
  // which share `id` and `owner` and divide `requested_bytes` among them.
  Address owner = 0;
  void* stream = nullptr;
  bool idle = false;  // Free, and known to be finished with: it has no stream.
  size_t spilled_bytes = 0;  // How much of `range` is in host memory.
  std::string scope;
};

// A segment, or a run of mapped pages. Its blocks tile it in address order.
struct SpanSnapshot {
  Range range;
  SizeKind kind = kLarge;
  size_t pages = 0;
  std::vector<BlockSnapshot> blocks;
};

struct PoolSnapshot {
  PoolId id = kDefaultPool;
  Backing backing = Backing::kPages;
  bool held_by_graph = false;
  bool locked = false;
  bool released = false;
  bool paused = false;
  std::vector<SpanSnapshot> spans;
};

struct StreamSnapshot {
  StreamRef stream;
  bool known = false;
};

struct ScopeSnapshot {
  std::string name;
  uint64_t current_bytes = 0;
  uint64_t peak_bytes = 0;
};

// One device at one instant. Its spans sum to its reserved, spilled and paused
// bytes, but for memory that another thread is just giving back.
struct DeviceSnapshot {
  int device = 0;
  Counters counters;
  std::vector<PoolSnapshot> pools;
  std::vector<StreamSnapshot> streams;
  std::vector<ScopeSnapshot> scopes;
};

struct Snapshot {
  std::string driver;
  std::vector<DeviceSnapshot> devices;  // Those in use; pinned memory last.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_SNAPSHOT_H_
