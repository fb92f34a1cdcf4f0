#ifndef BLOCKYARD_ALLOCATOR_HEAP_H_
#define BLOCKYARD_ALLOCATOR_HEAP_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/address_map.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/heap_context.h"
#include "allocator/lane.h"
#include "allocator/observers.h"
#include "allocator/options.h"
#include "allocator/pending_blocks.h"
#include "allocator/route_table.h"
#include "allocator/scrap.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/spin_lock.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/snapshot.h"
#include "stream/capture_watch.h"
#include "stream/fences.h"
#include "stream/known_streams.h"
#include "stream/launch_hazard.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// What the heaps of one allocator share. Each part is thread-safe.
struct HeapServices {
  explicit HeapServices(Driver& driver) : captures(driver, known_streams) {}

  Observers observers;
  KnownStreams known_streams;
  CaptureWatch captures;
  LaunchHazard launch_hazard;
  AddressMap addresses;
};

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
// One lock guards everything. It is dropped for whatever may block or run the
// caller's code: waiting for the device, and getting or giving back memory
// other than new pages.
class Heap {
 public:
  // For pinned memory `device` is kHostDevice, and the stream of a request only
  // names the device that lends its context.
  Heap(Driver& driver, int device, const DeviceInfo& info,
       const Options& options, HeapServices& services);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  int device() const { return context_.device; }

  // In hit_path.h. Gives 0 if Allocate is needed. Requires
  // 0 < bytes <= kMaxRequestBytes. Describes the block in any `event`.
  inline Address TryAllocate(size_t bytes, void* stream, PoolId pool,
                             Event* event = nullptr);
  // Likewise. Frees `block` if it is live and starts at `address`.
  inline bool TryFree(Block* block, Address address);
  // Describes `block` in `event`, if it is live and starts at `address`.
  bool TryDescribe(const Block* block, Address address, Event& event) {
    const std::scoped_lock lock(spin_lock_);
    if (!IsLiveAt(*block, address)) return false;
    FillIn(event, *block);
    return true;
  }
  // Records a stream that has been recorded lately, if `block` is live and the
  // bytes asked of it include `range`. Gives the stream with its true device.
  std::optional<StreamRef> TryRecord(Block* block, Range range,
                                     StreamRef stream) {
    const std::scoped_lock lock(spin_lock_);
    const size_t offset = range.begin - block->address;
    if (block->state != Block::State::kLive ||
        offset >= block->requested_bytes ||
        range.bytes > block->requested_bytes - offset) {
      return std::nullopt;
    }
    const Route& route = routes_.Find(stream.handle, RecordKey(stream));
    if (route.timeline == nullptr || !Holds(route)) return std::nullopt;
    if (route.timeline != block->lane->timeline())
      block->AddUse(route.timeline);
    return route.timeline->stream;
  }

  // Fails with ResourceExhausted, but does not count that as a failure.
  absl::StatusOr<BlockInfo> Allocate(size_t bytes, StreamRef stream,
                                     PoolId pool);
  // Counts a failed request, and says where the memory is and what to try.
  absl::Status ReportOutOfMemory(size_t bytes, const absl::Status& cause);

  // These take a `block` from the address map, and give nothing or NotFound
  // unless it is live and lies around `address`.
  std::optional<BlockInfo> Describe(const Block* block, Address address);
  absl::StatusOr<Range> BaseOf(const Block* block, Address address);
  absl::StatusOr<std::vector<MappedPage>> PagesOf(const Block* block,
                                                  Address address);
  absl::Status RecordStream(Block* block, Address address, StreamRef stream);
  // `block` must start at `address`.
  absl::Status FreeOnStream(Block* block, Address address, StreamRef stream);

  absl::Status EmptyCache();
  // Whether `address` is in a segment or a mapped page.
  bool Maps(Address address);
  void Configure(const Options& options);
  void SetLimit(size_t bytes);
  absl::Status SetPageAccess(int accessor, bool allowed);

  Counters Stats();
  void ResetPeaks();
  void ResetTotals();
  DeviceSnapshot TakeSnapshot();

