#include "allocator/reuse/device_wait.h"

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/reuse/horizons.h"
#include "base/status_macros.h"
#include "stats/counters.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"
#include "stream/fences.h"

namespace blockyard::internal {

DeviceWait::DeviceWait(Horizons& horizons, const Fences& fences,
                       CaptureWatch& captures, Counters& counters,
                       bool* completed)
    : horizons_(horizons),
      captures_(captures),
      counters_(counters),
      completed_(completed),
      began_(fences.now()),
      devices_(horizons.DevicesInUse()) {
  waited_for_.reserve(devices_.size());
}

absl::Status DeviceWait::Run(CountedDriver driver) {
  for (const int device : devices_) {
    BLOCKYARD_ASSIGN_OR_RETURN(const bool waited,
                               captures_.RunOutsideCaptures(device, [&] {
                                 return driver->SynchronizeDevice(device);
                               }));
    if (waited) waited_for_.push_back(device);
  }
  return absl::OkStatus();
}

absl::StatusOr<Block*> DeviceWait::Commit(absl::Status result) {
  counters_.device_waits += waited_for_.size();
  const bool all = waited_for_.size() == devices_.size();
  if (completed_ != nullptr) *completed_ = all;
  horizons_.NoteFinished(waited_for_, began_, all);
  BLOCKYARD_RETURN_IF_ERROR(result);
  return nullptr;
}

}  // namespace blockyard::internal
