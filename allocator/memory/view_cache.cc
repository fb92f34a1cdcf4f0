#include "allocator/memory/view_cache.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/page_access.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/reserve.h"
#include "base/status_macros.h"
#include "stream/counted_driver.h"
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
// A request drops only one such view, so that it does not pay for all that
// earlier ones left. Views larger than this wait until the cache is full.
constexpr size_t kMaxStaleMappings = 32;
// Views that are still in use are passed over, but only this many at a time.
constexpr int kMaxSkips = 16;

bool IsUnused(const View& view, Horizon horizon) {
  return view.blocks == 0 &&
         std::ranges::all_of(view.uses, [&](const View::Use& use) {
           return horizon(*use.stream, use.freed_at) >= use.freed_at;
         });
}

}  // namespace

// Maps a new view. The block is stitched first, so that no other thread can
// take or release its pages while the lock is dropped.
class ViewCache::Mapping final : public UnlockedAction {
 public:
  Mapping(ViewCache& cache, const StitchPlan& plan, Request& request)
      : cache_(cache),
        context_(cache.context_),
        request_(request),
        access_(context_.access) {
    View& view = added_.emplace_back(View::For(plan, cache.table_));
    undo_.front().mappings.reserve(view.pages.size());
    const Address offset =
        plan.parts.front().range.begin - view.pages.front().home;
    block_ = cache.Stitch(view, plan, offset);
    block_->state = Block::State::kWithheld;
    block_->lane = &request.lane;
    ++cache.actions_;
  }

  ~Mapping() override {
    --cache_.actions_;
    if (added_.empty()) return;
    context_.releases.Add(undo_);
    for (Block* part = block_->next_part; part != nullptr;) {
      Block* next = part->next_part;
      request_.lane.LaneOfPart(*part).Put(part, part->freed_at);
      part = next;
    }
    block_->view = nullptr;
    context_.blocks.Delete(block_);
  }

  absl::Status Run(CountedDriver driver) override {
    BeginMapping();
    View& view = added_.front();
    Scrap& undo = undo_.front();
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Address begin,
        driver->ReserveAddresses(context_.device, view.range.bytes));
    view.MoveTo(begin);
    undo.addresses = view.range;
    for (const MappedPage& page : view.pages) {
      BLOCKYARD_RETURN_IF_ERROR(
          driver->MapPage(context_.device, page.range, page.handle));
      undo.mappings.push_back(page.range);
    }
    return access_.Grant(driver, view.range);
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    if (absl::IsResourceExhausted(result)) {
      // There are no addresses for a view, but the heap may still grow.
      request_.refusal = std::move(result);
      request_.view_refused = true;
      return nullptr;
    }
    BLOCKYARD_RETURN_IF_ERROR(result);
    const View& view = added_.front();
    context_.blocks.Reserve(1);  // For Align.
    BLOCKYARD_RETURN_IF_ERROR(
        context_.access.Amend(context_.driver, view.range, access_));
    Notifier::Draft draft = context_.notifier.DraftArrival(
        context_.MemoryEvent(Event::Kind::kAlias, view.range, cache_.idle_));
    BLOCKYARD_RETURN_IF_ERROR(context_.addresses.Include(view.range, kLarge));

    cache_.views_.splice(cache_.views_.begin(), added_);
    cache_.mappings_ += view.pages.size();
    cache_.address_bytes_ += view.range.bytes;
    context_.counters.page_moves += view.pages.size();
    context_.counters.mappings += view.pages.size();
    context_.counters.address_bytes += view.range.bytes;
    // The block spans every seam of the view, so nothing needs withholding.
    context_.notifier.Post(std::move(draft));
    block_->address += view.range.begin;
    return block_;
  }

 private:
  ViewCache& cache_;
  MemoryContext& context_;
  Request& request_;
  const PageAccess access_;
  std::list<View> added_;  // The view, until it is committed.
  std::list<Scrap> undo_ = std::list<Scrap>(1);
  Block* block_ = nullptr;
};

Block* ViewCache::Reuse(size_t bytes, const StitchSources& sources,
                        absl::FunctionRef<bool(const StitchPlan&)> accepts) {
  for (auto view = views_.begin(); view != views_.end(); ++view) {
    const std::optional<View::Stretch> found =
        view->FindStretch(bytes, sources);
    if (!found.has_value() || !accepts(found->plan)) continue;
    views_.splice(views_.begin(), views_, view);
    ++context_.counters.view_reuses;
    return Stitch(*view, found->plan, found->address);
  }
  return nullptr;
}

