#include "transfer/sharing/descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <set>

#include "absl/base/thread_annotations.h"
#include "base/mutex.h"

namespace blockyard::internal {
namespace {

// The descriptors that are owned now.
class Owned {
 public:
  static Owned& Get() {
    static auto* const owned = new Owned;
    return *owned;
  }

  void Add(int fd) {
    const ScopedLock lock(mutex_);
    fds_.insert(fd);
  }

  void Close(int fd) {
    const ScopedLock lock(mutex_);
    fds_.erase(fd);
    close(fd);
  }

 private:
  Owned() { pthread_atfork(BeforeFork, InParent, InChild); }

  static void BeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Get().mutex_.lock();
  }
  static void InParent() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    Get().mutex_.unlock();
  }
  // The numbers stay taken, as their owners may still close them.
  static void InChild() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (const int inert = eventfd(0, EFD_CLOEXEC); inert >= 0) {
      for (const int fd : Get().fds_) dup3(inert, fd, O_CLOEXEC);
      close(inert);
    }
    Get().mutex_.unlock();
  }

  Mutex mutex_;
  std::set<int> fds_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

Descriptor::Descriptor(int fd) : fd_(fd) {
  if (!is_open()) return;
  fcntl(fd_, F_SETFD, FD_CLOEXEC);
  Owned::Get().Add(fd_);
}

Descriptor::~Descriptor() {
  if (is_open()) Owned::Get().Close(fd_);
}

}  // namespace blockyard::internal
