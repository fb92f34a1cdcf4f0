#ifndef BLOCKYARD_ALLOCATOR_HEAP_TABLE_H_
#define BLOCKYARD_ALLOCATOR_HEAP_TABLE_H_

#include <atomic>
#include <cstddef>
#include <map>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/heap/heap.h"
#include "allocator/heap/heap_services.h"
#include "allocator/options.h"
#include "base/fork_detector.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "driver/driver.h"
#include "stats/counters.h"

namespace blockyard::internal {

// The heaps of one allocator, each made when its device is first used, and the
// options and services that they share. Thread-safe.
class HeapTable {
 public:
  HeapTable(Driver& driver, Options options);
  HeapTable(const HeapTable&) = delete;
  HeapTable& operator=(const HeapTable&) = delete;
  ~HeapTable();

  Driver& driver() const { return driver_; }
  HeapServices& services() { return services_; }
  bool in_forked_child() const { return fork_.in_child(); }
  // No heap is made while this is held. It is taken before any heap's lock.
  Mutex& mutex() ABSL_LOCK_RETURNED(mutex_) { return mutex_; }

  // Allocator describes these.
  Options options() const;
  absl::Status Configure(std::string_view text);
  absl::Status CheckProcess() const;
  absl::Status CheckDevice(int device,
                           std::string_view argument = "device") const;
  absl::Status CheckDeviceOrHost(int device) const;
  int AmbientDevice() const;
  absl::Status SetLimit(int device, size_t bytes);

  // Null unless `device`, which may be kHostDevice, is valid and in use.
  Heap* Existing(int device) const {
    if (device == kHostDevice) return heaps_.back();
    return device >= 0 && device < device_count_ ? heaps_[device].load()
                                                 : nullptr;
  }
  // May activate the device, to learn whether its pages work.
  absl::StatusOr<Heap*> Get(int device);
  // Visits the heaps in use, that of pinned memory last.
  void ForEach(absl::FunctionRef<void(Heap&)> visit) const;
  // The stats of a device that has no heap yet.
  absl::StatusOr<Counters> StatsOfUnused(int device) const;

 private:
  Driver& driver_;
  const int device_count_;
  const ForkDetector fork_;
  // One for each device, then one for pinned memory. Set once, under mutex_.
  std::vector<std::atomic<Heap*>> heaps_;
  HeapServices services_;

  mutable Mutex mutex_;
  Options options_ ABSL_GUARDED_BY(mutex_);
  // From SetLimit, for devices that have no heap yet.
  std::map<int, size_t> early_limits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_TABLE_H_
