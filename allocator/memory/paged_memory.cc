#include "allocator/memory/paged_memory.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/new_pages.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/types.h"
#include "base/range.h"
#include "base/status_macros.h"

namespace blockyard::internal {

absl::StatusOr<Answer> PagedMemory::Grow(Request& request, Block* gap,
                                         size_t bytes, PageGrowth growth) {
  if (gap == nullptr) {
    const absl::StatusOr<Block*> region = table_.AddRegion(bytes, growth.aside);
    if (!region.ok()) {
      BLOCKYARD_RETURN_IF_ERROR(request.NoteRefusal(region.status(), bytes));
      return Answer::StartOver();
    }
    gap = *region;
  }
  return Answer::Do(MapNewPages(context_, table_, request, gap, bytes,
                                CutIntoPages(bytes, growth)));
}

// The highest go first, which keeps the remaining pages side by side.
size_t PagedMemory::ReleaseIdle(size_t bytes) {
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
  if (total == 0) return 0;
  views_.UnmapPagesOf(homes);
  if (other_views_ != nullptr) other_views_->UnmapPagesOf(homes);
  for (size_t i = 0; i < blocks.size(); ++i)
    table_.Release(blocks[i], ranges[i]);
  return total;
}

void PagedMemory::ReleaseAll() {
  views_.ReleaseAll();
  table_.ReleaseAll();
}

Range PagedMemory::BaseOf(const Block& block) const {
  if (block.view == nullptr) return table_.RunAround(block);
  const std::vector<Range> ranges = block.view->MappedRanges();
  return *std::ranges::upper_bound(ranges, block.address, {}, &Range::end);
}

std::vector<MappedPage> PagedMemory::PagesUnder(const Block& block,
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

size_t PagedMemory::BytesOnHost(const Block& block) const noexcept {
  size_t bytes = 0;
  const auto count = [&](const MappedPage& page) {
    if (page.on_host && !page.is_paused)
      bytes += Intersection(page.range, block.range()).bytes;
  };
  if (block.view != nullptr) {
    std::ranges::for_each(block.view->pages, count);
    return bytes;
  }
  for (Address at = block.address; at < block.end();
       at = table_.PageAt(block, at).range.end())
    count(table_.PageAt(block, at));
  return bytes;
}

std::vector<Range> PagedMemory::Bases() const {
  std::vector<Range> bases = table_.Runs();
  for (const View& view : views_.views()) {
    for (const Range range : view.MappedRanges()) bases.push_back(range);
  }
  return bases;
}

}  // namespace blockyard::internal
