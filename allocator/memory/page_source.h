#ifndef BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SOURCE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SOURCE_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/move_policy.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/memory/view_cache.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"

namespace blockyard::internal {

// An arena's memory as pages. It decides whether a request is served by growing
// or, in a large arena, by moving idle pages.
class PageSource final : public MemorySource {
 public:
  PageSource(MemoryContext& context, LaneSet& lanes);

  Traits traits() const override {
    return {.stitches = lanes_.idle().kind() == kLarge};
  }
  bool empty() const override { return table_.empty(); }
  absl::StatusOr<Answer> Supply(Request& request, size_t room,
                                Horizon horizon) override;
  size_t ReleaseIdle(size_t bytes) override;
  void DropUnusedViews(Horizon horizon) override { views_.DropUnused(horizon); }
  void ReleaseAll() override;
  Range BaseOf(const Block& block) const override;
  std::vector<MappedPage> PagesUnder(const Block& block,
                                     Range range) const override;
  std::vector<Range> Bases() const override;
  void ForEachSpan(absl::FunctionRef<void(const Span&)> visit) const override {
    table_.ForEachRegion(visit);
  }
  void ForEachView(absl::FunctionRef<void(const View&)> visit) const override {
    for (const View& view : views_.views()) visit(view);
  }

 private:
  PageGrowth ChoosePages(const Request& request);
  // Serves the request from a view, if that is better than growing at `site`.
  // It may instead shrink `site` to just the pages that a view still lacks.
  Answer Move(Request& request, size_t room, Horizon horizon,
              PageTable::Site& site);
  bool MaySkipMove(const Request& request, const MovePolicy::Choice& choice,
                   Horizon horizon);
  void AskDeviceForRoom();

  MemoryContext& context_;
  LaneSet& lanes_;
  PageTable table_;
  ViewCache views_;
  MovePolicy moves_;
  bool last_grew_for_big_block_ = false;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SOURCE_H_
