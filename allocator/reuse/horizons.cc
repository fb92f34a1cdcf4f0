#include "allocator/reuse/horizons.h"

#include <algorithm>
#include <cassert>
#include <set>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "base/ids.h"
#include "stream/timeline.h"

namespace blockyard::internal {

Tick Horizons::operator()(Timeline& stream, Tick wanted) const {
  Tick horizon = fences_.Progress(stream, wanted);
  if (!all_streams_) return horizon;
  // In these two cases the other streams cannot matter yet. Asking them all for
  // each of hundreds of silent streams would take quadratic time.
  if (wanted <= waited_at_ || (stream.is_silent() && horizon <= waited_at_))
    return std::min(horizon, waited_at_);
  ForEachBusyStream([&](Timeline& other) {
    // A stream that was first met after a device-wide wait has passed it too.
    horizon = std::min(horizon,
                       std::max(waited_at_, fences_.Progress(other, wanted)));
  });
  return horizon;
}

void Horizons::Want(Timeline& stream, Tick tick) const {
  fences_.Want(stream, tick);
  if (all_streams_)
    ForEachBusyStream([&](Timeline& other) { fences_.Want(other, tick); });
}

std::vector<Timeline*> Horizons::StreamsToAwait(const Block& block,
                                                const Lane& taker) const {
  assert(block.state == Block::State::kFree ||
         block.state == Block::State::kPending);
  std::vector<Timeline*> streams;
  if (all_streams_ && block.lane != &taker) {
    ForEachBusyStream(
        [&streams](Timeline& other) { streams.push_back(&other); });
  }
  streams.push_back(block.lane->timeline());
  streams.insert(streams.end(), block.uses.begin(), block.uses.end());
  std::erase_if(streams, [&](const Timeline* timeline) {
    return timeline == taker.timeline() ||
           timeline->completed >= block.freed_at;
  });
  return streams;
}

bool Horizons::WaitWouldHelp(const Block& block) const {
  return block.freed_at > block.lane->timeline()->completed ||
         (all_streams_ && block.freed_at > waited_at_);
}

std::vector<int> Horizons::DevicesInUse() const {
  std::set<int> devices;
  if (device_ != kHostDevice) devices.insert(device_);
  for (const auto& timeline : streams_.timelines())
    devices.insert(timeline->stream.device);
  return {devices.begin(), devices.end()};
}

void Horizons::NoteFinished(absl::Span<const int> devices, Tick tick,
                            bool all) {
  for (const auto& timeline : streams_.timelines()) {
    if (absl::c_linear_search(devices, timeline->stream.device))
      fences_.Complete(*timeline, tick);
  }
  if (all) waited_at_ = std::max(waited_at_, tick);
}

void Horizons::ForEachBusyStream(
    absl::FunctionRef<void(Timeline&)> visit) const {
  // The legacy stream counts even if nothing was allocated on it.
  streams_.Identify({.device = device_}, /*device_is_right=*/true)
      .IgnoreError();
  for (const auto& timeline : streams_.timelines()) {
    if (streams_.MayBeBusy(*timeline)) visit(*timeline);
  }
}

}  // namespace blockyard::internal
