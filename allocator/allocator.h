#ifndef BLOCKYARD_ALLOCATOR_ALLOCATOR_H_
#define BLOCKYARD_ALLOCATOR_ALLOCATOR_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/options.h"
#include "allocator/types.h"
#include "base/fork_detector.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/snapshot.h"

namespace blockyard::internal {

class Heap;
struct Block;
struct HeapServices;
struct KnownStream;

// The caching allocator for all devices of one driver and for pinned host
// memory. It checks arguments and routes each call to a Heap, made when its
// device is first used. Thread-safe.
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
                                   PoolId pool = kDefaultPool);
  // Shortcuts for Allocate and Free, which are needed if these give 0 or false.
  // Include hit_path.h to use them.
  inline Address TryAllocate(size_t bytes, StreamRef stream, PoolId pool);
  inline bool TryFree(Address address);
  absl::StatusOr<Address> AllocatePinned(size_t bytes);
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
  // Whether `address` is in memory that is held, in a live block or not.
  bool Holds(Address address) const;
  // The live block around `address`. Cheap for memory that is not ours.
  std::optional<BlockInfo> FindBlock(Address address) const;
  absl::StatusOr<Range> BaseAllocation(Address address) const;
  // The pages under the live block around `address`, in address order.
  absl::StatusOr<std::vector<MappedPage>> PagesOf(Address address) const;
  // These six take kHostDevice too. A limit holds until its option changes.
  absl::Status SetLimit(int device, size_t bytes);
  absl::Status EmptyCache(int device);
  absl::StatusOr<Counters> Stats(int device) const;
  absl::Status ResetPeaks(int device);
  absl::Status ResetTotals(int device);
  absl::StatusOr<DeviceSnapshot> TakeSnapshot(int device) const;
  absl::StatusOr<Snapshot> TakeSnapshot() const;

  // Streams. `announced` promises a BeginCapture before each capture.
  absl::StatusOr<StreamRef> CreateStream(int device, StreamOptions options = {},
                                         bool announced = false);
  absl::Status DestroyStream(void* stream);
  absl::Status DeclareStream(StreamRef stream, bool announced);
  absl::Status RetireStream(void* stream);
  // `stream.device` matters only for a default stream.
  absl::Status SynchronizeStream(StreamRef stream);
  // Gives a handle its device; a default stream gets `device`.
  absl::StatusOr<StreamRef> LocateStream(void* stream, int device) const;
  absl::Status BeginCapture(int device);
  absl::Status EndCapture(int device);

  // Pools; see blockyard.h.
  absl::StatusOr<PoolId> CreatePool(int device, PoolOptions options = {});
  absl::Status ReleasePool(int device, PoolId pool);
  absl::Status Claim(Range range, StreamRef stream, PoolId pool);

  // Grants or revokes `accessor`'s access to the present and future pages of
  // `device`. That to segments is Driver::SetPeerAccess.
  absl::Status SetPageAccess(int device, int accessor, bool allowed);

  void SetOutOfMemoryCallback(OutOfMemoryCallback callback);
  absl::Status AddObserver(Observer observer);
  absl::Status RemoveObserver(Observer observer);

 private:
  // A live block's node, and what it said under its heap's lock.
  struct Found {
    Block* block = nullptr;
    BlockInfo info;
  };

  // Whether a call may skip the checks and notices of the slow paths.
  inline bool IsPlain() const;
  // Null unless `device` is valid and in use.
  Heap* ExistingHeap(int device) const {
    if (device == kHostDevice) return heaps_.back();
    return device >= 0 && device < device_count_ ? heaps_[device].load()
                                                 : nullptr;
  }
  absl::StatusOr<Heap*> HeapFor(int device);
  std::vector<Heap*> Heaps() const;
  absl::Status CheckDeviceOrHost(int device) const;

  // The hit path for when there are observers, who add little to it.
  Address TryAllocateObserved(int device, size_t bytes, void* stream,
                              PoolId pool);
  bool TryFreeObserved(Address address);
  absl::StatusOr<Address> AllocateSlowly(int device, size_t bytes,
                                         StreamRef stream, PoolId pool);
  absl::Status FreeSlowly(Address address, std::optional<void*> stream);
  std::optional<Found> Search(Address address) const;
  // Like Search, with an error that says why there is no block.
  absl::StatusOr<Found> Locate(Address address) const;
  StreamRef StreamFor(int block_device, void* stream,
                      std::optional<int> device) const;
  void NotifyBlock(Event::Kind kind, const BlockInfo& block) const;
  // Requires mutex_.
  void Declare(const KnownStream& known);

  Driver& driver_;
  const int device_count_;
  const ForkDetector fork_;
  std::unique_ptr<HeapServices> services_;
  // One for each device, then one for pinned memory. Set once, under mutex_.
  std::vector<std::atomic<Heap*>> heaps_;

  mutable std::mutex mutex_;  // Taken before any heap's lock.
  Options options_;
  OutOfMemoryCallback on_out_of_memory_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_ALLOCATOR_H_
