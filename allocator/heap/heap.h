#ifndef BLOCKYARD_ALLOCATOR_HEAP_HEAP_H_
#define BLOCKYARD_ALLOCATOR_HEAP_HEAP_H_

#include <cassert>
#include <cstddef>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/heap/heap_services.h"
#include "allocator/heap/miss.h"
#include "allocator/heap/pruner.h"
#include "allocator/heap/repager.h"
#include "allocator/heap/router.h"
#include "allocator/heap/spill_trimmer.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/options.h"
#include "allocator/pools/pool.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"
#include "base/spin_lock.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/out_of_memory.h"
#include "stats/snapshot.h"
#include "stream/known_streams.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// For an address that blockyard holds, but in no live block.
absl::Status NotLiveError(Address address);

// The memory of one device, or all pinned memory. Thread-safe.
//
// A freed block goes to its stream's lane, where that stream may have it again
// at once; with recorded streams it is pending first. It reaches another stream
// only after an event shows that the work on it has finished, or behind a
// device-side wait for that work. A request that its lane cannot serve is a
// Miss.
//
// This class is the lock around HeapParts, which make all the decisions.
// Whatever may be slow or may run the caller's code comes back from them as an
// UnlockedAction, and Perform, which runs it, is the only place that drops the
// lock.
//
// A method that takes a `block` takes it from the address map, so it may be
// stale. The method fails unless the block is live and lies around `address`,
// or for a free starts there.
class Heap {
 public:
  // For pinned memory `device` is kHostDevice, and the stream of a request only
  // names the device that lends its context.
  Heap(Driver& driver, int device, const DeviceInfo& info,
       const Options& options, HeapServices& services);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  int device() const { return device_; }

  // The hit path; see BlockCache. Each of these may fail for a call that the
  // slow path can serve.

  // Gives 0 on failure. Describes the block in `event`, if that is given.
  Address TryAllocate(size_t bytes, void* stream, PoolId pool,
                      Event* event = nullptr) {
    const ScopedLock lock(lock_);
    const Block* block = parts_.cache.TryAllocate(bytes, stream, pool);
    if (block == nullptr) return 0;
    if (event != nullptr) Describe(*block, *event);
    return block->address;
  }
  bool TryFree(Block* block, Address address) {
    const ScopedLock lock(lock_);
    if (!MayFreeQuickly(*block, address)) return false;
    parts_.cache.Free(block);
    return true;
  }
  // TryFree in two halves, with time to tell observers in between.
  bool TryBeginFree(Block* block, Address address, Event& event) {
    const ScopedLock lock(lock_);
    if (!MayFreeQuickly(*block, address)) return false;
    block->state = Block::State::kFreeing;
    Describe(*block, event);
    return true;
  }
  void EndTriedFree(Block* block) {
    const ScopedLock lock(lock_);
    assert(block->state == Block::State::kFreeing);
    parts_.cache.Free(block);
  }
  // Also requires that the bytes asked of the block include `range`. Gives the
  // stream with its true device, and describes the block as TryAllocate does.
  std::optional<StreamRef> TryRecord(Block* block, Range range,
                                     StreamRef stream, Event* event = nullptr) {
    const ScopedLock lock(lock_);
    const size_t offset = range.begin - block->address;
    if (block->state != Block::State::kLive ||
        offset >= block->requested_bytes ||
        range.bytes > block->requested_bytes - offset ||
        parts_.pools.IsPaused(*block->lane)) {
      return std::nullopt;
    }
    const Timeline* timeline = parts_.cache.TryRecord(*block, stream);
    if (timeline == nullptr) return std::nullopt;
    if (event != nullptr) Describe(*block, *event);
    return timeline->stream;
  }

  // Any free in two halves, with time to tell observers in between. The first
  // half does all that can fail, and keeps other threads from freeing the
  // block.
  struct BegunFree {
    Block* block = nullptr;
    Timeline* stream = nullptr;  // The one to free on, unless it is capturing.
    Event event = {.kind = Event::Kind::kFree};
  };
  absl::Status BeginFree(Block* block, Address address,
                         std::optional<StreamRef> stream, BegunFree& free);
  void EndFree(const BegunFree& free) noexcept;

  // Fails with ResourceExhausted, but does not count that as a failure.
  absl::StatusOr<BlockInfo> Allocate(size_t bytes, StreamRef stream,
                                     PoolId pool, bool may_spill = false,
                                     size_t alignment = kAlignment);
  // Whether a request that has failed should be made again with `may_spill`.
  bool CanSpill();
  // Counts a failed request, and says where the memory is. A resume has no
  // `pool`.
  Shortage NoteFailure(size_t bytes, size_t alignment,
                       std::optional<PoolId> pool);
  absl::StatusOr<BlockInfo> Claim(Range range, StreamRef stream, PoolId pool);
  absl::Status RecordStream(Block* block, Address address, StreamRef stream);

