#include "allocator/memory/new_pages.h"

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/announcer.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/page_access.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

namespace {

class NewPages final : public UnlockedAction {
 public:
  NewPages(MemoryContext& context, PageTable& table, Request& request,
           Block* gap, size_t bytes, size_t page_bytes)
      : context_(context),
        table_(table),
        request_(request),
        range_({.begin = gap->address, .bytes = bytes}),
        page_bytes_(page_bytes),
        access_(context.access),
        promise_(context.budget, bytes) {
    const size_t count = RoundUp(bytes, page_bytes) / page_bytes;
    made().pages.reserve(count);
    made().mappings.reserve(count);
    block_ = table.SetAside(gap, bytes, made());
  }
  ~NewPages() override { context_.releases.Add(undo_); }

  absl::Status Run(CountedDriver driver) override {
    for (Address at = range_.begin; at < range_.end(); at += page_bytes_) {
      const Range home = {at, std::min(page_bytes_, range_.end() - at)};
      BLOCKYARD_ASSIGN_OR_RETURN(
          const PageHandle page,
          driver->CreatePage(context_.device, home.bytes));
      made().pages.push_back(page);
      BLOCKYARD_RETURN_IF_ERROR(driver->MapPage(context_.device, home, page));
      made().mappings.push_back(home);
    }
    return access_.Grant(driver, range_);
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    if (!result.ok()) {
      BLOCKYARD_RETURN_IF_ERROR(request_.NoteRefusal(result, range_.bytes));
      return nullptr;
    }
    BLOCKYARD_RETURN_IF_ERROR(
        context_.access.Amend(context_.driver, range_, access_));
    context_.blocks.Reserve(4);
    Announcer::Draft draft = context_.announcer.DraftArrival(
        context_.MemoryEvent(Event::Kind::kReserve, range_, request_.lane));
    BLOCKYARD_RETURN_IF_ERROR(table_.Fill(block_, made()));
    undo_.clear();
    return AdmitNewMemory(block_, request_, context_.announcer,
                          std::move(draft));
  }

 private:
  Scrap& made() { return undo_.front(); }

  MemoryContext& context_;
  PageTable& table_;
  Request& request_;
  const Range range_;
  const size_t page_bytes_;
  const PageAccess access_;
  const Budget::Promise promise_;
  // What the driver has given so far, which goes back unless it is committed.
  std::list<Scrap> undo_ = std::list<Scrap>(1);
  Block* block_ = nullptr;
};

}  // namespace

std::unique_ptr<UnlockedAction> MapNewPages(MemoryContext& context,
                                            PageTable& table, Request& request,
                                            Block* gap, size_t bytes,
                                            size_t page_bytes) {
  return std::make_unique<NewPages>(context, table, request, gap, bytes,
                                    page_bytes);
}

}  // namespace blockyard::internal