  // Tell the heap what has happened to a stream; see StreamTable.
  void DeclareStream(const KnownStream& known);
  void RetireStream(StreamRef stream);
  void DestroyStream(StreamRef stream);
  void CoverStream(StreamRef stream);
  // Call after a capture's begin or end has been announced.
  void ReconsiderStreams();

  absl::StatusOr<PoolId> CreatePool(PoolOptions options);
  absl::Status ReleasePool(PoolId id);
  absl::StatusOr<BlockInfo> Claim(Range range, StreamRef stream, PoolId id);

 private:
  friend class Miss;

  // The lock of every call but a hit. Its holder sees no half-done free.
  class Lock {
   public:
    explicit Lock(Heap& heap) : heap_(heap) {}
    // NOLINTBEGIN(readability-identifier-naming): the standard's Lockable.
    void lock() {
      heap_.spin_lock_.lock();
      if (heap_.just_freed_ != nullptr) heap_.FinishFree();
      heap_.just_taken_ = nullptr;
    }
    void unlock() { heap_.spin_lock_.unlock(); }
    // NOLINTEND(readability-identifier-naming)

   private:
    Heap& heap_;
  };

  // The lane for a request, and whether the stream is capturing.
  struct Target {
    Lane* lane = nullptr;
    bool capturing = false;
  };

  // Stands for the pool in the route of a recorded stream, which has no lanes.
  static PoolId RecordKey(StreamRef stream) {
    return ~static_cast<PoolId>(stream.is_default() ? stream.device : 0);
  }
  static bool IsLiveAt(const Block& block, Address address) {
    return block.state == Block::State::kLive && block.address == address;
  }
  static bool IsLiveAround(const Block& block, Address address) {
    return block.state == Block::State::kLive &&
           block.range().Contains(address);
  }

  // Everything below requires the lock.

  bool Holds(const Route& route) {
    return ABSL_PREDICT_TRUE(route.trusted) ||
           streams_.Confirm(*route.timeline);
  }

  void FillIn(Event& event, const Block& block) const {
    const Pool& pool = block.lane->arena().pool();
    event.device = context_.device;
    event.range = {.begin = block.address, .bytes = block.requested_bytes};
    event.stream = block.lane->timeline()->stream.handle;
    event.pool = pool.id;
    event.id = block.id;
    event.backing = pool.backing;
  }

  // Hands out `just_freed_` again. No level has moved, only the totals.
  void Revive(Block& block) {
    const SizeKind kind = block.lane->kind();
    just_freed_ = nullptr;
    block.state = Block::State::kLive;
    block.id = ++context_.last_block_id;
    Counters& counters = context_.counters;
    counters.blocks.Replace(kind, 1);
    counters.requested_bytes.Replace(kind, block.requested_bytes);
    counters.allocated_bytes.Replace(kind, block.bytes);
    counters.active_bytes.Replace(kind, block.bytes);
  }

  void MakeLive(Block* block, Lane& lane, size_t requested_bytes) {
    block->lane = &lane;
    Count(*block, requested_bytes);
    context_.addresses.Set(block->address, lane.kind(), block);
  }
  void EndLife(const Block& block) {
    Uncount(block);
    context_.addresses.Set(block.address, block.lane->kind(), nullptr);
  }

  // The same, for a block that keeps its lane and address.
  void Count(Block& block, size_t requested_bytes) {
    const SizeKind kind = block.lane->kind();
    block.state = Block::State::kLive;
    block.requested_bytes = requested_bytes;
    block.id = ++context_.last_block_id;
    Counters& counters = context_.counters;
    counters.blocks.Add(kind, 1);
    counters.requested_bytes.Add(kind, requested_bytes);
    counters.allocated_bytes.Add(kind, block.bytes);
    counters.active_bytes.Add(kind, block.bytes);
  }
  void Uncount(const Block& block) {
    const SizeKind kind = block.lane->kind();
    Counters& counters = context_.counters;
    counters.blocks.Remove(kind, 1);
    counters.requested_bytes.Remove(kind, block.requested_bytes);
    counters.allocated_bytes.Remove(kind, block.bytes);
  }

  // hit_path.cc.
  Block* TakeFromLists(Lane& lane, size_t bytes);
  void FinishFree();

