#include "allocator/memory/page_source.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/new_pages.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"

namespace blockyard::internal {

namespace {

// There may be thousands of pools, one for each graph, so only the default pool
// gets addresses for the whole device at once.
size_t FirstRegionBytes(const MemoryContext& context, const Lane& lane) {
  if (lane.kind() == kSmall) return 256 * kMiB;
  return lane.pool() == kDefaultPool ? context.info.total_bytes : 8 * kGiB;
}

}  // namespace

PageSource::PageSource(MemoryContext& context, LaneSet& lanes)
    : context_(context),
      lanes_(lanes),
      table_(context, lanes.idle(), FirstRegionBytes(context, lanes.idle())),
      views_(context, lanes.idle(), table_) {}

absl::StatusOr<Answer> PageSource::Supply(Request& request, size_t room,
                                          Horizon horizon) {
  if (!request.page_growth.has_value())
    request.page_growth = ChoosePages(request);
  const PageGrowth growth = *request.page_growth;

  PageTable::Site site = table_.BestSite(request.fit.bytes, request.lane);
  if (traits().stitches && request.may_move) {
    Answer moved = Move(request, room, horizon, site);
    if (!moved.is_nothing()) return moved;
  }
  request.needed_bytes = site.missing_bytes;
  if (site.missing_bytes > room) {
    request.page_growth.reset();
    return Answer();
  }

  size_t bytes = std::max(site.missing_bytes, growth.step_bytes);
  if (bytes > room || (site.gap != nullptr && bytes > site.gap->bytes)) {
    bytes = site.missing_bytes;
  }
  if (site.gap == nullptr) {
    const absl::StatusOr<Block*> gap = table_.AddRegion(bytes);
    if (!gap.ok()) {
      BLOCKYARD_RETURN_IF_ERROR(request.NoteRefusal(gap.status(), bytes));
      return Answer::StartOver();
    }
    site.gap = *gap;
  }
  return Answer::Do(MapNewPages(context_, table_, request, site.gap, bytes,
                                growth.page_bytes));
}

PageGrowth PageSource::ChoosePages(const Request& request) const {
  const size_t granule = table_.granule();
  if (request.lane.kind() == kSmall) return {granule, granule};
  PageGrowth growth = {request.options.page_size, request.options.page_size};
  if (growth.page_bytes == 0) {
    size_t free_bytes = 0;
    for (const Lane* lane : {&request.lane, &lanes_.idle()}) {
      lane->lists().ForEach(
          0, [&](const Block* block) { free_bytes += block->bytes; });
    }
    growth = LargePagesFor(request.fit.bytes, request.peak_bytes, free_bytes,
                           context_.budget.limit());
  }
  return {RoundUp(growth.page_bytes, granule),
          RoundUp(growth.step_bytes, granule)};
}

Answer PageSource::Move(Request& request, size_t room, Horizon horizon,
                        PageTable::Site& site) {
  const size_t bytes = request.fit.bytes;
  const StitchSources sources = FindStitchSources(table_, request.lane);
  if (Block* block = views_.Reuse(bytes, sources)) return Answer::Found(block);
  if (request.view_refused) return {};

  const size_t step = request.page_growth->step_bytes;
  const size_t in_place = std::max(site.missing_bytes, step);
  const bool must_move = site.missing_bytes > room;
  if (!must_move && MaySkipMove(request, in_place, horizon)) return {};

  const StitchPlan plan = PlanStitch(bytes, sources);
  if (plan.bytes == bytes) {
    // Map the view even if the cache is still full afterwards: the only other
    // choice is to fail the request.
    views_.Trim(horizon);
    return Answer::Do(views_.Map(plan, request));
  }
  const size_t missing = RoundUp(bytes - plan.bytes, table_.granule());
  if (must_move ? missing < site.missing_bytes : missing + step < in_place) {
    site = {.gap = table_.FirstGap(missing), .missing_bytes = missing};
  }
  return {};
}

bool PageSource::MaySkipMove(const Request& request, size_t growth,
                             Horizon horizon) {
  // A little slack above the high-water mark saves many moves.
  const size_t reserved = context_.counters.reserved_bytes.current();
  if (static_cast<double>(reserved + growth) <=
      static_cast<double>(request.peak_bytes) * (1 + request.options.slack)) {
    return true;
  }
  views_.Trim(horizon);
  return views_.IsFull();
}

// The highest go first, which keeps the remaining pages side by side.
size_t PageSource::ReleaseIdle(size_t bytes) {
  std::vector<Block*>& idle = lanes_.BlocksOf(lanes_.idle());
  std::ranges::sort(idle, std::greater(), &Block::address);
  std::vector<Range> ranges;
  std::vector<Block*> blocks;
  size_t total = 0;
  for (Block* block : idle) {
    if (total >= bytes) break;
    Range range = table_.WholePages(*block);
    if (range.bytes == 0) continue;
    if (range.bytes > bytes - total) {
      const Address end = range.end();
      range.begin = table_.PageAt(*block, end - (bytes - total)).range.begin;
      range.bytes = end - range.begin;
    }
    ranges.push_back(range);
    blocks.push_back(block);
    total += range.bytes;
  }
  std::ranges::reverse(ranges);
  std::ranges::reverse(blocks);
  if (total > 0) views_.UnmapPagesOf(ranges);
  for (size_t i = 0; i < blocks.size(); ++i)
    table_.Release(blocks[i], ranges[i]);
  return total;
}

void PageSource::ReleaseAll() {
  views_.ReleaseAll();
  table_.ReleaseAll();
}

Range PageSource::BaseOf(const Block& block) const {
  if (block.view == nullptr) return table_.RunAround(block);
  const std::vector<Range> ranges = block.view->MappedRanges();
  return *std::ranges::upper_bound(ranges, block.address, {}, &Range::end);
}

std::vector<MappedPage> PageSource::PagesUnder(const Block& block,
                                               Range range) const {
  std::vector<MappedPage> pages;
  if (block.view == nullptr) {
    table_.AppendPages(block, range, pages);
    return pages;
  }
  for (const MappedPage& page : block.view->pages) {
    if (Intersection(page.range, range).bytes > 0) pages.push_back(page);
  }
  return pages;
}

std::vector<Range> PageSource::Bases() const {
  std::vector<Range> bases = table_.Runs();
  for (const View& view : views_.views()) {
    for (const Range range : view.MappedRanges()) bases.push_back(range);
  }
  return bases;
}

}  // namespace blockyard::internal
