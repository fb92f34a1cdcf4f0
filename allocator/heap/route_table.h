#ifndef BLOCKYARD_ALLOCATOR_HEAP_ROUTE_TABLE_H_
#define BLOCKYARD_ALLOCATOR_HEAP_ROUTE_TABLE_H_

#include <algorithm>
#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/base/optimization.h"
#include "allocator/blocks/lane.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/thread_token.h"
#include "driver/types.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// What a handle last stood for outside a capture, and where its requests to a
// pool went.
struct Route {
  void* stream = nullptr;
  PoolId pool = kDefaultPool;
  std::array<Lane*, 2> lanes = {};
  Timeline* timeline = nullptr;  // Null if there is no route.
  bool trusted = false;          // It holds without asking the driver.
  bool occupied = false;  // The slot is taken, if only by a removed route.
};

// A recorded stream has a route too, with no lanes. This takes the place of the
// pool in that route's key, and is no real pool's id.
inline PoolId RecordKey(StreamRef stream) {
  return ~static_cast<PoolId>(stream.is_default() ? stream.device : 0);
}

// Each thread's per-thread stream has the same handle, but a route of its own.
inline void* RouteKey(void* stream) {
  return ABSL_PREDICT_FALSE(StreamRef{.handle = stream}.is_per_thread())
             ? ToPointer(ThreadToken())
             : stream;
}

// Routes by stream and pool. A table of its own keeps a lookup to a few
// instructions, and stays whole if host memory runs out.
class RouteTable {
 public:
  const Route& Find(void* stream, PoolId pool) const {
    return slots_[IndexOf(stream, pool)];
  }

  void Set(const Route& route) {
    assert(route.timeline != nullptr);
    if (4 * occupied_ >= slots_.size()) Rebuild();
    if (Find(route.stream, route.pool).timeline == nullptr)
      pools_.emplace(route.stream, route.pool);
    Insert(route);
  }

  // Removes every route of `stream`.
  void Remove(void* stream) {
    const auto [begin, end] = pools_.equal_range(stream);
    for (auto item = begin; item != end; ++item) {
      Route& route = slots_[IndexOf(stream, item->second)];
      route.lanes = {};
      route.timeline = nullptr;
    }
    pools_.erase(begin, end);
  }

  void Clear() {
    if (occupied_ == 0) return;
    std::ranges::fill(slots_, Route());
    pools_.clear();
    occupied_ = 0;
  }

 private:
  static constexpr size_t kFewestSlots = 64;

  // The slot that has this key, or the vacant one where it belongs.
  size_t IndexOf(void* stream, PoolId pool) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    for (size_t index = (ToAddress(stream) + pool) * kGoldenRatio >> 40;;
         ++index) {
      const Route& slot = slots_[index & mask_];
      if ((slot.stream == stream && slot.pool == pool) || !slot.occupied) {
        return index & mask_;
      }
    }
  }

  void Insert(const Route& route) {
    Route& slot = slots_[IndexOf(route.stream, route.pool)];
    if (!slot.occupied) ++occupied_;
    slot = route;
    slot.occupied = true;
  }

  // Drops the removed routes, and leaves room for as many again as remain.
  void Rebuild() {
    const auto is_set = [](const Route& route) {
      return route.timeline != nullptr;
    };
    const auto count =
        static_cast<size_t>(std::ranges::count_if(slots_, is_set));
    size_t size = kFewestSlots;
    while (size < 8 * count) size *= 2;
    const std::vector<Route> old =
        std::exchange(slots_, std::vector<Route>(size));
    mask_ = size - 1;
    occupied_ = 0;
    for (const Route& route : old) {
      if (is_set(route)) Insert(route);
    }
  }

  std::vector<Route> slots_ = std::vector<Route>(kFewestSlots);
  size_t mask_ = kFewestSlots - 1;
  size_t occupied_ = 0;  // Removed routes keep their slots.
  // The pools that each stream has routes to, so that Remove need not search.
  std::unordered_multimap<void*, PoolId> pools_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_ROUTE_TABLE_H_
