#include "allocator/memory/page_source.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/free_lists.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/move_policy.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/ids.h"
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
    : PagedMemory(context, lanes, FirstRegionBytes(context, lanes.idle())) {}

absl::StatusOr<Answer> PageSource::Supply(Request& request, size_t room,
                                          Horizon horizon) {
  if (!request.page_growth.has_value())
    request.page_growth = ChoosePages(request);
  const PageGrowth growth = *request.page_growth;

  PageTable::Site site =
      table().BestSite(request.fit.bytes, request.lane, growth.aside);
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
  last_grew_for_big_block_ = request.fit.bytes >= kMaxMediumBytes;
  return Grow(request, site.gap, bytes, growth);
}

absl::StatusOr<Answer> PageSource::AddPages(Request& request, size_t bytes) {
  const PageGrowth growth = ChoosePages(request);
  return Grow(request, table().FirstGap(bytes, growth.aside), bytes, growth);
}

PageGrowth PageSource::ChoosePages(const Request& request) {
  const size_t granule = table().granule();
  if (request.lane.kind() == kSmall) return {granule, granule};
  PageGrowth growth = {request.options.page_size, request.options.page_size};
  if (growth.page_bytes == 0) {
    if (table().empty()) {
      last_grew_for_big_block_ = false;
      if (request.lane.pool() == kDefaultPool) AskDeviceForRoom();
    }
    growth =
        LargePagesFor(request.fit.bytes,
                      {.mapped_bytes = table().mapped_bytes(),
                       .side_bytes = table().side_bytes(),
                       .capacity = context().budget.expected_capacity(),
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
      table(), request.lane, must_move ? SIZE_MAX : kFewBlocks);
  if (Block* block = views().Reuse(bytes, sources)) return Answer::Found(block);
  if (request.view_refused) return {};

  const PageGrowth growth = *request.page_growth;
  const StitchPlan plan = PlanStitch(bytes, sources);
  const size_t lacking = bytes - plan.bytes;
  MovePolicy::Choice choice = {
      .request = context().blocks.last_id(),
      .request_bytes = bytes,
      .active_bytes = context().counters.active_bytes.current(),
      .reserved_bytes = context().counters.reserved_bytes.current(),
      .growth_bytes = std::max(site.missing_bytes, growth.step_bytes),
      .mappings = lacking / growth.page_bytes};
  choice.saved_bytes = Excess(choice.growth_bytes, lacking);
  for (const auto& [block, part] : plan.parts)
    choice.mappings += PagesUnder(*block, part).size();

  if (lacking > 0) {
    const size_t missing = RoundUp(lacking, table().granule());
    if (must_move ? missing < site.missing_bytes
                  : missing + growth.step_bytes < choice.growth_bytes &&
                        !MaySkipMove(request, choice, horizon)) {
      site = {.gap = table().FirstGap(missing, growth.aside),
              .missing_bytes = missing};
      request.grew_for_view = true;
    }
    return {};
  }
  if (!must_move && MaySkipMove(request, choice, horizon)) return {};
  // Map the view even if the cache is still full afterwards: the only other
  // choice may be to fail the request.
  views().Trim(horizon);
  moves_.NoteView(choice, context().high_water);
  return Answer::Do(views().Map(plan, request));
}

bool PageSource::MaySkipMove(const Request& request,
                             const MovePolicy::Choice& choice,
                             Horizon horizon) {
  const std::optional<double> slack = request.options.slack;
  if (MovePolicy::IsWithin(slack.value_or(kDefaultSlack), choice,
                           context().high_water))
    return true;
  if (!slack.has_value() &&
      moves_.PrefersGrowth(choice, context().high_water)) {
    // Growth that only saves time leaves room for kernels and other libraries.
    AskDeviceForRoom();
    const size_t wanted =
        choice.growth_bytes + (context().info.total_bytes / 64);
    if (context().budget.SeenRoom() >= wanted) return true;
  }
  if (views().IsFull()) views().Trim(horizon);
  return views().IsFull();
}

void PageSource::AskDeviceForRoom() {
  const absl::StatusOr<MemoryInfo> info =
      context().driver->QueryMemory(context().device);
  if (info.ok()) context().budget.NoteDeviceRoom(info->free_bytes);
}

}  // namespace blockyard::internal
