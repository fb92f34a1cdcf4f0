#ifndef BLOCKYARD_ALLOCATOR_HEAP_ROUTER_H_
#define BLOCKYARD_ALLOCATOR_HEAP_ROUTER_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/heap/route_table.h"
#include "allocator/memory/memory_context.h"
#include "allocator/pools/pool.h"
#include "allocator/pools/pool_table.h"
#include "base/ids.h"
#include "driver/types.h"
#include "stream/launch_hazard.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Finds the lane for a request, and the timeline of a recorded stream, when the
// hit path has no route. It leaves a route for the next time.
class Router {
 public:
  struct Target {
    Pool* pool = nullptr;
    Lane* lane = nullptr;
    Timeline* graph = nullptr;  // Set while the stream is capturing.
  };

  Router(const MemoryContext& memory, StreamTable& streams, PoolTable& pools,
         RouteTable& routes, LaunchHazard& hazard)
      : memory_(memory),
        streams_(streams),
        pools_(pools),
        routes_(routes),
        hazard_(hazard) {}

  absl::StatusOr<Target> FindTarget(StreamRef stream, PoolId id, SizeKind kind);
  // Notes that `stream` uses a live block. Gives the stream's timeline, or null
  // if the stream is capturing.
  absl::StatusOr<Timeline*> Record(Block& block, StreamRef stream);

 private:
  // Has a pool of pinned memory serve the graph that `stream` is capturing.
  absl::Status NoteAnyCapture(StreamRef stream, Pool& pinned);

  const MemoryContext& memory_;
  StreamTable& streams_;
  PoolTable& pools_;
  RouteTable& routes_;
  LaunchHazard& hazard_;
  // The stream of the one lane of pinned blocks. The host keeps no queue, so it
  // is never behind.
  Timeline host_timeline_ = {.completed = kForever};
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_ROUTER_H_
