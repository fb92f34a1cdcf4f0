#ifndef BLOCKYARD_ALLOCATOR_REUSE_DEVICE_FENCE_H_
#define BLOCKYARD_ALLOCATOR_REUSE_DEVICE_FENCE_H_

#include <memory>
#include <vector>

#include "allocator/memory/memory_context.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/reuse/horizons.h"
#include "driver/types.h"
#include "stream/capture_watch.h"
#include "stream/fences.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Gets back the memory that is stranded behind silent streams. blockyard cannot
// put an event on a foreign stream that it is no longer given, on any anonymous
// one, or on one whose context is gone. So once enough has piled up, it puts
// one behind all work on the device, which stalls nothing. On a driver that has
// no such events, the host waits for the device instead.
class DeviceFence {
 public:
  DeviceFence(MemoryContext& memory, Fences& fences, StreamTable& streams,
              Horizons& horizons, CaptureWatch& captures)
      : memory_(memory),
        fences_(fences),
        streams_(streams),
        horizons_(horizons),
        captures_(captures) {}
  DeviceFence(const DeviceFence&) = delete;
  DeviceFence& operator=(const DeviceFence&) = delete;
  ~DeviceFence() { DestroyEvents(events_); }

  // Notes that some memory waits for all work queued so far, on any stream.
  void Want() { wanted_ = fences_.now(); }
  // Fences the silent streams that it can. Gives the action that sets a device
  // fence, if one is still due; or null.
  std::unique_ptr<UnlockedAction> SetIfDue();
  // Moves every stream's horizon up to the fence, if that has been passed. The
  // thread must be in relaxed capture mode.
  void Poll();

 private:
  class Recording;
  struct DeviceEvent {
    int device = 0;
    EventHandle event = {};
  };

  bool IsDue() const;
  void DestroyEvents(std::vector<DeviceEvent>& events);

  MemoryContext& memory_;
  Fences& fences_;
  StreamTable& streams_;
  Horizons& horizons_;
  CaptureWatch& captures_;
  // The fence that is under way, if any: one event on each device in use.
  std::vector<DeviceEvent> events_;
  Tick tick_ = 0;
  Tick wanted_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_REUSE_DEVICE_FENCE_H_