  // heap.cc: blocks and streams.
  absl::StatusOr<Target> FindTarget(StreamRef stream, PoolId id, SizeKind kind);
  BlockInfo HandOut(Block* block, const Target& target, size_t requested_bytes);
  BlockInfo InfoOf(const Block& block) const;
  absl::StatusOr<Timeline*> AddUse(Block& block, StreamRef stream);
  // Frees a block that has recorded streams or is made of moved pages.
  void FreeUnusual(Block* block);
  // Ends the wait of a pending block that is on no queue, and gives it to
  // `lane`.
  void Settle(Block* block, Lane& lane, Tick freed_at);
  void PutBack(Block* block, Tick freed_at);

  // heap_pools.cc.
  Backing Supported(Backing backing);
  Pool& AddPool(PoolId id, Backing backing, PoolOptions options);
  absl::StatusOr<Pool*> FindPool(PoolId id);
  Pool& PoolForGraph(Timeline& graph, Backing backing);
  // Deletes released pools and ended streams that nothing refers to.
  void Prune();

  // heap_release.cc. The first four need relaxed capture mode.
  // Settles the pending blocks that can be.
  void Collect();
  // See Arena::Horizon. With Handover::kAllStreams, the least of all streams.
  Tick Horizon(Timeline& timeline, Tick wanted);
  void Sweep(Arena& arena, const Lane* except, size_t most_lanes = SIZE_MAX);
  // Makes scrap of at least `bytes` of idle memory if it can, but none of that
  // of `except`. Returns how much.
  size_t ReleaseIdle(size_t bytes, const Arena* except);
  // The timelines whose work Handover::kAllStreams waits for.
  std::vector<Timeline*>& AllStreams();
  // Whether a device-wide wait would free any memory for other uses.
  bool WaitWouldHelp();
  std::set<int> DevicesInUse() const;
  // Drops the lock. Gives false, not waiting, if a capture is under way.
  absl::StatusOr<bool> WaitForDevices();
  // Drops the lock to send notices and dispose of scrap.
  absl::Status Flush();
  // Likewise, leaving what fails, even for lack of host memory, for next time.
  void FlushQuietly() noexcept;
  absl::Status DisposeOf(std::list<Scrap>& scrap);
  std::optional<int> CaptureScope() const;

  // heap_report.cc.
  Counters ReadCounters();

  SpinLock spin_lock_;
  // The last plain free is left half done, since a request for the same size
  // often comes next, as for a temporary in a loop. Any other call finishes it.
  Block* just_freed_ = nullptr;
  // The last block off the lists, until they change. Only a hint.
  const Block* just_taken_ = nullptr;
  // Unused bytes after each block, so that a checker sees an overrun.
  const size_t red_zone_;
  // Blocks from this size up are not split. Only segments have such a size, but
  // the hit path does not look at the backing.
  size_t max_split_size_ = SIZE_MAX;
  HeapContext context_;
  Fences fences_;
  RouteTable routes_;

  Lock lock_{*this};
  HeapServices& services_;
  StreamTable streams_;
  PendingBlocks pending_;
  // The stream of pinned blocks' only lane. The host keeps no queue.
  Timeline host_timeline_ = {.completed = kForever};
  std::map<PoolId, std::unique_ptr<Pool>> pools_;
  PoolId last_pool_id_ = kLegacyPool;
  std::vector<Timeline*> all_streams_;

  Options options_;
  size_t limit_ =
      SIZE_MAX;  // From the options or SetLimit, whichever changed last.
  // Bytes that threads outside the lock are getting from the driver.
  size_t promised_bytes_ = 0;
  // The most that was in use at any miss since the cache was last emptied.
  size_t high_water_bytes_ = 0;
  // Calls that have dropped the lock and may hold pointers to lanes and pools.
  int unlocked_calls_ = 0;
  int disposing_calls_ = 0;  // Those of them that are giving memory back.
  Tick waited_at_ = 0;       // When the last device-wide wait began.
  size_t prune_at_ = 0;      // The number of timelines that calls for Prune.
  int context_device_ = 0;   // Whose context the driver's calls use.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_H_
