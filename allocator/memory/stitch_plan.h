#ifndef BLOCKYARD_ALLOCATOR_MEMORY_STITCH_PLAN_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_STITCH_PLAN_H_

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/memory/page_table.h"
#include "base/range.h"

namespace blockyard::internal {

// A free block that touches a page boundary.
struct StitchSource {
  Block* block = nullptr;
  Range range;
  Range whole_pages;
};
using StitchSources = absl::InlinedVector<StitchSource, 64>;

// Parts of free blocks that become one block when their pages are mapped side
// by side. So every seam is a page boundary, but the first part may start, and
// the last may end, in a page that is partly in use.
struct StitchPlan {
  struct Part {
    Block* block = nullptr;
    Range range;
  };

  absl::InlinedVector<Part, 16> parts;
  size_t bytes = 0;
};

// Those that `lane` may use, in address order, from the `most` largest blocks
// of it and of the idle lane.
StitchSources FindStitchSources(const PageTable& table, const Lane& lane,
                                size_t most = SIZE_MAX);

// Plans a block of `bytes`, which no single source can hold. If the sources
// fall short, the plan's `bytes` says how far they go.
StitchPlan PlanStitch(size_t bytes, StitchSources sources);

// Plans the start of a block: at most `bytes`, up to a page boundary.
StitchPlan PlanHead(size_t bytes, StitchSources sources,
                    const PageTable& table);
// Goes on with a plan that ends at a page boundary, until it has `bytes` or the
// sources run out.
void PlanTail(size_t bytes, StitchSources sources, StitchPlan& plan);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_STITCH_PLAN_H_