  std::optional<BlockInfo> InfoOf(const Block* block, Address address);
  absl::StatusOr<Range> BaseOf(const Block* block, Address address);
  absl::StatusOr<std::vector<MappedPage>> PagesOf(const Block* block,
                                                  Address address);
  absl::StatusOr<std::vector<Range>> PartsOf(const Block* block,
                                             Address address);
  // Whether any of `range` is in a segment or a mapped page.
  bool Maps(Range range);

  // Of the pool `only`, or else of all.
  absl::Status EmptyCache(std::optional<PoolId> only = std::nullopt);
  // Gives memory back until no more than `keep_bytes` of it is unused.
  absl::Status TrimCache(size_t keep_bytes);
  void Configure(const Options& options);
  void SetLimit(size_t bytes);
  absl::Status SetPageAccess(int accessor, bool allowed);
  absl::StatusOr<PoolId> CreatePool(const PoolOptions& options);
  absl::Status ReleasePool(PoolId id);

  // See Repager. If a resume lacks memory, it says how much the pool needs.
  absl::Status PausePool(PoolId id, bool discard);
  absl::Status ResumePool(PoolId id, size_t& needed_bytes);
  absl::Status CheckMayPause(PoolId id);
  absl::StatusOr<std::optional<bool>> IsPaused(PoolId id);
  absl::Status SetPausable(PoolId id, bool pausable);
  absl::StatusOr<std::vector<Range>> BackupOf(const Block* block, Range range);
  absl::Status Unspill();
  // Gives back the backups of the pools that are awake.
  absl::Status DropIdleBackups();

  Counters Stats();
  absl::StatusOr<PoolCounters> PoolStats(PoolId id, bool count_blocks);
  void ResetPeaks();
  void ResetTotals();
  DeviceSnapshot TakeSnapshot();
  absl::Status CheckInvariants();

  // These tell the heap what has happened to a stream; see StreamTable.
  void DeclareStream(const KnownStream& known);
  void RetireStream(StreamRef stream);
  void DestroyStream(StreamRef stream);
  void FenceStream(StreamRef stream);
  // Call after the begin or end of a capture has been announced.
  void DropRoutes();

 private:
  static bool MayFree(const Block& block, Address address) {
    return block.state == Block::State::kLive && block.address == address;
  }
  static bool MayFreeQuickly(const Block& block, Address address) {
    return MayFree(block, address) && !block.made_in_capture;
  }
  void Describe(const Block& block, Event& event) const {
    event.device = device_;
    event.range = {.begin = block.address, .bytes = block.requested_bytes};
    event.stream = block.lane->timeline()->stream.handle;
    event.pool = block.lane->pool();
    event.id = block.id;
    event.backing = block.lane->backing();
  }

  // Runs `action` without the lock, and then commits it.
  absl::StatusOr<Block*> Perform(UnlockedAction& action)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  absl::StatusOr<Block*> Serve(Miss& miss) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Waits until all freed memory of the pool `only`, or else of all, is idle.
  // Then has `release` make scrap, and flushes.
  absl::Status GiveBack(const Pool* only, absl::FunctionRef<void()> release)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Takes the lock, runs `change`, and flushes.
  absl::Status Repage(absl::FunctionRef<absl::Status(Repager&)> change)
      ABSL_LOCKS_EXCLUDED(lock_);
  // Performs the release queue's actions until it has none.
  absl::Status Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Likewise, but leaves what fails or throws for a later call.
  void FlushQuietly() noexcept ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Sets the fences that are wanted, and those that a free on `stream` needs.
  // None can be set in a capture, so calls that may be the last before one do
  // it.
  void FenceWhileAble(Timeline* stream = nullptr) noexcept
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void FreeCaptured(Block* block) noexcept ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void PruneIfDue() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  BlockInfo HandOut(Block* block, const Router::Target& target,
                    size_t requested_bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  SpinLock lock_;
  const int device_;
  HeapParts parts_ ABSL_GUARDED_BY(lock_);
  Pruner pruner_ ABSL_GUARDED_BY(lock_);
  SpillTrimmer spill_trimmer_ ABSL_GUARDED_BY(lock_);
  // The calls that are in Perform. They may hold pointers to pools, lanes and
  // timelines, so nothing is pruned meanwhile.
  int unlocked_calls_ ABSL_GUARDED_BY(lock_) = 0;
  Driver& driver_;
  HeapServices& services_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_HEAP_H_
