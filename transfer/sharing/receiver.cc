#include "transfer/sharing/receiver.h"

#include <cstdint>

#include "base/mutex.h"
#include "transfer/sharing/channel.h"
#include "transfer/sharing/protocol.h"

namespace blockyard::internal {

// A connection that fails means that the process has ended, and holds nothing.
bool Receiver::Recall(PageRecall recall) {
  const ScopedLock lock(mutex_);
  uint8_t is_open = 0;
  for (; late_answers_ > 0; --late_answers_) {
    if (!CanReceive(recalls_, {})) return true;
    if (!Receive(recalls_, is_open).ok()) return false;
  }
  if (!Send(recalls_, recall).ok()) return false;
  if (CanReceive(recalls_, patience_)) {
    return Receive(recalls_, is_open).ok() && is_open != 0;
  }
  // This one stands for all the recalls that are skipped until it is answered.
  late_answers_ = 2;
  return Send(recalls_, PageRecall{PageRecall::Scope::kEveryPage}).ok();
}

}  // namespace blockyard::internal
