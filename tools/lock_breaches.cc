// tools/lint expects Clang's lock analysis to reject each marked line, and no
// other. Nothing builds this file.

#include "absl/base/thread_annotations.h"
#include "base/mutex.h"
#include "base/spin_lock.h"

namespace blockyard::internal {

class Careless {
 public:
  void WriteWithLock() {
    const ScopedLock lock(mutex_);
    ++under_mutex_;
  }

  void WriteWithNoLock() {
    ++under_mutex_;  // Breach
  }

  void WriteWithWrongLock() {
    const ScopedLock lock(mutex_);
    ++under_spin_lock_;  // Breach
  }

  void CallAfterUnlock() {
    {
      const ScopedLock lock(spin_lock_);
      WriteLocked();
    }
    WriteLocked();  // Breach
  }

 private:
  void WriteLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(spin_lock_) {
    ++under_spin_lock_;
  }

  Mutex mutex_;
  int under_mutex_ ABSL_GUARDED_BY(mutex_) = 0;
  SpinLock spin_lock_;
  int under_spin_lock_ ABSL_GUARDED_BY(spin_lock_) = 0;
};

}  // namespace blockyard::internal