std::unique_ptr<UnlockedAction> ViewCache::Map(const StitchPlan& plan,
                                               Request& request) {
  assert(plan.bytes == request.fit.bytes);
  return std::make_unique<Mapping>(*this, plan, request);
}

Block* ViewCache::Stitch(View& view, const StitchPlan& plan, Address address) {
  // One free block may give several parts. Its record stays with its lowest
  // addresses, so cut from the top.
  auto parts = plan.parts;
  std::ranges::sort(parts, std::greater(), [](const StitchPlan::Part& part) {
    return std::pair(part.block->span->rank, part.range.begin);
  });
  // One is for the block, and one for Align.
  context_.blocks.Reserve((2 * parts.size()) + 2);
  ReserveMore(view.uses, view.blocks + 1);

  Block* block = context_.blocks.New({address, plan.bytes}, nullptr);
  block->view = &view;
  block->next_part = nullptr;
  ++view.blocks;
  view.served_at = context_.blocks.last_id();
  for (const auto& [source, range] : parts) {
    Block* part = source->lane->TakeRange(source, range);
    part->state = Block::State::kLent;
    part->lent_to = block;
    part->next_part = std::exchange(block->next_part, part);
  }
  return block;
}

// The end stays where it is. A new view may be unheard as yet, and must not
// serve another request across its last seam.
void ViewCache::Align(Block& block, size_t alignment, Lane& lane,
                      BlockStore& store) {
  while (block.address % alignment != 0) {
    const View::Page& page = *std::ranges::upper_bound(
        block.view->pages, block.address, {},
        [](const View::Page& each) { return each.range.end(); });
    const Address home = page.home + (block.address - page.range.begin);
    Block** link = &block.next_part;
    while ((*link)->address != home) link = &(*link)->next_part;
    Block* first = *link;
    const size_t lead = RoundUp(block.address, alignment) - block.address;
    *link = first->next_part;
    if (first->bytes > lead) {
      Block* rest = store.Split(first, lead);
      rest->lent_to = &block;
      rest->next_part = std::exchange(*link, rest);
    }
    block.address += first->bytes;
    block.bytes -= first->bytes;
    lane.LaneOfPart(*first).Put(first, first->freed_at);
  }
}

void ViewCache::Unstitch(Block* block, Tick freed_at, BlockStore& store) {
  assert(block->view != nullptr && block->view->blocks > 0);
  for (Block* part = block->next_part; part != nullptr;) {
    Lane& lane = block->lane->LaneOfPart(*part);
    lane.Put(std::exchange(part, part->next_part), freed_at);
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
  bool has_dropped = false;
  for (int skips = 0; !views_.empty() && skips < kMaxSkips;) {
    const auto oldest = std::prev(views_.end());
    const uint64_t age = context_.blocks.last_id() - oldest->served_at;
    if (!IsFull() && (age < kMaxAge || has_dropped)) return;
    if ((IsFull() || oldest->pages.size() <= kMaxStaleMappings) &&
        IsUnused(*oldest, horizon)) {
      has_dropped = true;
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

void ViewCache::UnmapPagesOf(absl::Span<const Range> homes) {
  for (auto view = views_.begin(); view != views_.end();) {
    std::vector<View::Page> removed;
    if (std::optional<View> rest = view->Without(homes, removed)) {
      rest->uses.reserve(view->uses.capacity());
      std::list<Scrap> scrap = ScrapFor(removed);
      context_.releases.Add(scrap);
      *view = *std::move(rest);
      mappings_ -= removed.size();
      context_.counters.mappings -= removed.size();
    }
    view = view->pages.empty() ? Drop(view) : std::next(view);
  }
}

void ViewCache::ForEachPage(absl::FunctionRef<void(View::Page&)> visit) {
  for (View& view : views_) std::ranges::for_each(view.pages, visit);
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
        {.event = context_.MemoryEvent(Event::Kind::kUnalias, range, idle_)});
    for (; page != pages.end() && range.Contains(page->range.begin); ++page) {
      if (!page->is_paused) scrap.back().mappings.push_back(page->range);
    }
  }
  return scrap;
}

ViewCache::Position ViewCache::Drop(Position view) {
  std::list<Scrap> scrap = ScrapFor(view->pages);
  scrap.push_back({.addresses = view->range});
  context_.releases.Add(scrap);
  context_.addresses.Exclude(view->range);
  mappings_ -= view->pages.size();
  address_bytes_ -= view->range.bytes;
  context_.counters.mappings -= view->pages.size();
  context_.counters.address_bytes -= view->range.bytes;
  return views_.erase(view);
}

}  // namespace blockyard::internal
