#ifndef BLOCKYARD_BASE_SPIN_LOCK_H_
#define BLOCKYARD_BASE_SPIN_LOCK_H_

#include <atomic>

#include "absl/base/optimization.h"
#include "absl/base/thread_annotations.h"

namespace blockyard::internal {

// A hit holds its heap's lock for some twenty nanoseconds, less than it takes
// to pass the heap's cache lines to another core. So this lock is unfair on
// purpose: waiters stay away for microseconds while the holder runs on. They
// sleep through long holds, such as a snapshot.
class ABSL_LOCKABLE SpinLock {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (ABSL_PREDICT_FALSE(locked_.exchange(true, std::memory_order_acquire))) {
      LockSlowly();
    }
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    locked_.store(false, std::memory_order_release);
  }

 private:
  void LockSlowly();

  std::atomic<bool> locked_ = false;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_SPIN_LOCK_H_
