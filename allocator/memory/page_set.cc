#include "allocator/memory/page_set.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/view.h"
#include "allocator/types.h"
#include "base/range.h"

namespace blockyard::internal {

std::vector<Range> PageSet::Entry::Mappings() const {
  std::vector<Range> mappings = {page.range};
  for (const View::Page* alias : aliases) mappings.push_back(alias->range);
  return mappings;
}

void PageSet::Entry::Replace(const MappedPage& now) noexcept {
  assert(now.range == page.range);
  table->Replace(now);
  for (View::Page* alias : aliases) {
    const Range range = alias->range;
    static_cast<MappedPage&>(*alias) = now;
    alias->range = range;
  }
  page = now;
}

PageSet::PageSet(absl::Span<PagedMemory* const> arenas) {
  std::vector<Range> blocks;
  for (PagedMemory* arena : arenas) {
    assert(!arena->is_mapping());
    arena->table().ForEachPage([&](const MappedPage& page) {
      entries_.push_back({.table = &arena->table(), .page = page});
    });
    arena->ForEachSpan([&blocks](const Span& span) {
      for (const Block* at = span.first; at != nullptr; at = at->right) {
        if (at->is_in_use()) blocks.push_back(at->range());
      }
    });
  }
  std::ranges::sort(blocks, {}, &Range::begin);
  for (const Range block : blocks) AppendJoined(block, in_use_);

  const auto home = [](const Entry& entry) { return entry.page.range.begin; };
  std::ranges::sort(entries_, {}, home);
  for (PagedMemory* arena : arenas) {
    arena->views().ForEachPage([&](View::Page& alias) {
      const auto entry =
          std::ranges::lower_bound(entries_, alias.home, {}, home);
      assert(entry != entries_.end() && home(*entry) == alias.home);
      entry->aliases.push_back(&alias);
    });
  }
}

bool PageSet::IsInUse(const Entry& entry) const {
  const Range page = entry.page.range;
  const auto next =
      std::ranges::upper_bound(in_use_, page.begin, {}, &Range::end);
  return next != in_use_.end() && next->begin < page.end();
}

void PageSet::JoinPaused(size_t most_bytes) {
  std::vector<Entry> joined;
  joined.reserve(entries_.size());
  bool is_open = false;  // Whether the last of them may grow.
  for (Entry& entry : entries_) {
    assert(entry.page.is_paused);
    const Range range = entry.page.range;
    const bool may_join = MayJoin(entry);
    // The driver may have put two regions side by side.
    bool starts_region = false;
    entry.table->ForEachRegion([&](const Span& region) {
      starts_region = starts_region || region.range.begin == range.begin;
    });
    if (is_open && may_join && !starts_region &&
        joined.back().page.range.end() == range.begin &&
        joined.back().page.range.bytes + range.bytes <= most_bytes) {
      joined.back().page.range.bytes += range.bytes;
      entry.table->Replace(joined.back().page);
    } else {
      joined.push_back(std::move(entry));
      is_open = may_join;
    }
  }
  entries_ = std::move(joined);
}

// Small blocks come and go too often to be given large pages.
bool PageSet::MayJoin(const Entry& entry) const {
  const Range page = entry.page.range;
  const auto next =
      std::ranges::upper_bound(in_use_, page.begin, {}, &Range::end);
  return entry.table->kind() == kLarge && !entry.page.on_host &&
         entry.aliases.empty() && next != in_use_.end() &&
         Intersection(*next, page) == page;
}

}  // namespace blockyard::internal
