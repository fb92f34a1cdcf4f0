#ifndef BLOCKYARD_ALLOCATOR_REUSE_DEVICE_WAIT_H_
#define BLOCKYARD_ALLOCATOR_REUSE_DEVICE_WAIT_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/reuse/horizons.h"
#include "stats/counters.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"
#include "stream/fences.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Has the host wait for all work on the devices that a heap's blocks may be
// used on. It passes over a device on which a capture is under way.
class DeviceWait final : public UnlockedAction {
 public:
  // Sets `*completed`, if that is given, to whether it has waited for every
  // device.
  DeviceWait(Horizons& horizons, const Fences& fences, CaptureWatch& captures,
             Counters& counters, bool* completed = nullptr);

  absl::Status Run(CountedDriver driver) override;
  absl::StatusOr<Block*> Commit(absl::Status result) override;

 private:
  Horizons& horizons_;
  CaptureWatch& captures_;
  Counters& counters_;
  bool* const completed_;
  // The wait says nothing of later frees.
  const Tick began_;
  const std::vector<int> devices_;
  std::vector<int> waited_for_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_REUSE_DEVICE_WAIT_H_
