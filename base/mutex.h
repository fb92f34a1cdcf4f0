#ifndef BLOCKYARD_BASE_MUTEX_H_
#define BLOCKYARD_BASE_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace blockyard::internal {

// A std::mutex that Clang's lock analysis can follow. Abseil's own would do,
// but ThreadSanitizer cannot see into a prebuilt Abseil.
class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// Holds a Mutex or a SpinLock for the length of a scope.
template <typename Lockable>
class ABSL_SCOPED_LOCKABLE ScopedLock {
 public:
  explicit ScopedLock(Lockable& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock)
      : lock_(lock) {
    lock_.lock();
  }
  ScopedLock(const ScopedLock&) = delete;
  ScopedLock& operator=(const ScopedLock&) = delete;
  ~ScopedLock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

 private:
  Lockable& lock_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_MUTEX_H_
