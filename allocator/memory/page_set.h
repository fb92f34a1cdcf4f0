#ifndef BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SET_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SET_H_

#include <cstddef>
#include <vector>

#include "absl/types/span.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/view.h"
#include "allocator/types.h"
#include "base/range.h"

namespace blockyard::internal {

// The pages of some arenas, each with every address at which it is mapped. It
// is for changing what backs those addresses, and holds only while the arenas
// get and lose no page and no view.
class PageSet {
 public:
  struct Entry {
    // Its home comes first.
    std::vector<Range> Mappings() const;
    // Records that `now`, which has the same range, backs all those addresses.
    // The caller gives the old page back; see PageTable::Describe.
    void Replace(const MappedPage& now) noexcept;

    PageTable* table = nullptr;
    MappedPage page;
    std::vector<View::Page*> aliases;
  };

  explicit PageSet(absl::Span<PagedMemory* const> arenas);

  // In the order of their homes.
  std::vector<Entry>& entries() { return entries_; }
  // The homes of the live and pending blocks, in order, neighbours joined.
  const std::vector<Range>& in_use() const { return in_use_; }
  bool IsInUse(const Entry& entry) const;

  // Makes one page, of at most `most_bytes`, of neighbours that are wholly in
  // use and in no view. Requires that all are paused.
  void JoinPaused(size_t most_bytes);

 private:
  bool MayJoin(const Entry& entry) const;

  std::vector<Entry> entries_;
  std::vector<Range> in_use_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_PAGE_SET_H_
