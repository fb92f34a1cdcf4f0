#include "allocator/memory/new_pages.h"

#include <cstddef>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/page_access.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

namespace {

class NewPages final : public UnlockedAction {
 public:
  NewPages(MemoryContext& context, PageTable& table, Request& request,
           Block* gap, size_t bytes, std::vector<size_t> pages)
      : context_(context),
        table_(table),
        request_(request),
        range_({.begin = gap->address, .bytes = bytes}),
        page_sizes_(std::move(pages)),
        access_(context.access),
        on_host_(request.lane.is_spill()),
        library_reserve_(request.library_reserve),
        promise_(on_host_ ? context.spill_budget : context.budget, bytes) {
    const size_t count = page_sizes_.size();
    made().pages.reserve(count);
    made().mappings.reserve(count);
    block_ = table.SetAside(gap, bytes, made());
    table.BeginGrowth();
  }
  ~NewPages() override {
    table_.EndGrowth();
    context_.releases.Add(undo_);
  }

  absl::Status Run(CountedDriver driver) override {
    BeginMapping();
    BLOCKYARD_RETURN_IF_ERROR(CheckDeviceHasRoom(
        driver, context_.device, range_.bytes, library_reserve_));
    Address at = range_.begin;
    for (const size_t size : page_sizes_) {
      const Range home = {std::exchange(at, at + size), size};
      BLOCKYARD_ASSIGN_OR_RETURN(
          const PageHandle page,
          on_host_ ? driver->CreateHostPage(context_.device, size)
                   : driver->CreatePage(context_.device, size));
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
    Notifier::Draft draft = context_.notifier.DraftArrival(
        context_.MemoryEvent(Event::Kind::kReserve, range_, request_.lane));
    BLOCKYARD_RETURN_IF_ERROR(table_.Fill(block_, made()));
    undo_.clear();
    return AdmitNewMemory(block_, request_, context_.notifier,
                          std::move(draft));
  }

 private:
  Scrap& made() { return undo_.front(); }

  MemoryContext& context_;
  PageTable& table_;
  Request& request_;
  const Range range_;
  const std::vector<size_t> page_sizes_;
  const PageAccess access_;
  const bool on_host_;
  const size_t library_reserve_;
  const Budget::Promise promise_;
  // What the driver has given so far, which goes back unless it is committed.
  std::list<Scrap> undo_ = std::list<Scrap>(1);
  Block* block_ = nullptr;
};

}  // namespace

absl::Status CheckDeviceHasRoom(CountedDriver driver, int device, size_t bytes,
                                size_t reserve) {
  if (reserve == 0) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(const MemoryInfo info,
                             driver->QueryMemory(device));
  if (info.free_bytes >= bytes + reserve) return absl::OkStatus();
  return absl::ResourceExhaustedError("the device is nearly full");
}

std::unique_ptr<UnlockedAction> MapNewPages(MemoryContext& context,
                                            PageTable& table, Request& request,
                                            Block* gap, size_t bytes,
                                            std::vector<size_t> pages) {
  return std::make_unique<NewPages>(context, table, request, gap, bytes,
                                    std::move(pages));
}

}  // namespace blockyard::internal
