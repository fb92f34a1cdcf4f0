#include "allocator/memory/page_table.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/scrap.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/range.h"
#include "base/reserve.h"
#include "base/status_macros.h"
#include "stats/counters.h"

namespace blockyard::internal {
namespace {

constexpr size_t kMinPageBytes = 2 * kMiB;
constexpr size_t kMaxRegionDoublings = 4;

bool IsGap(const Block* block) {
  return block != nullptr && block->state == Block::State::kGap;
}

}  // namespace

PageTable::PageTable(MemoryContext& context, Lane& idle, size_t region_bytes)
    : context_(context),
      idle_(idle),
      region_bytes_(region_bytes),
      granule_shift_(std::countr_zero(std::bit_ceil(
          std::max(context.info.page_granularity, kMinPageBytes)))) {}

PageTable::Site PageTable::BestSite(size_t bytes, const Lane& lane,
                                    bool aside) const {
  const auto usable = [&](const Block* block) {
    return lane.HasFree(block) || idle_.HasFree(block) ? block->bytes : 0;
  };
  Site best = {.missing_bytes = RoundUp(bytes, granule())};
  for (Block* gap : unmapped_) {
    const size_t before = usable(gap->left);
    if (!IsGap(gap) || IsAside(*gap) != aside ||
        before + gap->bytes + usable(gap->right) < bytes) {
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

Block* PageTable::FirstGap(size_t bytes, bool aside) const {
  const auto found = std::ranges::find_if(unmapped_, [=](const Block* gap) {
    return IsGap(gap) && gap->bytes >= bytes && IsAside(*gap) == aside;
  });
  return found == unmapped_.end() ? nullptr : *found;
}

Block* PageTable::SetAside(Block* gap, size_t bytes, Scrap& undo) {
  assert(IsGap(gap) && bytes <= gap->bytes && bytes % granule() == 0);
  context_.blocks.Reserve(1);
  ReserveMore(unmapped_, 1);
  undo.on_gone = [this, gap] { Reopen(gap); };
  if (gap->bytes > bytes) AddUnmapped(context_.blocks.Split(gap, bytes));
  gap->state = Block::State::kInTransit;
  return gap;
}

absl::Status PageTable::Fill(Block* block, const Scrap& made) {
  assert(block->state == Block::State::kInTransit);
  assert(made.pages.size() == made.mappings.size());
  auto& region = static_cast<Region&>(*block->span);
  region.pages.resize(
      std::max(region.pages.size(),
               (block->end() - region.range.begin) >> granule_shift_));
  BLOCKYARD_RETURN_IF_ERROR(
      context_.addresses.Include(block->range(), idle_.kind()));

  for (size_t i = 0; i < made.pages.size(); ++i) {
    Enter(region, {.range = made.mappings[i],
                   .handle = made.pages[i],
                   .on_host = idle_.is_spill()});
  }
  mapped_bytes_ += block->bytes;
  if (region.aside) side_bytes_ += block->bytes;
  RemoveUnmapped(block);
  return absl::OkStatus();
}

void PageTable::Replace(const MappedPage& page) noexcept {
  Region& region =
      **std::ranges::find_if(regions_, [&page](const auto& candidate) {
        return candidate->range.Contains(page.range.begin);
      });
  for (Address at = page.range.begin; at < page.range.end();) {
    const MappedPage& old =
        region.pages[(at - region.range.begin) >> granule_shift_];
    assert(old.range.begin == at && old.range.end() <= page.range.end());
    CountOut(old);
    at = old.range.end();
  }
  Enter(region, page);
}

void PageTable::Enter(Region& region, const MappedPage& page) noexcept {
  const size_t bytes = page.range.bytes;
  std::fill_n(
      &region.pages[(page.range.begin - region.range.begin) >> granule_shift_],
      bytes >> granule_shift_, page);
  Counters& counters = context_.counters;
  if (page.is_paused) {
    counters.paused_bytes.Add(kind(), bytes);
    return;
  }
  ++counters.mappings;
  if (page.on_host) {
    counters.spilled_bytes.Add(kind(), bytes);
    return;
  }
  counters.reserved_bytes.Add(kind(), bytes);
  counters.segments.Add(kind(), 1);
  ++counters.device_allocations;
  context_.PoolBytes(idle_).Add(kind(), bytes);
  device_bytes_ += bytes;
}

void PageTable::CountOut(const MappedPage& page) noexcept {
  if (page.is_paused) {
    context_.counters.paused_bytes.Remove(kind(), page.range.bytes);
    return;
  }
  --context_.counters.mappings;
  if (page.on_host) return;
  context_.PoolBytes(idle_).Remove(kind(), page.range.bytes);
  device_bytes_ -= page.range.bytes;
}

absl::StatusOr<Block*> PageTable::AddRegion(size_t bytes, bool aside) {
  context_.blocks.Reserve(1);
  ReserveMore(unmapped_, 1);
  ReserveMore(regions_, 1);
  auto region = std::make_unique<Region>();
  size_t size = region_bytes_ << std::min<size_t>(
                    std::ranges::count(regions_, aside, &Region::aside),
                    kMaxRegionDoublings);
  size = std::max(RoundUp(size, granule()), bytes);
  absl::StatusOr<Address> begin =
      context_.driver->ReserveAddresses(context_.device, size);
  // Addresses can be scarce, as under `ulimit -v`.
  while (absl::IsResourceExhausted(begin.status()) && size > bytes) {
    size = std::max(RoundUp(size / 8, granule()), bytes);
    begin = context_.driver->ReserveAddresses(context_.device, size);
  }
  if (!begin.ok()) return begin.status();

  region->aside = aside;
  region->is_spill = idle_.is_spill();
  // Side regions rank lowest, so medium blocks fill them first.
  region->rank = next_rank_++ + (aside ? 0 : UINT64_MAX / 2);
  region->range = {.begin = *begin, .bytes = size};
  Block* gap = context_.blocks.New(region->range, region.get());
  gap->state = Block::State::kGap;
  region->first = gap;
  regions_.push_back(std::move(region));
  AddUnmapped(gap);
  context_.counters.address_bytes += size;
  return gap;
}

void PageTable::ForEachPage(
    absl::FunctionRef<void(const MappedPage&)> visit) const {
  for (const Block* start : RunStarts()) {
    const Range run = RunAround(*start);
    for (Address at = run.begin; at < run.end();
         at = PageAt(*start, at).range.end())
      visit(PageAt(*start, at));
  }
}

void PageTable::AppendPages(const Block& block, Range range,
                            std::vector<MappedPage>& pages) const {
  for (Address at = range.begin; at < range.end();
       at = pages.back().range.end()) {
    pages.push_back(PageAt(block, at));
  }
}

Range PageTable::RunAround(const Block& block) const {
  Address begin = block.span->range.begin;
  Address end = block.span->range.end();
  const auto after =
      std::ranges::upper_bound(unmapped_, block.address, {}, &Block::address);
  if (after != unmapped_.end()) end = std::min(end, (*after)->address);
  if (after != unmapped_.begin())
    begin = std::max(begin, (*(after - 1))->end());
  return {.begin = begin, .bytes = end - begin};
}

Scrap PageTable::ScrapFor(const Block& block, Range range) const {
  std::vector<MappedPage> pages;
  AppendPages(block, range, pages);
  Scrap scrap = {
      .event = context_.MemoryEvent(Event::Kind::kRelease, range, idle_),
      .kind = kind()};
  for (const MappedPage& page : pages) scrap.AddPage(page);
  return scrap;
}

void PageTable::Release(Block* block, Range range) {
  assert(Intersection(WholePages(*block), range) == range);
  context_.blocks.Reserve(2);
  ReserveMore(unmapped_, 1);
  Scrap& scrap = context_.releases.Add(ScrapFor(*block, range));
  Block* leaving = idle_.TakeRange(block, range);
  // Two pointers fit in a std::function, so this does not allocate.
  scrap.on_gone = [this, leaving] { Reopen(leaving); };
  AddUnmapped(leaving);
  for (Address at = range.begin; at < range.end();
       at = PageAt(*leaving, at).range.end())
    CountOut(PageAt(*leaving, at));
  leaving->state = Block::State::kInTransit;
  mapped_bytes_ -= range.bytes;
  if (IsAside(*leaving)) side_bytes_ -= range.bytes;
  context_.addresses.Exclude(range);
}

void PageTable::Reopen(Block* block) {
  assert(block->state == Block::State::kInTransit);
  Block* gap = block;
  gap->state = Block::State::kGap;
  if (IsGap(gap->right)) {
    RemoveUnmapped(gap->right);
    context_.blocks.JoinRight(gap);
  }
  if (IsGap(gap->left)) {
    RemoveUnmapped(gap);
    gap = gap->left;
    context_.blocks.JoinRight(gap);
  }
  ReleaseRegionIfEmpty(gap);
}

void PageTable::ReleaseRegionIfEmpty(Block* gap) {
  const Span* span = gap->span;
  if (gap->range() != span->range) return;
  context_.releases.Add(Scrap{.addresses = span->range});
  context_.counters.address_bytes -= span->range.bytes;
  RemoveUnmapped(gap);
  context_.blocks.Delete(gap);
  std::erase_if(regions_,
                [span](const auto& region) { return region.get() == span; });
}

void PageTable::ReleaseAll() {
  for (const Block* start : RunStarts()) {
    context_.releases.Add(ScrapFor(*start, RunAround(*start)));
  }
  for (const auto& region : regions_) {
    context_.releases.Add(Scrap{.addresses = region->range});
  }
}

std::vector<Range> PageTable::Runs() const {
  std::vector<Range> runs;
  for (const Block* start : RunStarts()) runs.push_back(RunAround(*start));
  return runs;
}

std::vector<const Block*> PageTable::RunStarts() const {
  std::vector<const Block*> starts;
  const auto add = [&starts](const Block* block) {
    if (block != nullptr && block->is_mapped()) starts.push_back(block);
  };
  for (const auto& region : regions_) add(region->first);
  for (const Block* unmapped : unmapped_) add(unmapped->right);
  return starts;
}

void PageTable::AddUnmapped(Block* block) {
  unmapped_.insert(
      std::ranges::upper_bound(unmapped_, block->address, {}, &Block::address),
      block);
}

void PageTable::RemoveUnmapped(Block* block) {
  unmapped_.erase(
      std::ranges::lower_bound(unmapped_, block->address, {}, &Block::address));
}

}  // namespace blockyard::internal
