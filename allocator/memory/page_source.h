#ifndef BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SOURCE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SOURCE_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/move_policy.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/unlocked_action.h"

namespace blockyard::internal {

// An arena's pages on the device. It decides whether a request is served by
// growing or, in a large arena, by moving idle pages.
class PageSource final : public PagedMemory {
 public:
  PageSource(MemoryContext& context, LaneSet& lanes);

  absl::StatusOr<Answer> Supply(Request& request, size_t room,
                                Horizon horizon) override;
  // Grows by `bytes`, though that does not serve the request.
  absl::StatusOr<Answer> AddPages(Request& request, size_t bytes);

 private:
  PageGrowth ChoosePages(const Request& request);
  // Serves the request from a view, if that is better than growing at `site`.
  // It may instead shrink `site` to just the pages that a view still lacks.
  Answer Move(Request& request, size_t room, Horizon horizon,
              PageTable::Site& site);
  bool MaySkipMove(const Request& request, const MovePolicy::Choice& choice,
                   Horizon horizon);
  void AskDeviceForRoom();

  MovePolicy moves_;
  bool last_grew_for_big_block_ = false;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SOURCE_H_
