#ifndef BLOCKYARD_ALLOCATOR_REUSE_BORROWER_H_
#define BLOCKYARD_ALLOCATOR_REUSE_BORROWER_H_

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/reuse/horizons.h"
#include "allocator/reuse/pending_blocks.h"
#include "stream/fences.h"
#include "stream/launch_hazard.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Gets one request the blocks that queued work still uses. It makes the
// request's stream wait for that work, so the host runs on. If there is a
// LaunchHazard, the host waits instead.
class Borrower {
 public:
  enum class Wanted : uint8_t {
    kCloseFit,  // One block that the request fills to within an eighth.
    kFit,       // One block that can serve the request by itself.
    kAnything,  // Also blocks that may help once merged or stitched.
  };

  Borrower(MemoryContext& memory, Fences& fences, const Horizons& horizons,
           PendingBlocks& pending, const LaunchHazard& hazard)
      : memory_(memory),
        fences_(fences),
        horizons_(horizons),
        pending_(pending),
        hazard_(hazard) {}

  // Moves some more of the arena's busy blocks to the request's lane.
  // Requires that no graph may use the arena's blocks.
  absl::StatusOr<Answer> Borrow(const Request& request, LaneSet& lanes,
                                Wanted wanted);

 private:
  bool MayQueueWaits(const Lane& lane) const;
  std::vector<Block*> Candidates(const Request& request, const LaneSet& lanes,
                                 size_t most_bytes);
  // Gives false, and leaves the block, if one of its streams is out of reach.
  bool Adopt(Block* block, Lane& lane);

  MemoryContext& memory_;
  Fences& fences_;
  const Horizons& horizons_;
  PendingBlocks& pending_;
  const LaunchHazard& hazard_;
  // How many blocks to take next. It doubles, which keeps the rounds few.
  size_t batch_ = 1;
  // The latest free of each stream that the request has been made to wait for.
  std::unordered_map<const Timeline*, Tick> awaited_;
  // The streams whose events the driver would not wait for. ROCm refuses while
  // such a stream captures. A lasting fault surfaces in a later step.
  std::unordered_set<const Timeline*> out_of_reach_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_REUSE_BORROWER_H_
