#ifndef BLOCKYARD_ALLOCATOR_POOLS_POOL_TABLE_H_
#define BLOCKYARD_ALLOCATOR_POOLS_POOL_TABLE_H_

#include <cstddef>
#include <map>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/pools/pool.h"
#include "allocator/reuse/horizons.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "stream/fences.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// For a request in a paused pool, or a use of its memory.
absl::Status PausedError(int device, PoolId pool);

// The pools of one heap, and what is done to all their memory at once.
class PoolTable {
 public:
  // `backing` is the option of that name.
  PoolTable(MemoryContext& memory, Fences& fences, const Horizons& horizons,
            std::optional<Backing> backing);

  // A pool that takes requests.
  absl::StatusOr<Pool*> Find(PoolId id);
  // Any pool, released or not. Null if it has gone, or is a built-in one that
  // has not been needed yet.
  absl::StatusOr<Pool*> FindAny(PoolId id) const;
  Pool& Of(const Lane& lane) const { return *pools_.at(lane.pool()); }
  Arena& ArenaOf(const Lane& lane) const {
    return lane.is_spill() ? Of(lane).SpillArena(lane.kind())
                           : Of(lane).arena(lane.kind());
  }
  // The pool that serves a capture for which the caller has named none.
  Pool& ForGraph(const Timeline& graph, Backing backing);

  absl::StatusOr<PoolId> Create(const PoolOptions& options);
  // `may_delete` says that no other call holds a pointer to the pool.
  absl::Status Release(PoolId id, bool may_delete);
  // Deletes the released pools that have no memory left.
  void Prune();
  bool IsAnyDraining() const;
  bool IsAnyFrozen() const;
  // Whether any pool has host pages.
  bool HasSpill() const;
  void SetPaused(Pool& pool, bool paused);
  // Whether the lane's pool is paused. It is quick until some pool has paused.
  bool IsPaused(const Lane& lane) const {
    return may_have_paused_ && Of(lane).is_paused();
  }
  size_t size() const { return pools_.size(); }

  // Makes scrap of at least `bytes` of idle memory if it can, but none of that
  // of `except`. Returns how much. The thread must be in relaxed capture mode.
  size_t ReleaseIdle(size_t bytes, const Arena* except);
  // Likewise, but it stops at `bytes` even among a device's segments.
  size_t Trim(size_t bytes);
  // Like ReleaseIdle, for host pages.
  size_t ReleaseIdleSpill(size_t bytes, const Arena* except);
  // Likewise for all that is idle in pools that have ended. Returns whether
  // there was any.
  bool ReleaseEnded();
  // Whether a device-wide wait might let ReleaseIdle release large blocks.
  bool HasBusyMemoryToRelease(const Arena* except) const;

  // These three act on the pool `only`, or if that is null on all. The thread
  // must be in relaxed capture mode.

  // Makes idle whatever the streams have finished with.
  void Sweep(Horizon horizon, const Pool* only = nullptr);
  // Makes scrap of all idle memory that may leave, and of the views that no
  // work uses any more.
  void Empty(const Pool* only = nullptr);
  // Whether a device-wide wait would make any more memory idle.
  bool WaitWouldHelp(const Pool* only = nullptr);

  // These two visit the pools in the order of their ids.
  void ForEach(absl::FunctionRef<void(Pool&)> visit) const;
  void ForEachArena(absl::FunctionRef<void(Pool&, Arena&)> visit,
                    const Pool* only = nullptr) const;

 private:
  size_t ReleaseIdle(size_t bytes, const Arena* except, bool all_segments);
  // Pages become segments on a device without virtual memory.
  Backing Supported(Backing backing);
  Pool& Add(PoolId id, Backing backing, const PoolOptions& options,
            bool is_graphs_own = false);

  MemoryContext& memory_;
  Fences& fences_;
  const Horizons& horizons_;
  const bool legacy_is_default_;
  std::map<PoolId, std::unique_ptr<Pool>> pools_;
  PoolId last_id_ = kLegacyPool;
  bool may_have_paused_ = false;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_POOLS_POOL_TABLE_H_
