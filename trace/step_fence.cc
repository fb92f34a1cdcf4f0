#include "trace/step_fence.h"

#include <cstddef>

#include "absl/status/status.h"
#include "base/status_macros.h"
#include "driver/types.h"

namespace blockyard::internal {

StepFence::~StepFence() {
  for (const auto* events : {&this_step_, &step_before_}) {
    for (const EventHandle event : *events) {
      driver_.DestroyEvent(streams_[0].device, event).IgnoreError();
    }
  }
}

absl::Status StepFence::EndStep() {
  const int device = streams_[0].device;
  for (size_t i = 0; i < streams_.size(); ++i) {
    if (i == this_step_.size()) {
      BLOCKYARD_ASSIGN_OR_RETURN(const EventHandle event,
                                 driver_.CreateEvent(device));
      this_step_.push_back(event);
    }
    BLOCKYARD_RETURN_IF_ERROR(driver_.RecordEvent(this_step_[i], streams_[i]));
  }
  for (const EventHandle event : step_before_) {
    BLOCKYARD_RETURN_IF_ERROR(driver_.SynchronizeEvent(device, event));
  }
  this_step_.swap(step_before_);
  return absl::OkStatus();
}

}  // namespace blockyard::internal
