#ifndef BLOCKYARD_STREAM_LAUNCH_HAZARD_H_
#define BLOCKYARD_STREAM_LAUNCH_HAZARD_H_

#include <atomic>
#include <cstdint>

#include "base/thread_token.h"

namespace blockyard::internal {

// CUDA can lose a wait that is queued on a stream while another thread launches
// a graph on it; see docs/known-issues.md. Launches cannot be seen, so this
// assumes them in any program with graphs and several threads. Thread-safe.
class LaunchHazard {
 public:
  void NoteThread() {
    uint64_t first = 0;
    if (!first_thread_.compare_exchange_strong(first, ThreadToken()) &&
        first != ThreadToken()) {
      has_several_threads_ = true;
    }
  }

  void NoteCapture() {
    NoteThread();
    has_graphs_ = true;
  }

  bool exists() const { return has_graphs_ && has_several_threads_; }

 private:
  std::atomic<uint64_t> first_thread_ = 0;
  std::atomic<bool> has_several_threads_ = false;
  std::atomic<bool> has_graphs_ = false;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STREAM_LAUNCH_HAZARD_H_
