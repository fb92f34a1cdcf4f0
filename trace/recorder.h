#ifndef BLOCKYARD_TRACE_RECORDER_H_
#define BLOCKYARD_TRACE_RECORDER_H_

#include <atomic>
#include <condition_variable>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/types.h"
#include "base/mutex.h"
#include "base/spin_lock.h"
#include "trace/recorder_file.h"

namespace blockyard::internal {

// Writes an allocator's calls on devices to a trace. A call only queues its
// event; a thread formats and writes the queue moments later. A request that
// made the allocator grow, or failed, writes the queue itself, so a killed
// process has not lost its peak.
//
// A mapped file would lose nothing at all, but where a disk is full or the file
// is truncated, it ends the job with SIGBUS.
//
// Thread-safe. Must not be used or destroyed in a forked child. Aligned, so
// that callers share no cache line with the file that the thread writes.
class alignas(ABSL_CACHELINE_SIZE) Recorder {
 public:
  // `allocator` must be unused so far. It and `scopes` must outlive the result,
  // which is null if the disk is full already.
  static absl::StatusOr<std::unique_ptr<Recorder>> Start(
      const std::string& path, Allocator& allocator, const Scopes& scopes);

  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  // For the end of the process: writes the queue, and later calls at once.
  void StopQueueing();

 private:
  Recorder(std::unique_ptr<RecorderFile> file, Allocator& allocator,
           const Scopes& scopes);

  static void Notify(void* context, const Event& event);
  void Queue(const Event& event);
  void GiveUp();
  void WriteQueue();
  void WriteUntilStopped();
  // Waits until the queue has had calls for a moment. False once it is stopped.
  bool AwaitCalls();

  Allocator& allocator_;
  const Scopes& scopes_;
  std::atomic<bool> failed_ = false;

  Mutex file_mutex_;  // Taken before queue_lock_.
  const std::unique_ptr<RecorderFile> file_ ABSL_PT_GUARDED_BY(file_mutex_);
  std::vector<RecordedCall> batch_ ABSL_GUARDED_BY(file_mutex_);

  SpinLock queue_lock_;
  std::condition_variable_any changed_;
  std::vector<RecordedCall> queue_ ABSL_GUARDED_BY(queue_lock_);
  bool grew_ ABSL_GUARDED_BY(queue_lock_) = false;  // Since the last request.
  bool stopped_ ABSL_GUARDED_BY(queue_lock_) = false;

  std::thread writer_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_RECORDER_H_
