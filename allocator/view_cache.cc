#include "allocator/view_cache.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/block.h"
#include "allocator/lane.h"
#include "allocator/scrap.h"
#include "allocator/stitch_plan.h"
#include "allocator/types.h"
#include "allocator/view.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/reserve.h"
#include "base/status_macros.h"
#include "stats/counters.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

// These bound the search for a view, the driver's page tables, and the time to
// empty the cache.
constexpr size_t kMaxViews = 1024;
constexpr size_t kMaxMappings = 16384;
constexpr size_t kMaxAddressBytes = 1024 * kGiB;
// A view that none of this many requests has needed, which is dozens of
// training steps, is cheaper to map again than to keep and search.
constexpr uint64_t kMaxAge = uint64_t{1} << 18;
// Views that are still in use are passed over, but only this many at a time.
constexpr int kMaxSkips = 16;

bool IsUnused(const View& view, ViewCache::Horizon horizon) {
  return view.blocks == 0 &&
         std::ranges::all_of(view.uses, [&](const View::Use& use) {
           return horizon(*use.stream, use.freed_at) >= use.freed_at;
         });
}

}  // namespace

Block* ViewCache::Reuse(size_t bytes, const StitchSources& sources) {
  for (auto view = views_.begin(); view != views_.end(); ++view) {
    const std::optional<View::Stretch> found =
        view->FindStretch(bytes, sources);
    if (!found.has_value()) continue;
    views_.splice(views_.begin(), views_, view);
    ++context_.counters.view_reuses;
    return Stitch(*view, found->plan, found->address);
  }
  return nullptr;
}

absl::StatusOr<Block*> ViewCache::Map(const StitchPlan& plan) {
  std::list<View> added;
  View& view = added.emplace_back(View::For(plan, space_));
  ReserveMore(context_.notices, 1);
  Scrap& undo = context_.scrap.emplace_back();
  undo.mappings.reserve(view.pages.size());
  BLOCKYARD_ASSIGN_OR_RETURN(
      const Address begin,
      context_.driver->ReserveAddresses(context_.device, view.range.bytes));
  view.MoveTo(begin);
  undo.addresses = view.range;
  for (const MappedPage& page : view.pages) {
    BLOCKYARD_RETURN_IF_ERROR(
        context_.driver->MapPage(context_.device, page.range, page.handle));
    undo.mappings.push_back(page.range);
  }
  BLOCKYARD_RETURN_IF_ERROR(context_.GrantAccess(view.range));
  BLOCKYARD_RETURN_IF_ERROR(context_.addresses.Cover(view.range, kLarge));
  context_.scrap.pop_back();

  views_.splice(views_.begin(), added);
  mappings_ += view.pages.size();
  address_bytes_ += view.range.bytes;
  context_.counters.page_moves += view.pages.size();
  context_.counters.mappings += view.pages.size();
  context_.counters.address_bytes += view.range.bytes;
  context_.notices.push_back(context_.MemoryEvent(
      Event::Kind::kAlias, view.range, pool_, Backing::kPages));
  const Address offset = plan.parts.front().range.begin - view.pages[0].home;
  return Stitch(view, plan, begin + offset);
}

Block* ViewCache::Stitch(View& view, const StitchPlan& plan, Address address) {
  // One free block may give several parts. Its node stays with its lowest
  // addresses, so cut from the top.
  auto parts = plan.parts;
  std::ranges::sort(parts, std::greater(), [](const StitchPlan::Part& part) {
    return part.range.begin;
  });
  context_.blocks.Reserve((2 * parts.size()) + 1);
  ReserveMore(view.uses, view.blocks + 1);

  Block* block = context_.blocks.New({address, plan.bytes}, nullptr);
  block->view = &view;
  block->next_part = nullptr;
  ++view.blocks;
  view.served_at = context_.last_block_id;
  for (const auto& [source, range] : parts) {
    Block* part = source->lane->TakeRange(source, range);
    part->state = Block::State::kLent;
    part->borrower = block;
    part->next_part = std::exchange(block->next_part, part);
  }
  return block;
}

void ViewCache::Dissolve(Block* block, Tick freed_at, BlockStore& store) {
  for (Block* part = block->next_part; part != nullptr;) {
    block->lane->Put(std::exchange(part, part->next_part), freed_at);
  }
  View& view = *std::exchange(block->view, nullptr);
  --view.blocks;
  view.AddUse({.stream = block->lane->timeline(), .freed_at = freed_at});
  store.Delete(block);
}

bool ViewCache::IsFull() const {
  return views_.size() >= kMaxViews || mappings_ >= kMaxMappings ||
         address_bytes_ >= kMaxAddressBytes;
}

void ViewCache::Trim(Horizon horizon) {
  for (int skips = 0; !views_.empty() && skips < kMaxSkips;) {
    const auto oldest = std::prev(views_.end());
    const uint64_t age = context_.last_block_id - oldest->served_at;
    if (age < kMaxAge && !IsFull()) return;
    if (IsUnused(*oldest, horizon)) {
      Drop(oldest);
    } else {
      views_.splice(views_.begin(), views_, oldest);
      ++skips;
    }
  }
}

void ViewCache::DropUnused(Horizon horizon) {
  for (auto view = views_.begin(); view != views_.end();) {
    view = IsUnused(*view, horizon) ? Drop(view) : std::next(view);
  }
}

void ViewCache::Forget(absl::Span<const Range> homes) {
  for (auto view = views_.begin(); view != views_.end();) {
    std::vector<View::Page> removed;
    if (std::optional<View> rest = view->Without(homes, removed)) {
      rest->uses.reserve(view->uses.capacity());
      context_.scrap.splice(context_.scrap.end(), ScrapFor(removed));
      *view = *std::move(rest);
      mappings_ -= removed.size();
      context_.counters.mappings -= removed.size();
    }
    view = view->pages.empty() ? Drop(view) : std::next(view);
  }
}

void ViewCache::ReleaseAll() {
  while (!views_.empty()) Drop(views_.begin());
}

std::list<Scrap> ViewCache::ScrapFor(
    const std::vector<View::Page>& pages) const {
  std::list<Scrap> scrap;
  auto page = pages.begin();
  for (const Range range : View::RangesOf(pages)) {
    scrap.push_back(
        {.notice = context_.MemoryEvent(Event::Kind::kUnalias, range, pool_,
                                        Backing::kPages)});
    for (; page != pages.end() && range.Contains(page->range.begin); ++page) {
      scrap.back().mappings.push_back(page->range);
    }
  }
  return scrap;
}

ViewCache::Position ViewCache::Drop(Position view) {
  std::list<Scrap> scrap = ScrapFor(view->pages);
  scrap.push_back({.addresses = view->range});
  context_.scrap.splice(context_.scrap.end(), scrap);
  context_.addresses.Uncover(view->range);
  mappings_ -= view->pages.size();
  address_bytes_ -= view->range.bytes;
  context_.counters.mappings -= view->pages.size();
  context_.counters.address_bytes -= view->range.bytes;
  return views_.erase(view);
}

}  // namespace blockyard::internal
