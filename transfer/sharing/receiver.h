#ifndef BLOCKYARD_TRANSFER_SHARING_RECEIVER_H_
#define BLOCKYARD_TRANSFER_SHARING_RECEIVER_H_

#include <chrono>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "base/mutex.h"
#include "transfer/sharing/descriptor.h"
#include "transfer/sharing/protocol.h"

namespace blockyard::internal {

// A process that has been lent pages, as their sender sees it. Thread-safe.
class Receiver {
 public:
  // `patience` is how long to wait for the answer to a recall.
  Receiver(Descriptor recalls, std::chrono::milliseconds patience)
      : recalls_(std::move(recalls)), patience_(patience) {}

  // Returns whether the process may still have the page mapped. One that is
  // stopped or slow is waited for once, and then not until it has caught up.
  bool Recall(PageRecall recall) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const Descriptor recalls_;
  const std::chrono::milliseconds patience_;
  Mutex mutex_;
  int late_answers_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_RECEIVER_H_
