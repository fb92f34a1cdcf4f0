#include "allocator/memory/unspill_page.h"

#include <cassert>
#include <cstddef>
#include <list>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/copy_and_wait.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/new_pages.h"
#include "allocator/memory/page_access.h"
#include "allocator/memory/page_set.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

namespace {

class Unspilling final : public UnlockedAction {
 public:
  Unspilling(MemoryContext& context, CaptureWatch& captures,
             PageSet::Entry& entry)
      : context_(context),
        captures_(captures),
        entry_(entry),
        old_(entry.page),
        mappings_(entry.Mappings()),
        access_(context.access),
        promise_(context.budget, old_.range.bytes) {
    assert(old_.on_host && !old_.is_paused);
    spare().mappings.reserve(1);
    spare().pages.reserve(1);
  }
  ~Unspilling() override { context_.releases.Add(spare_); }

  absl::Status Run(CountedDriver driver) override {
    BLOCKYARD_RETURN_IF_ERROR(MakeCopy(driver));
    for (size_t done = 0; done < mappings_.size(); ++done) {
      bool is_mapped = true;
      absl::Status status = Swap(driver, mappings_[done], is_mapped);
      if (status.ok()) continue;
      Restore(driver, mappings_[done], is_mapped);
      for (size_t i = 0; i < done; ++i) Restore(driver, mappings_[i], true);
      return status;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    BLOCKYARD_RETURN_IF_ERROR(result);
    entry_.Replace({.range = old_.range, .handle = fresh()});
    spare().pages.front() = old_.handle;
    spare().kind = entry_.table->kind();
    spare().spilled_bytes = old_.range.bytes;
    return nullptr;
  }

 private:
  Scrap& spare() { return spare_.front(); }
  PageHandle fresh() { return spare().pages.front(); }

  // Fills a new page through an address of its own.
  absl::Status MakeCopy(CountedDriver driver) {
    const int device = context_.device;
    const size_t bytes = old_.range.bytes;
    BLOCKYARD_RETURN_IF_ERROR(
        CheckDeviceHasRoom(driver, device, bytes, context_.LibraryReserve()));
    BLOCKYARD_ASSIGN_OR_RETURN(const PageHandle page,
                               driver->CreatePage(device, bytes));
    spare().pages.push_back(page);
    BLOCKYARD_ASSIGN_OR_RETURN(const Address begin,
                               driver->ReserveAddresses(device, bytes));
    const Range window = spare().addresses.emplace(Range{begin, bytes});
    BLOCKYARD_RETURN_IF_ERROR(driver->MapPage(device, window, page));
    spare().mappings.push_back(window);
    BLOCKYARD_RETURN_IF_ERROR(driver->SetAccess(device, window, device, true));
    return CopyAndWait(driver, captures_, device, [&](StreamRef stream) {
      return driver->Copy(begin, old_.range.begin, bytes, CopyKind::kInferred,
                          stream);
    });
  }

  // Maps the new page at `range`. After a failure, `is_mapped` says whether any
  // page is there.
  absl::Status Swap(CountedDriver driver, Range range, bool& is_mapped) {
    BLOCKYARD_RETURN_IF_ERROR(driver->UnmapPage(context_.device, range));
    is_mapped = false;
    BLOCKYARD_RETURN_IF_ERROR(driver->MapPage(context_.device, range, fresh()));
    is_mapped = true;
    return access_.Grant(driver, range);
  }

  // A live block is lost unless this works, so each step is tried again.
  void Restore(CountedDriver driver, Range range, bool is_mapped) const {
    const auto insist = [](absl::FunctionRef<absl::Status()> step) {
      for (int left = 3; left > 0 && !step().ok(); --left) {
      }
    };
    if (is_mapped)
      insist([&] { return driver->UnmapPage(context_.device, range); });
    insist(
        [&] { return driver->MapPage(context_.device, range, old_.handle); });
    insist([&] { return access_.Grant(driver, range); });
  }

  MemoryContext& context_;
  CaptureWatch& captures_;
  PageSet::Entry& entry_;
  const MappedPage old_;
  const std::vector<Range> mappings_;
  const PageAccess access_;
  const Budget::Promise promise_;
  // The window, and whichever of the two pages is not wanted in the end.
  std::list<Scrap> spare_ = std::list<Scrap>(1);
};

}  // namespace

std::unique_ptr<UnlockedAction> UnspillPage(MemoryContext& context,
                                            CaptureWatch& captures,
                                            PageSet::Entry& entry) {
  return std::make_unique<Unspilling>(context, captures, entry);
}

}  // namespace blockyard::internal
