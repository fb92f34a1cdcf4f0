#ifndef BLOCKYARD_BASE_FORK_DETECTOR_H_
#define BLOCKYARD_BASE_FORK_DETECTOR_H_

#include <pthread.h>

#include <atomic>

namespace blockyard::internal {

// Tells an object that it has been inherited through fork. In the child the GPU
// runtime is unusable, and any lock may be held by a thread that is gone.
class ForkDetector {
 public:
  ForkDetector() {
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { ++forks_; });
  }

  bool in_child() const {
    return forks_.load(std::memory_order_relaxed) != forks_at_birth_;
  }

 private:
  static inline std::atomic<unsigned> forks_ = 0;

  const unsigned forks_at_birth_ = forks_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_FORK_DETECTOR_H_
