#include "allocator/memory/page_source.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/free_lists.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/move_policy.h"
#include "allocator/memory/new_pages.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/options.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"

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

  PageTable::Site site =
      table_.BestSite(request.fit.bytes, request.lane, growth.aside);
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
    const absl::StatusOr<Block*> gap = table_.AddRegion(bytes, growth.aside);
    if (!gap.ok()) {
      BLOCKYARD_RETURN_IF_ERROR(request.NoteRefusal(gap.status(), bytes));
      return Answer::StartOver();
    }
    site.gap = *gap;
  }
  last_grew_for_big_block_ = request.fit.bytes >= kMaxMediumBytes;
  return Answer::Do(MapNewPages(context_, table_, request, site.gap, bytes,
                                CutIntoPages(bytes, growth)));
}

PageGrowth PageSource::ChoosePages(const Request& request) {
  const size_t granule = table_.granule();
  if (request.lane.kind() == kSmall) return {granule, granule};
  PageGrowth growth = {request.options.page_size, request.options.page_size};
  if (growth.page_bytes == 0) {
    if (table_.empty()) {
      last_grew_for_big_block_ = false;
      if (request.lane.pool() == kDefaultPool) AskDeviceForRoom();
    }
    growth =
        LargePagesFor(request.fit.bytes,
                      {.mapped_bytes = table_.mapped_bytes(),
                       .side_bytes = table_.side_bytes(),
                       .capacity = context_.budget.expected_capacity(),
                       .last_grew_for_big_block = last_grew_for_big_block_});
  }
  growth.page_bytes = RoundUp(growth.page_bytes, granule);
  growth.step_bytes = RoundUp(growth.step_bytes, granule);
  return growth;
}

Answer PageSource::Move(Request& request, size_t room, Horizon horizon,
                        PageTable::Site& site) {
  const size_t bytes = request.fit.bytes;
  const bool must_move = site.missing_bytes > room || request.grew_for_view;
  const StitchSources sources = FindStitchSources(
      table_, request.lane, must_move ? SIZE_MAX : kFewBlocks);
  if (Block* block = views_.Reuse(bytes, sources)) return Answer::Found(block);
  if (request.view_refused) return {};

  const PageGrowth growth = *request.page_growth;
  const StitchPlan plan = PlanStitch(bytes, sources);
  const size_t lacking = bytes - plan.bytes;
  MovePolicy::Choice choice = {
      .request = context_.blocks.last_id(),
      .request_bytes = bytes,
      .active_bytes = context_.counters.active_bytes.current(),
      .reserved_bytes = context_.counters.reserved_bytes.current(),
      .growth_bytes = std::max(site.missing_bytes, growth.step_bytes),
      .mappings = lacking / growth.page_bytes};
  choice.saved_bytes = Excess(choice.growth_bytes, lacking);
  for (const auto& [block, part] : plan.parts)
    choice.mappings += PagesUnder(*block, part).size();

  if (lacking > 0) {
    const size_t missing = RoundUp(lacking, table_.granule());
    if (must_move ? missing < site.missing_bytes
                  : missing + growth.step_bytes < choice.growth_bytes &&
                        !MaySkipMove(request, choice, horizon)) {
      site = {.gap = table_.FirstGap(missing, growth.aside),
              .missing_bytes = missing};
      request.grew_for_view = true;
    }
    return {};
  }
  if (!must_move && MaySkipMove(request, choice, horizon)) return {};
  // Map the view even if the cache is still full afterwards: the only other
  // choice may be to fail the request.
  views_.Trim(horizon);
  moves_.NoteView(choice, context_.high_water);
  return Answer::Do(views_.Map(plan, request));
}

bool PageSource::MaySkipMove(const Request& request,
                             const MovePolicy::Choice& choice,
                             Horizon horizon) {
  const std::optional<double> slack = request.options.slack;
  if (MovePolicy::IsWithin(slack.value_or(kDefaultSlack), choice,
                           context_.high_water))
    return true;
  if (!slack.has_value() && moves_.PrefersGrowth(choice, context_.high_water)) {
    // Growth that only saves time leaves room for kernels and other libraries.
    AskDeviceForRoom();
    const size_t wanted =
        choice.growth_bytes + (context_.info.total_bytes / 64);
    if (context_.budget.SeenRoom() >= wanted) return true;
  }
  if (views_.IsFull()) views_.Trim(horizon);
  return views_.IsFull();
}

void PageSource::AskDeviceForRoom() {
  const absl::StatusOr<MemoryInfo> info =
      context_.driver->QueryMemory(context_.device);
  if (info.ok()) context_.budget.NoteDeviceRoom(info->free_bytes);
}

// The highest go first, which keeps the remaining pages side by side.
size_t PageSource::ReleaseIdle(size_t bytes) {
  std::vector<Block*>& idle = lanes_.BlocksOf(lanes_.idle());
  std::ranges::sort(idle, std::greater(), &Block::position);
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
  std::vector<Range> homes = ranges;
  std::ranges::sort(homes, {}, &Range::begin);
  if (total > 0) views_.UnmapPagesOf(homes);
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
