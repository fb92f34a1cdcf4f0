#ifndef BLOCKYARD_BASE_SPIN_LOCK_H_
#define BLOCKYARD_BASE_SPIN_LOCK_H_

#include <atomic>

#include "absl/base/optimization.h"

namespace blockyard::internal {

// A hit holds its heap's lock for some twenty nanoseconds, less than it takes
// to pass the heap's cache lines to another core. So this lock is unfair on
// purpose: waiters stay away for microseconds while the holder runs on. They
// sleep through long holds, such as mapping pages.
class SpinLock {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the standard's Lockable.
  void lock() {
    if (ABSL_PREDICT_FALSE(locked_.exchange(true, std::memory_order_acquire))) {
      LockSlowly();
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }
  // NOLINTEND(readability-identifier-naming)

 private:
  void LockSlowly();

  std::atomic<bool> locked_ = false;
};

// Releases a held lock for the length of a scope.
template <typename Lock>
class Unlocked {
 public:
  // `count`, which `lock` guards, is the number of such scopes open.
  Unlocked(Lock& lock, int& count) : lock_(lock), count_(count) {
    ++count_;
    lock_.unlock();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    lock_.lock();
    --count_;
  }

 private:
  Lock& lock_;
  int& count_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_SPIN_LOCK_H_
