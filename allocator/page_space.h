#ifndef BLOCKYARD_ALLOCATOR_PAGE_SPACE_H_
#define BLOCKYARD_ALLOCATOR_PAGE_SPACE_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/block.h"
#include "allocator/heap_context.h"
#include "allocator/lane.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"

namespace blockyard::internal {

// The pages of one arena, and their home addresses. A page stays mapped at its
// home from its creation to its release. Homes lie side by side in a few
// regions of reserved addresses, so free blocks merge across pages.
class PageSpace {
 public:
  // A gap, and how much of it must be filled for a block to fit.
  struct Site {
    Block* gap = nullptr;  // Null: a new region is needed.
    size_t missing_bytes = 0;
  };

  // `region_bytes` is the size of the first region; later ones double.
  PageSpace(HeapContext& context, PoolId pool, SizeKind kind,
            size_t region_bytes);

  // Pages are multiples of this.
  size_t granule() const { return size_t{1} << granule_shift_; }
  bool empty() const { return regions_.empty(); }

  // Where `bytes` fit with the least growth, next to free blocks of these
  // lanes.
  Site BestSite(size_t bytes, const Lane& own, const Lane& idle) const;
  // The first gap of at least `bytes`, or null.
  Block* FirstGap(size_t bytes) const;

  // Maps `bytes` of new pages, `page_bytes` each but for the last, at the start
  // of `gap`. Returns a block that is on no list.
  absl::StatusOr<Block*> Grow(Block* gap, size_t bytes, size_t page_bytes);

  // The page under `address`, which is in `block`.
  const MappedPage& PageAt(const Block& block, Address address) const {
    const auto& region = static_cast<const Region&>(*block.span);
    return region.pages[(address - region.range.begin) >> granule_shift_];
  }
  // Appends the pages that overlap `range`, which starts in `block`.
  void AppendPages(const Block& block, Range range,
                   std::vector<MappedPage>& pages) const;
  // The whole pages in `block`. If none, an empty range: on a page boundary if
  // the block touches one, else at address 0.
  Range WholePages(const Block& block) const {
    const Range first = PageAt(block, block.address).range;
    const Range last = PageAt(block, block.end() - 1).range;
    const Address begin =
        first.begin == block.address ? first.begin : first.end();
    const Address end = last.end() == block.end() ? last.end() : last.begin;
    return begin <= end ? Range{begin, end - begin} : Range{};
  }
  // The run of mapped pages around `block`.
  Range RunAround(const Block& block) const;
  std::vector<Range> Runs() const;

  // Makes scrap of `range`, whole pages of a free block of `lane`.
  void Release(Lane& lane, Block* block, Range range);
  // Makes a gap of a block whose scrap has been disposed of.
  void Reopen(Block* leaving);
  // Makes scrap of every page and region, in use or not.
  void ReleaseAll();

  template <typename Visitor>
  void ForEachSpan(const Visitor& visit) const {
    for (const auto& region : regions_) visit(*region);
  }

 private:
  struct Region : Span {
    // By granule, up to the highest that has been mapped.
    std::vector<MappedPage> pages;
  };

  absl::StatusOr<Block*> AddRegion(size_t bytes);
  absl::Status MapNewPages(Range range, size_t page_bytes, Scrap& undo);
  Scrap ScrapFor(const Block& block, Range range) const;
  // The first block of each run of mapped pages.
  std::vector<const Block*> RunStarts() const;
  void AddHole(Block* block);
  void RemoveHole(Block* block);
  void ReleaseRegionIfEmpty(Block* gap);

  HeapContext& context_;
  const PoolId pool_;
  const SizeKind kind_;
  const size_t region_bytes_;
  const int granule_shift_;
  std::vector<std::unique_ptr<Region>> regions_;
  std::vector<Block*> holes_;  // Gaps and leaving blocks, by address.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_PAGE_SPACE_H_
