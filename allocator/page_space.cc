#include "allocator/page_space.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/block.h"
#include "allocator/heap_context.h"
#include "allocator/lane.h"
#include "allocator/scrap.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/reserve.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stats/counters.h"

namespace blockyard::internal {
namespace {

constexpr size_t kMinPageBytes = 2 * kMiB;
constexpr size_t kMaxRegionDoublings = 4;

bool IsGap(const Block* block) {
  return block != nullptr && block->state == Block::State::kGap;
}

}  // namespace

PageSpace::PageSpace(HeapContext& context, PoolId pool, SizeKind kind,
                     size_t region_bytes)
    : context_(context),
      pool_(pool),
      kind_(kind),
      region_bytes_(region_bytes),
      granule_shift_(std::countr_zero(std::bit_ceil(
          std::max(context.info.page_granularity, kMinPageBytes)))) {}

PageSpace::Site PageSpace::BestSite(size_t bytes, const Lane& own,
                                    const Lane& idle) const {
  const auto usable = [&](const Block* block) {
    return own.Holds(block) || idle.Holds(block) ? block->bytes : 0;
  };
  Site best = {.missing_bytes = RoundUp(bytes, granule())};
  for (Block* gap : holes_) {
    const size_t before = usable(gap->left);
    if (!IsGap(gap) || before + gap->bytes + usable(gap->right) < bytes) {
      continue;
    }
    const size_t missing =
        std::clamp(RoundUp(bytes - std::min(before, bytes), granule()),
                   granule(), gap->bytes);
    if (best.gap == nullptr || missing < best.missing_bytes) {
      best = {.gap = gap, .missing_bytes = missing};
    }
  }
  return best;
}

Block* PageSpace::FirstGap(size_t bytes) const {
  const auto found = std::ranges::find_if(holes_, [bytes](const Block* gap) {
    return IsGap(gap) && gap->bytes >= bytes;
  });
  return found == holes_.end() ? nullptr : *found;
}

absl::StatusOr<Block*> PageSpace::Grow(Block* gap, size_t bytes,
                                       size_t page_bytes) {
  context_.blocks.Reserve(2);
  ReserveMore(holes_, 2);
  ReserveMore(context_.notices, 1);
  if (gap == nullptr) {
    BLOCKYARD_ASSIGN_OR_RETURN(gap, AddRegion(bytes));
  }
  const Range range = {.begin = gap->address, .bytes = bytes};
  auto& region = static_cast<Region&>(*gap->span);
  const auto index = [&](Address address) {
    return (address - region.range.begin) >> granule_shift_;
  };
  region.pages.resize(std::max(region.pages.size(), index(range.end())));

  // Until the pages are ready, the block leaves with whatever has been mapped.
  Scrap& undo = context_.scrap.emplace_back();
  if (gap->bytes > bytes) AddHole(context_.blocks.Split(gap, bytes));
  Block* block = gap;
  block->state = Block::State::kLeaving;
  undo.space = this;
  undo.leaving = block;
  BLOCKYARD_RETURN_IF_ERROR(MapNewPages(range, page_bytes, undo));
  BLOCKYARD_RETURN_IF_ERROR(context_.addresses.Cover(range, kind_));

  for (size_t i = 0; i < undo.pages.size(); ++i) {
    const MappedPage page = {undo.mappings[i], undo.pages[i]};
    std::fill_n(&region.pages[index(page.range.begin)],
                page.range.bytes >> granule_shift_, page);
  }
  Counters& counters = context_.counters;
  counters.reserved_bytes.Add(kind_, bytes);
  counters.segments.Add(kind_, undo.pages.size());
  counters.device_allocations += undo.pages.size();
  counters.mappings += undo.pages.size();
  context_.notices.push_back(context_.MemoryEvent(Event::Kind::kReserve, range,
                                                  pool_, Backing::kPages));
  context_.scrap.pop_back();
  RemoveHole(block);
  return block;
}

absl::Status PageSpace::MapNewPages(Range range, size_t page_bytes,
                                    Scrap& undo) {
  const size_t count = RoundUp(range.bytes, page_bytes) / page_bytes;
  undo.pages.reserve(count);
  undo.mappings.reserve(count);
  for (Address at = range.begin; at < range.end(); at += page_bytes) {
    const Range home = {at, std::min(page_bytes, range.end() - at)};
    BLOCKYARD_ASSIGN_OR_RETURN(
        const PageHandle page,
        context_.driver->CreatePage(context_.device, home.bytes));
    undo.pages.push_back(page);
    BLOCKYARD_RETURN_IF_ERROR(
        context_.driver->MapPage(context_.device, home, page));
    undo.mappings.push_back(home);
  }
  return context_.GrantAccess(range);
}

absl::StatusOr<Block*> PageSpace::AddRegion(size_t bytes) {
  ReserveMore(regions_, 1);
  auto region = std::make_unique<Region>();
  size_t size = region_bytes_ << std::min(regions_.size(), kMaxRegionDoublings);
  size = std::max(RoundUp(size, granule()), bytes);
  absl::StatusOr<Address> begin =
      context_.driver->ReserveAddresses(context_.device, size);
  // Addresses can be scarce, as under `ulimit -v`.
  while (absl::IsResourceExhausted(begin.status()) && size > bytes) {
    size = std::max(RoundUp(size / 8, granule()), bytes);
    begin = context_.driver->ReserveAddresses(context_.device, size);
  }
  if (!begin.ok()) return begin.status();

  region->range = {.begin = *begin, .bytes = size};
  Block* gap = context_.blocks.New(region->range, region.get());
  gap->state = Block::State::kGap;
  region->first = gap;
  regions_.push_back(std::move(region));
  AddHole(gap);
  context_.counters.address_bytes += size;
  return gap;
}

void PageSpace::AppendPages(const Block& block, Range range,
                            std::vector<MappedPage>& pages) const {
  for (Address at = range.begin; at < range.end();
       at = pages.back().range.end()) {
    pages.push_back(PageAt(block, at));
  }
}

Range PageSpace::RunAround(const Block& block) const {
  Address begin = block.span->range.begin;
  Address end = block.span->range.end();
  const auto after =
      std::ranges::upper_bound(holes_, block.address, {}, &Block::address);
  if (after != holes_.end()) end = std::min(end, (*after)->address);
  if (after != holes_.begin()) begin = std::max(begin, (*(after - 1))->end());
  return {.begin = begin, .bytes = end - begin};
}

Scrap PageSpace::ScrapFor(const Block& block, Range range) const {
  std::vector<MappedPage> pages;
  AppendPages(block, range, pages);
  Scrap scrap = {.notice = context_.MemoryEvent(Event::Kind::kRelease, range,
                                                pool_, Backing::kPages),
                 .kind = kind_,
                 .reserved_bytes = range.bytes,
                 .units = pages.size()};
  for (const MappedPage& page : pages) {
    scrap.mappings.push_back(page.range);
    scrap.pages.push_back(page.handle);
  }
  return scrap;
}

void PageSpace::Release(Lane& lane, Block* block, Range range) {
  context_.blocks.Reserve(2);
  ReserveMore(holes_, 1);
  Scrap& scrap = context_.scrap.emplace_back(ScrapFor(*block, range));
  scrap.space = this;
  scrap.leaving = lane.TakeRange(block, range);
  scrap.leaving->state = Block::State::kLeaving;
  AddHole(scrap.leaving);
  context_.addresses.Uncover(range);
  context_.counters.mappings -= scrap.units;
}

void PageSpace::Reopen(Block* leaving) {
  Block* gap = leaving;
  gap->state = Block::State::kGap;
  if (IsGap(gap->right)) {
    RemoveHole(gap->right);
    context_.blocks.JoinRight(gap);
  }
  if (IsGap(gap->left)) {
    RemoveHole(gap);
    gap = gap->left;
    context_.blocks.JoinRight(gap);
  }
  ReleaseRegionIfEmpty(gap);
}

void PageSpace::ReleaseRegionIfEmpty(Block* gap) {
  const Span* span = gap->span;
  if (gap->range() != span->range) return;
  context_.scrap.push_back({.addresses = span->range});
  context_.counters.address_bytes -= span->range.bytes;
  RemoveHole(gap);
  context_.blocks.Delete(gap);
  std::erase_if(regions_,
                [span](const auto& region) { return region.get() == span; });
}

void PageSpace::ReleaseAll() {
  for (const Block* start : RunStarts()) {
    context_.scrap.push_back(ScrapFor(*start, RunAround(*start)));
  }
  for (const auto& region : regions_) {
    context_.scrap.push_back({.addresses = region->range});
  }
}

std::vector<Range> PageSpace::Runs() const {
  std::vector<Range> runs;
  for (const Block* start : RunStarts()) runs.push_back(RunAround(*start));
  return runs;
}

std::vector<const Block*> PageSpace::RunStarts() const {
  std::vector<const Block*> starts;
  const auto add = [&starts](const Block* block) {
    if (block != nullptr && block->is_mapped()) starts.push_back(block);
  };
  for (const auto& region : regions_) add(region->first);
  for (const Block* hole : holes_) add(hole->right);
  return starts;
}

void PageSpace::AddHole(Block* block) {
  holes_.insert(
      std::ranges::upper_bound(holes_, block->address, {}, &Block::address),
      block);
}

void PageSpace::RemoveHole(Block* block) {
  holes_.erase(
      std::ranges::lower_bound(holes_, block->address, {}, &Block::address));
}

}  // namespace blockyard::internal
