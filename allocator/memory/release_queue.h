#ifndef BLOCKYARD_ALLOCATOR_MEMORY_RELEASE_QUEUE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_RELEASE_QUEUE_H_

#include <cstddef>
#include <list>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/memory/unlocked_action.h"
#include "stats/counters.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// Gives scrap back to the driver, outside the lock and after observers have
// heard of it. Every call that adds scrap runs the queue's actions before it
// returns. Scrap stays for a later call only if giving it back has failed, or
// would ruin a capture.
class ReleaseQueue {
 public:
  ReleaseQueue(int device, Counters& counters, Notifier& notifier,
               CaptureWatch& captures)
      : device_(device),
        counters_(counters),
        notifier_(notifier),
        captures_(captures) {}

  bool empty() const { return queue_.empty(); }
  // Whether another call is giving memory back, and is sure to end by itself.
  bool is_disposing() const { return disposals_ > 0; }
  // The reserved bytes that are on their way out.
  size_t leaving_bytes() const { return leaving_bytes_; }

  // What waits to be given back, oldest first.
  const std::list<Scrap>& waiting() const { return queue_; }

  Scrap& Add(Scrap scrap);
  // Empties `scrap` into the queue. This cannot throw, so it may follow a step
  // that cannot be undone.
  void Add(std::list<Scrap>& scrap) noexcept;
  // The mappings that are queued now will be unmapped only after a device-wide
  // wait.
  void RequireDeviceWait();

  // A segment of `supplier`, from `least` to `most` bytes, that waits for a
  // capture to end; or null. It is taken off the counters. To keep it, clear
  // its `supplier` before the lock is next dropped.
  Scrap* Salvage(const SegmentSupplier& supplier, size_t least, size_t most);

  // The next thing to tell or to give back; or null.
  absl::StatusOr<std::unique_ptr<UnlockedAction>> Next();
  // Gives everything back at once, and tells nobody. For a heap's destructor.
  void DisposeOfAll(CountedDriver driver);

  // Freeing a segment would ruin a capture on the heap's device, or for pinned
  // memory on any device.
  absl::StatusOr<bool> IsCaptureUnderWay() const {
    return captures_.IsUnderWay(CaptureScope());
  }

 private:
  class Disposal;

  std::optional<int> CaptureScope() const;
  void PostNewScrap();
  // Moves to `batch` what may be given back now.
  absl::Status TakeReady(std::list<Scrap>& batch);
  void TakeOffCounters(Scrap& scrap);

  const int device_;
  Counters& counters_;
  Notifier& notifier_;
  CaptureWatch& captures_;
  std::list<Scrap> queue_;  // Oldest first.
  size_t leaving_bytes_ = 0;
  int disposals_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_RELEASE_QUEUE_H_
