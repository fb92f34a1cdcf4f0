#include "allocator/memory/stitch_plan.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "allocator/blocks/block.h"
#include "allocator/blocks/free_lists.h"
#include "allocator/blocks/lane.h"
#include "allocator/memory/page_table.h"
#include "base/bytes.h"
#include "base/range.h"

namespace blockyard::internal {
namespace {

Range AsFirst(const StitchSource& source) {
  return {source.range.begin, source.whole_pages.end() - source.range.begin};
}
Range AsLast(const StitchSource& source) {
  return {source.whole_pages.begin,
          source.range.end() - source.whole_pages.begin};
}

// Removes and returns the source with the highest score.
template <typename Score>
StitchSource TakeBest(StitchSources& sources, const Score& score) {
  auto* best = std::ranges::max_element(sources, {}, score);
  const StitchSource taken = *best;
  *best = sources.back();
  sources.pop_back();
  return taken;
}

// Appends as much of `range` as a block of `bytes` still lacks.
void Append(StitchPlan& plan, size_t bytes, Block* block, Range range) {
  range.bytes = std::min(range.bytes, bytes - plan.bytes);
  if (range.bytes > 0) plan.parts.push_back({block, range});
  plan.bytes += range.bytes;
}

// The plan must not depend on where the driver has put each region.
void SortByPosition(StitchSources& sources) {
  std::ranges::sort(sources, {}, [](const StitchSource& source) {
    return source.block->position();
  });
}

void Extend(size_t bytes, StitchSources& sources, StitchPlan& plan) {
  while (!sources.empty() && plan.bytes < bytes) {
    const size_t missing = bytes - plan.bytes;
    // The smallest that can end the block, else the one with most whole pages.
    const StitchSource next =
        TakeBest(sources, [&](const StitchSource& source) {
          const size_t size = AsLast(source).bytes;
          return size >= missing ? std::pair(true, ~size)
                                 : std::pair(false, source.whole_pages.bytes);
        });
    Append(plan, bytes, next.block,
           AsLast(next).bytes >= missing ? AsLast(next) : next.whole_pages);
  }
}

// Plans with few parts, as those are the likeliest to be free together again.
StitchPlan PlanFromLargest(size_t bytes, StitchSources sources) {
  StitchPlan plan;
  const StitchSource first = TakeBest(sources, [](const StitchSource& source) {
    return AsFirst(source).bytes;
  });
  Append(plan, bytes, first.block, AsFirst(first));
  Extend(bytes, sources, plan);
  return plan;
}

// Plans the largest block there can be: every whole page, between the two ends
// that bring the most of a partly used page.
StitchPlan PlanFromAll(size_t bytes, StitchSources sources) {
  StitchPlan plan;
  const StitchSource first = TakeBest(sources, [](const StitchSource& source) {
    return AsFirst(source).bytes - source.whole_pages.bytes;
  });
  Append(plan, bytes, first.block, AsFirst(first));
  if (sources.empty()) return plan;
  const StitchSource last = TakeBest(sources, [](const StitchSource& source) {
    return AsLast(source).bytes - source.whole_pages.bytes;
  });
  for (const StitchSource& source : sources) {
    Append(plan, bytes, source.block, source.whole_pages);
  }
  Append(plan, bytes, last.block, AsLast(last));
  return plan;
}

}  // namespace

StitchSources FindStitchSources(const PageTable& table, const Lane& lane,
                                size_t most) {
  StitchSources sources;
  for (const FreeLists* lists : {&lane.lists(), &lane.idle().lists()}) {
    lists->ForEachLargest(most, [&](Block* block) {
      const Range whole = table.WholePages(*block);
      if (whole.begin != 0) sources.push_back({block, block->range(), whole});
    });
  }
  std::ranges::sort(sources, {}, [](const StitchSource& source) {
    return source.range.begin;
  });
  return sources;
}

StitchPlan PlanStitch(size_t bytes, StitchSources sources) {
  if (sources.empty()) return {};
  SortByPosition(sources);
  StitchPlan all = PlanFromAll(bytes, sources);
  if (all.bytes < bytes) return all;
  StitchPlan few = PlanFromLargest(bytes, std::move(sources));
  return few.bytes == bytes ? few : all;
}

StitchPlan PlanHead(size_t bytes, StitchSources sources,
                    const PageTable& table) {
  SortByPosition(sources);
  StitchPlan plan;
  while (!sources.empty()) {
    const auto usable = [&plan](const StitchSource& source) {
      return plan.parts.empty() ? AsFirst(source) : source.whole_pages;
    };
    const StitchSource next = TakeBest(
        sources,
        [&](const StitchSource& source) { return usable(source).bytes; });
    Range part = usable(next);
    if (const size_t left = bytes - plan.bytes; part.bytes > left) {
      const Address end =
          table.PageAt(*next.block, part.begin + left).range.begin;
      part.bytes = Excess(end, part.begin);
    }
    Append(plan, bytes, next.block, part);
  }
  return plan;
}

void PlanTail(size_t bytes, StitchSources sources, StitchPlan& plan) {
  SortByPosition(sources);
  Extend(bytes, sources, plan);
}

}  // namespace blockyard::internal
