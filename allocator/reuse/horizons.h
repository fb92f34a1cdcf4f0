#ifndef BLOCKYARD_ALLOCATOR_REUSE_HORIZONS_H_
#define BLOCKYARD_ALLOCATOR_REUSE_HORIZONS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/options.h"
#include "base/ids.h"
#include "stream/fences.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Says when a freed block may pass to another stream. That depends on how far
// the block's own stream has got and, with Handover::kAllStreams, on all the
// others too.
class Horizons {
 public:
  Horizons(int device, Fences& fences, StreamTable& streams)
      : device_(device), fences_(fences), streams_(streams) {}

  // Pinned blocks have no stream of their own to hand over from.
  void set_handover(Handover handover) {
    all_streams_ = handover == Handover::kAllStreams && device_ != kHostDevice;
  }
  bool waits_for_all_streams() const { return all_streams_; }

  // Gives the latest tick whose frees on `stream` may pass to other streams, so
  // that this object can be passed as a Horizon. The thread must be in relaxed
  // capture mode.
  Tick operator()(Timeline& stream, Tick wanted) const;
  // Asks for the fences that the horizon of `stream` needs to reach `tick`.
  void Want(Timeline& stream, Tick tick) const;
  // The streams that must yet pass the free of `block`, which is free or
  // pending, before the stream of `taker` may have it.
  std::vector<Timeline*> StreamsToAwait(const Block& block,
                                        const Lane& taker) const;
  // Whether a device-wide wait would let a free block pass to other streams.
  bool WaitWouldHelp(const Block& block) const;

  // The devices that a device-wide wait must cover: the heap's own, and those
  // of all streams that have used its blocks.
  std::vector<int> DevicesInUse() const;
  // Notes that all work queued on `devices` before `tick` has ended. `all` says
  // that those were all the devices in use at `tick`.
  void NoteFinished(absl::Span<const int> devices, Tick tick, bool all);
  // The latest tick that all work on all devices is known to have passed.
  Tick waited_at() const { return waited_at_; }

 private:
  void ForEachBusyStream(absl::FunctionRef<void(Timeline&)> visit) const;

  const int device_;
  Fences& fences_;
  StreamTable& streams_;
  bool all_streams_ = false;
  Tick waited_at_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_REUSE_HORIZONS_H_
