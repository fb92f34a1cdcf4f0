#include "allocator/memory/spill_source.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/memory/unlocked_action.h"
#include "base/bytes.h"
#include "base/ids.h"

namespace blockyard::internal {

namespace {

// Mapping a GiB of host pages takes 44 ms in pages of 2 MiB, 14 ms in pages of
// 16 MiB, and hardly less in larger ones.
constexpr size_t kHostPageBytes = 32 * kMiB;

size_t HostBytesOf(const StitchPlan& plan) {
  size_t bytes = 0;
  for (const auto& [block, range] : plan.parts) {
    if (block->span->is_spill) bytes += range.bytes;
  }
  return bytes;
}

}  // namespace

SpillSource::SpillSource(MemoryContext& context, LaneSet& lanes,
                         PagedMemory& device)
    : PagedMemory(context, lanes,
                  lanes.idle().kind() == kSmall ? 256 * kMiB : 16 * kGiB) {
  device.LendTo(views());
}

absl::StatusOr<Answer> SpillSource::Supply(Request& request, size_t room,
                                           Horizon horizon) {
  if (!traits().stitches || request.view_refused) {
    if (Block* block = LaneSet::TakeFit(request.lane, request.fit))
      return Answer::Found(block);
    return AddHostPages(
        request, table().BestSite(request.fit.bytes, request.lane), room);
  }
  return Stitch(request, room, horizon);
}

absl::StatusOr<Answer> SpillSource::Stitch(Request& request, size_t room,
                                           Horizon horizon) {
  const size_t bytes = request.fit.bytes;
  const StitchSources on_device =
      FindStitchSources(table(), request.lane.device_lane());
  const StitchSources on_host = FindStitchSources(table(), request.lane);
  const size_t most_on_device = Excess(
      PlanHead(SIZE_MAX, on_device, table()).bytes, request.headroom_bytes);
  StitchPlan plan =
      PlanHead(std::min(bytes, most_on_device), on_device, table());
  if (plan.parts.empty()) {
    if (Block* block = LaneSet::TakeFit(request.lane, request.fit))
      return Answer::Found(block);
  }

  // To map a byte of the host takes about as long as to read it once, so an old
  // view is worth somewhat more bytes there.
  const size_t missing = bytes - plan.bytes;
  const size_t most_on_host = missing + (missing / 4) + kHostPageBytes;
  StitchSources all = on_device;
  all.insert(all.end(), on_host.begin(), on_host.end());
  std::ranges::sort(
      all, {}, [](const StitchSource& source) { return source.range.begin; });
  if (Block* block = views().Reuse(bytes, all, [&](const StitchPlan& found) {
        return HostBytesOf(found) <= most_on_host;
      })) {
    return Answer::Found(block);
  }

  if (plan.parts.empty()) {
    plan = PlanStitch(bytes, on_host);
  } else {
    PlanTail(bytes, on_host, plan);
  }
  if (plan.bytes < bytes) {
    const size_t lacking = RoundUp(bytes - plan.bytes, table().granule());
    return AddHostPages(request, {table().FirstGap(lacking), lacking}, room);
  }
  views().Trim(horizon);
  return Answer::Do(views().Map(plan, request));
}

absl::StatusOr<Answer> SpillSource::AddHostPages(Request& request,
                                                 PageTable::Site site,
                                                 size_t room) {
  request.needed_bytes = site.missing_bytes;
  if (site.missing_bytes > room) return Answer();
  const size_t page =
      RoundUp(traits().stitches ? kHostPageBytes : 1, table().granule());
  size_t bytes = RoundUp(site.missing_bytes, page);
  if (bytes > room || (site.gap != nullptr && bytes > site.gap->bytes))
    bytes = site.missing_bytes;
  return Grow(request, site.gap, bytes, {.page_bytes = page});
}

}  // namespace blockyard::internal
