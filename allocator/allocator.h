#ifndef BLOCKYARD_ALLOCATOR_ALLOCATOR_H_
#define BLOCKYARD_ALLOCATOR_ALLOCATOR_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/options.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/snapshot.h"

namespace blockyard::internal {

class HeapTable;
struct Shortage;

// Fails if the options need something that the driver lacks.
absl::Status CheckDriverServes(Driver& driver, const Options& options);

// The caching allocator for all devices of one driver and for pinned host
// memory. It checks arguments and routes each call to a Heap, and runs the
// hooks about blocks. Thread-safe.
//
// Errors: ResourceExhausted is out of memory, NotFound a pointer that is no
// live block, OutOfRange a bad device, FailedPrecondition use in a forked
// child, InvalidArgument any other bad argument. Driver errors pass through.
class Allocator {
 public:
  // `driver` must outlive the allocator. Activates no device.
  explicit Allocator(Driver& driver, Options options = {});
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  // Waits for the devices, then releases everything, live blocks included.
  ~Allocator();

  Driver& driver() const { return driver_; }
  Options options() const;
  // Applies "key:value,..." in full or not at all.
  absl::Status Configure(std::string_view text);
  // Fails in a forked child, where the driver must not be called.
  absl::Status CheckProcess() const;
  // Also fails for kHostDevice. `argument` is named in the message.
  absl::Status CheckDevice(int device,
                           std::string_view argument = "device") const;
  // The thread's current device, else one that is in use, else 0.
  int AmbientDevice() const;

  // Blocks. 0 bytes gives address 0, which Free and RecordStream ignore.
  absl::StatusOr<Address> Allocate(size_t bytes, StreamRef stream,
                                   PoolId pool = kDefaultPool,
                                   RequestOptions options = {});
  // Shortcuts for Allocate, AllocatePinned and Free, which are needed if these
  // give 0 or false. Include hit_path.h to use them.
  inline Address TryAllocate(size_t bytes, StreamRef stream, PoolId pool);
  inline Address TryAllocatePinned(size_t bytes);
  inline bool TryFree(Address address);
  // The first two fail when there are observers, and leave the hit to this.
  // `device` may be kHostDevice.
  inline Address TryAllocateObserved(int device, size_t bytes, void* stream,
                                     PoolId pool);
  // If `stream` is capturing, a private `pool` serves that graph.
  absl::StatusOr<Address> AllocatePinned(size_t bytes, void* stream = nullptr,
                                         PoolId pool = kDefaultPool,
                                         RequestOptions options = {});
  absl::Status Free(Address address);
  // RecordStream and Free, leaving an event on `stream` if it is foreign.
  absl::Status FreeOnStream(Address address, void* stream);
  // `address` may lie anywhere in the block. A default stream is that of
  // `device`: if absent, the block's device, or for a pinned block the ambient
  // one.
  absl::Status RecordStream(Address address, void* stream,
                            std::optional<int> device = std::nullopt);
  // A shortcut for FindBlock and RecordStream. It gives nothing unless `range`
  // is within the bytes asked of one live block, and often not even then.
  std::optional<QuickUse> TryUse(Range range, StreamRef stream);
  // Whether any of `range` is memory that it holds, in a live block or not.
  bool Holds(Range range) const;
  // The live block around `address`. Cheap for memory that is not ours.
  std::optional<BlockInfo> FindBlock(Address address) const;
  absl::StatusOr<Range> BaseAllocation(Address address) const;
  // From `address` to the end of its live block, less any red zone.
  absl::StatusOr<size_t> UsableBytes(Address address) const;
  // The pages under the live block around `address`, in address order.
  absl::StatusOr<std::vector<MappedPage>> PagesOf(Address address) const;
  // The home addresses of the live block around `address`, if it is stitched.
  absl::StatusOr<std::vector<Range>> PartsOf(Address address) const;
  // These eight take kHostDevice too. A limit holds until its option changes.
  absl::Status SetLimit(int device, size_t bytes);
  // Has a failed request call a limit of `bytes` by the user's `name` for it.
  absl::Status NameLimit(int device, size_t bytes, std::string_view name);
  absl::Status EmptyCache(int device);
  absl::Status TrimCache(int device, size_t keep_bytes);
  absl::StatusOr<Counters> Stats(int device) const;
  absl::Status ResetPeaks(int device);
  absl::Status ResetTotals(int device);
  absl::StatusOr<DeviceSnapshot> TakeSnapshot(int device) const;
  absl::StatusOr<Snapshot> TakeSnapshot() const;

