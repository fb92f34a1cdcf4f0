#ifndef BLOCKYARD_TESTS_PROPERTIES_MODEL_H_
#define BLOCKYARD_TESTS_PROPERTIES_MODEL_H_

// What a random program knows of itself. None of it comes from the allocator's
// records.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "base/ids.h"
#include "base/range.h"
#include "driver/kernels.h"
#include "driver/types.h"

namespace blockyard::internal {

struct ModelStream {
  enum class Kind : uint8_t {
    kLegacy,
    kPerThread,
    kCreated,
    kDeclared,
    kForeign,
  };

  StreamRef ref;
  Kind kind = Kind::kForeign;
  bool blocking = false;
  bool announced = false;
  bool alive = true;
  bool capturing = false;
  // The allocator has met it on its own device.
  bool seen = false;
  // What it waits for, by hand, before it next writes a new block.
  std::vector<EventHandle> owed;
  std::optional<EventHandle> ended;  // Follows its last work.
};

struct ModelPool {
  bool keeps_memory() const { return (locked || captured) && !released; }

  int device = 0;
  PoolId id = kDefaultPool;  // That of the default pool, for a graph's own.
  bool locked = false;
  bool captured = false;
  bool released = false;
  bool has_graph = false;  // One that may still run.
  std::optional<Range> last_freed;
  std::vector<const ModelStream*> users;  // The streams of its captures.
};

struct ModelGraph {
  std::optional<GraphHandle> handle;  // Set from its capture's end to its own.
  ModelPool* pool = nullptr;
  bool announced = false;
  bool retired = false;  // It is not launched again.
  std::optional<EventHandle> last_launch;
  std::vector<ModelStream*> streams;  // While capturing; the origin is first.
  std::vector<EventHandle> launch_after;
  std::vector<Range> recorded;  // Blocks that it keeps, even once freed.
};

struct ModelBlock {
  // The part that kernels touch. Pinned bytes are real, so they are few.
  Range touched() const {
    const size_t most = device == kHostDevice ? 64 : SIZE_MAX;
    return {range.begin, std::min(usable().bytes, most)};
  }

  Range usable() const { return {range.begin, range.bytes + spare_bytes}; }

  Range range;
  size_t alignment = 512;
  size_t spare_bytes = 0;  // What the allocator has added to an aligned block.
  int device = 0;
  ModelStream* owner = nullptr;  // Null if pinned.
  ModelPool* pool = nullptr;     // Null for the built-in pools.
  // The graph that writes it at each launch, until that graph is retired.
  const ModelGraph* graph = nullptr;
  uint32_t word = 0;  // 0 until it is written.
  EventHandle written = {};
  std::vector<ModelStream*> recorded;
  std::vector<EventHandle> ordered_by_hand;  // Uses that have no record.
};

struct Model {
  std::deque<ModelStream> streams;
  std::deque<ModelPool> pools;
  std::deque<ModelGraph> graphs;
  std::vector<ModelBlock> blocks;  // The live ones.
  std::map<int, size_t> limits;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_PROPERTIES_MODEL_H_
