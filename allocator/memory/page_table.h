#ifndef BLOCKYARD_ALLOCATOR_MEMORY_PAGE_TABLE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_PAGE_TABLE_H_

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/scrap.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"

namespace blockyard::internal {

// The pages of one arena, and their home addresses. A page stays mapped at its
// home from its creation to its release. Homes lie side by side in a few
// regions of reserved addresses, so free blocks merge across pages.
// Side regions keep pages away from the rest, for medium blocks; the `aside` of
// a method says which kind of region it is to use.
//
// What backs an address is recorded here alone, and never in a block's state.
class PageTable {
 public:
  // A gap, and how much of it must be filled for a block to fit.
  struct Site {
    Block* gap = nullptr;  // Null: a new region is needed.
    size_t missing_bytes = 0;
  };

  // `idle` is the arena's idle lane. `region_bytes` is the size of the first
  // region; later ones double.
  PageTable(MemoryContext& context, Lane& idle, size_t region_bytes);

  // Pages are multiples of this.
  size_t granule() const { return size_t{1} << granule_shift_; }
  SizeKind kind() const { return idle_.kind(); }
  // Paused pages count too.
  size_t mapped_bytes() const { return mapped_bytes_; }
  size_t side_bytes() const { return side_bytes_; }
  // Of the pages that are on the device now.
  size_t device_bytes() const { return device_bytes_; }
  bool empty() const { return regions_.empty(); }
  // Whether a call has dropped the lock to map pages. It says so itself.
  bool is_growing() const { return growths_ > 0; }
  void BeginGrowth() { ++growths_; }
  void EndGrowth() { --growths_; }

  // Where `bytes` fit with the least growth, next to free blocks that `lane`
  // may use.
  Site BestSite(size_t bytes, const Lane& lane, bool aside = false) const;
  // The first gap of at least `bytes`, or null.
  Block* FirstGap(size_t bytes, bool aside = false) const;

  // Reserves a region of at least `bytes`, and returns it as a gap. This is the
  // one driver call for memory that is made under the lock. It is quick and
  // rare, and threads that made it together would each get a region.
  absl::StatusOr<Block*> AddRegion(size_t bytes, bool aside = false);
  // Keeps the first `bytes` of `gap` for pages that are about to be mapped, and
  // returns them. They become a gap again if `undo` is disposed of.
  Block* SetAside(Block* gap, size_t bytes, Scrap& undo);
  // Enters the pages of `made` under a block that was set aside, which is then
  // ready for a lane. Changes nothing if it fails.
  absl::Status Fill(Block* block, const Scrap& made);

  // Puts `page` in the place of those that tile its range. The caller makes
  // scrap of them.
  void Replace(const MappedPage& page) noexcept;

  void ForEachPage(absl::FunctionRef<void(const MappedPage&)> visit) const;
  // The page under `address`, which is in `block`.
  const MappedPage& PageAt(const Block& block, Address address) const {
    assert(block.is_mapped() && block.span->range.Contains(address));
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

  // Makes scrap of `range`, which is whole pages of an idle block.
  void Release(Block* block, Range range);
  // Makes scrap of every page and region, in use or not.
  void ReleaseAll();

  void ForEachRegion(absl::FunctionRef<void(const Span&)> visit) const {
    for (const auto& region : regions_) visit(*region);
  }

 private:
  struct Region : Span {
    // By granule, up to the highest that has been mapped.
    std::vector<MappedPage> pages;
    bool aside = false;
  };

  static bool IsAside(const Block& block) {
    return static_cast<const Region&>(*block.span).aside;
  }

  void Enter(Region& region, const MappedPage& page) noexcept;
  // Takes a page off those counters that do not wait for its scrap to go.
  void CountOut(const MappedPage& page) noexcept;
  Scrap ScrapFor(const Block& block, Range range) const;
  // The first block of each run of mapped pages.
  std::vector<const Block*> RunStarts() const;
  void AddUnmapped(Block* block);
  void RemoveUnmapped(Block* block);
  // Makes a gap of a block in transit, once no page is mapped there.
  void Reopen(Block* block);
  void ReleaseRegionIfEmpty(Block* gap);

  MemoryContext& context_;
  Lane& idle_;
  const size_t region_bytes_;
  const int granule_shift_;
  std::vector<std::unique_ptr<Region>> regions_;
  size_t mapped_bytes_ = 0;
  size_t side_bytes_ = 0;
  size_t device_bytes_ = 0;
  int growths_ = 0;
  uint64_t next_rank_ = 0;
  std::vector<Block*> unmapped_;  // Gaps and blocks in transit, by address.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_PAGE_TABLE_H_
