#include "allocator/heap/router.h"

#include <cassert>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/route_table.h"
#include "allocator/pools/pool.h"
#include "allocator/pools/pool_table.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {

absl::StatusOr<Router::Target> Router::FindTarget(StreamRef stream, PoolId id,
                                                  SizeKind kind) {
  BLOCKYARD_ASSIGN_OR_RETURN(Pool * pool, pools_.Find(id));
  if (pool->is_paused()) return PausedError(memory_.device, pool->id());
  StreamTable::Identity identity = {.timeline = &host_timeline_};
  if (!memory_.is_host()) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        identity, streams_.Identify(stream, /*device_is_right=*/true));
  } else if (id > kLegacyPool) {
    BLOCKYARD_RETURN_IF_ERROR(NoteAnyCapture(stream, *pool));
    return Target{pool, &pool->arena(kind).lanes.For(host_timeline_)};
  }
  Timeline& timeline = *identity.timeline;
  if (identity.graph != nullptr) {
    hazard_.NoteCapture();
    if (id <= kLegacyPool)
      pool = &pools_.ForGraph(*identity.graph, pool->backing());
    pool->NoteCapture(*identity.graph);
  } else if (!timeline.is_anonymous() && !pool->has_whole_segments() &&
             !pool->is_frozen()) {
    routes_.Set({.stream = RouteKey(stream.handle),
                 .pool = id,
                 .lanes = {&pool->arena(kSmall).lanes.For(timeline),
                           &pool->arena(kLarge).lanes.For(timeline)},
                 .timeline = &timeline,
                 .trusted = streams_.IsTrusted(timeline)});
  }
  return Target{pool, &pool->arena(kind).lanes.For(timeline), identity.graph};
}

absl::Status Router::NoteAnyCapture(StreamRef stream, Pool& pinned) {
  // The legacy stream cannot capture, and to ask might start its device.
  if (stream.is_legacy()) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(
      const StreamTable::Identity identity,
      streams_.Identify(stream, /*device_is_right=*/false));
  if (identity.graph != nullptr) pinned.NoteCapture(*identity.graph);
  return absl::OkStatus();
}

absl::StatusOr<Timeline*> Router::Record(Block& block, StreamRef stream) {
  assert(block.is_live());
  Timeline* const own = block.lane->timeline();
  const bool device_is_right = stream.handle == own->stream.handle ||
                               memory_.driver.uncounted().device_count() == 1;
  BLOCKYARD_ASSIGN_OR_RETURN(const StreamTable::Identity identity,
                             streams_.Identify(stream, device_is_right));
  Timeline& timeline = *identity.timeline;
  if (&timeline != own) block.AddUse(&timeline);
  if (identity.graph != block.capture) block.capture = nullptr;

  if (identity.graph != nullptr) {
    hazard_.NoteCapture();
    // A pool outlives only the graphs that it serves. Any other holds the
    // block. So does every graph a pinned block, which its next owner would
    // write to at once, and not in the graph's order.
    if (memory_.is_host() || !pools_.Of(*block.lane).Serves(*identity.graph))
      block.AddUse(identity.graph);
    return nullptr;
  }
  if (timeline.is_anonymous()) {
    // The handle may stand for another stream than the one that got the block.
    block.AddUse(&timeline);
  } else {
    routes_.Set({.stream = RouteKey(stream.handle),
                 .pool = RecordKey(stream),
                 .timeline = &timeline,
                 .trusted = streams_.IsTrusted(timeline)});
  }
  return &timeline;
}

}  // namespace blockyard::internal