  // Recounts all records, and says what is wrong with them. For tests, while no
  // other call is under way.
  absl::Status CheckInvariants() const;

  // Streams. `announced` promises a BeginCapture before each capture.
  absl::StatusOr<StreamRef> CreateStream(int device, StreamOptions options = {},
                                         bool announced = false);
  absl::Status DestroyStream(void* stream);
  absl::Status DeclareStream(StreamRef stream, bool announced);
  absl::Status RetireStream(void* stream);
  absl::Status DestroyForeignStream(void* stream);
  // `stream.device` matters only for a default stream.
  absl::Status SynchronizeStream(StreamRef stream);
  // Gives a handle its device; a default stream gets `device`.
  absl::StatusOr<StreamRef> LocateStream(void* stream, int device) const;
  absl::Status BeginCapture(int device);
  absl::Status EndCapture(int device);

  // Pools; see blockyard.h. All but Claim take kHostDevice too.
  absl::StatusOr<PoolId> CreatePool(int device, PoolOptions options = {});
  absl::Status ReleasePool(int device, PoolId pool);
  absl::Status EmptyPool(int device, PoolId pool);
  absl::StatusOr<PoolCounters> PoolStats(int device, PoolId pool,
                                         bool count_blocks = true) const;
  absl::Status Claim(Range range, StreamRef stream, PoolId pool);

  absl::Status PausePool(int device, PoolId pool, bool discard);
  absl::Status ResumePool(int device, PoolId pool);
  // Fails if PausePool would be refused now.
  absl::Status CheckMayPause(int device, PoolId pool);
  // Gives nothing if the pool has ended.
  absl::StatusOr<std::optional<bool>> IsPaused(int device, PoolId pool) const;
  // Only a locked pool starts out unable to pause.
  absl::Status SetPausable(int device, PoolId pool, bool pausable);
  // The pieces of host memory, in order, in which the last pause kept `range`
  // of a live block. If it did not keep it, there are none, or while the
  // block is paused that is an error.
  absl::StatusOr<std::vector<Range>> BackupOf(Range range) const;
  // A request fails if its new pages would leave less than this free on a
  // device.
  void SetMargin(size_t bytes);
  absl::Status Unspill(int device);
  // Whether a request has ever spilled.
  bool has_spilled() const { return has_spilled_; }

  // Grants or revokes `accessor`'s access to the present and future pages of
  // `device`. That to segments is Driver::SetPeerAccess.
  absl::Status SetPageAccess(int device, int accessor, bool allowed);

  void SetOutOfMemoryCallback(OutOfMemoryCallback callback);
  // These run after that callback. Adding one again changes nothing.
  absl::Status AddOutOfMemoryHook(OutOfMemoryHook hook);
  absl::Status RemoveOutOfMemoryHook(OutOfMemoryHook hook);
  // Lets a failed request name the scopes that have the most memory.
  using ScopeSource = std::function<std::vector<ScopeSnapshot>(int device)>;
  void SetScopeSource(ScopeSource source);
  absl::Status AddObserver(Observer observer);
  absl::Status RemoveObserver(Observer observer);

 private:
  // Whether a call may skip the checks and notices of the slow paths.
  inline bool IsPlain() const;
  // `device` may be kHostDevice.
  absl::StatusOr<Address> AllocateSlowly(int device, size_t bytes,
                                         StreamRef stream, PoolId pool,
                                         RequestOptions options);
  bool MayTryAgain(int device, size_t bytes, int attempt);
  // Adds what a heap does not know of its shortage, and makes the error.
  absl::Status OutOfMemoryError(Shortage shortage, const absl::Status& cause);
  std::string NameOfLimit(const Shortage& shortage);
  // Tells observers of a new block. If one throws, frees it and throws too.
  inline Address NotifyAllocated(const Event& event);
  absl::Status FreeSlowly(Address address, std::optional<void*> stream);
  StreamRef StreamFor(int block_device, void* stream,
                      std::optional<int> device) const;

  Driver& driver_;
  const bool has_red_zones_;
  std::unique_ptr<HeapTable> heaps_;
  std::atomic<bool> has_spilled_ = false;
  Mutex mutex_;
  std::vector<OutOfMemoryHook> hooks_ ABSL_GUARDED_BY(mutex_);
  OutOfMemoryCallback on_out_of_memory_ ABSL_GUARDED_BY(mutex_);
  ScopeSource scope_source_ ABSL_GUARDED_BY(mutex_);
  // By device: the last limit that was named, and its name.
  std::map<int, std::pair<size_t, std::string>> limit_names_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_ALLOCATOR_H_
