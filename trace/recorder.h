#ifndef BLOCKYARD_TRACE_RECORDER_H_
#define BLOCKYARD_TRACE_RECORDER_H_

#include <atomic>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/types.h"
#include "trace/call_queue.h"
#include "trace/python_stacks.h"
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
// Thread-safe. Must not be used or destroyed in a forked child.
class Recorder {
 public:
  // `allocator` must be unused so far. It and `scopes` must outlive the result,
  // which is null if the disk is full already.
  static absl::StatusOr<std::unique_ptr<Recorder>> Start(
      const std::string& path, Allocator& allocator, const Scopes& scopes);

  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  void EndStep();
  // For the end of the process: marks the trace as whole, and writes the queue.
  // Later calls are written at once.
  void Finish();

 private:
  Recorder(std::unique_ptr<RecorderFile> file, Allocator& allocator,
           const Scopes& scopes);

  static void Notify(void* context, const Event& event);
  // The name for a request of this thread, or null.
  const std::string* CurrentName();

  Allocator& allocator_;
  const Scopes& scopes_;
  const std::unique_ptr<PythonStacks> stacks_;  // Null unless they are wanted.
  const std::unique_ptr<RecorderFile> file_;    // Only queue_'s sink uses it.
  std::atomic<bool> grew_ = false;              // Since the last request.
  std::atomic<bool> finished_ = false;
  CallQueue<RecordedCall> queue_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_RECORDER_H_
