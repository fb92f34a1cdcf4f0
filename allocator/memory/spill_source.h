#ifndef BLOCKYARD_ALLOCATOR_MEMORY_SPILL_SOURCE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_SPILL_SOURCE_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/unlocked_action.h"

namespace blockyard::internal {

// Host pages that stand in for an arena's device memory. They have lanes of
// their own, so only a request that is allowed to spill can get them.
//
// A large block takes what is free on the device, and only the rest from here:
// a view shows both side by side.
class SpillSource final : public PagedMemory {
 public:
  // `device` is the memory that it stands in for.
  SpillSource(MemoryContext& context, LaneSet& lanes, PagedMemory& device);

  // The request's lane is one of this arena's, and `room` is on the host.
  absl::StatusOr<Answer> Supply(Request& request, size_t room,
                                Horizon horizon) override;

 private:
  absl::StatusOr<Answer> Stitch(Request& request, size_t room, Horizon horizon);
  absl::StatusOr<Answer> AddHostPages(Request& request, PageTable::Site site,
                                      size_t room);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_SPILL_SOURCE_H_
