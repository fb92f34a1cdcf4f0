#ifndef BLOCKYARD_ALLOCATOR_MEMORY_VIEW_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_VIEW_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/types.h"
#include "base/range.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Pages from several places, mapped side by side at a further address. Any
// stretch of it whose memory is free at home can serve as a block.
struct View {
  struct Page : MappedPage {
    Address home = 0;
  };
  // Home addresses that appear at `address`.
  struct Run {
    Range home;
    Address address = 0;
  };
  // The view must stay mapped until `stream` has passed `freed_at`.
  struct Use {
    Timeline* stream = nullptr;
    Tick freed_at = 0;
  };
  struct Stretch {
    StitchPlan plan;
    Address address = 0;
  };

  // The view that a complete plan needs, at address 0.
  static View For(const StitchPlan& plan, const PageTable& table);
  void MoveTo(Address begin);

  // The first stretch of `bytes` that lies wholly in `sources`.
  std::optional<Stretch> FindStretch(size_t bytes,
                                     const StitchSources& sources) const;
  void AddUse(Use use);
  // This view without the pages of `homes`, which are in address order; or
  // nothing, if it has none of them. They go to `removed`.
  std::optional<View> Without(absl::Span<const Range> homes,
                              std::vector<Page>& removed) const;

  std::vector<Range> MappedRanges() const { return RangesOf(pages); }
  static std::vector<Range> RangesOf(const std::vector<Page>& pages);

  Range range;
  std::vector<Page> pages;  // In address order. Released pages are missing.
  // In address order too. No home address is in two runs, even if its page is
  // mapped twice.
  absl::InlinedVector<Run, 4> runs;
  size_t blocks = 0;       // Live or pending.
  uint64_t served_at = 0;  // The heap's last block id at its last stitch.
  std::vector<Use> uses;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_VIEW_H_
