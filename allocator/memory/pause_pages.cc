#include "allocator/memory/pause_pages.h"

#include <array>
#include <cassert>
#include <cstddef>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/backup.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/copy_and_wait.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/page_access.h"
#include "allocator/memory/page_set.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

namespace {

// Pinned memory comes in multiples of this.
constexpr size_t kChunkUnit = 2 * kMiB;

size_t BytesOf(absl::Span<const Range> ranges) {
  size_t bytes = 0;
  for (const Range range : ranges) bytes += range.bytes;
  return bytes;
}

// Has `record.leaving` last for as long as `scrap` is not given back.
void Track(Scrap& scrap, PauseRecord& record) {
  std::shared_ptr<void> token = std::make_shared<bool>();
  record.leaving = token;
  scrap.on_gone = [token = std::move(token)] {};
}

absl::Status CheckUnshared(CountedDriver driver, int device, PageSet& pages) {
  for (const PageSet::Entry& entry : pages.entries()) {
    if (!driver.uncounted().IsPageOpenElsewhere(device, entry.page.handle))
      continue;
    return absl::FailedPreconditionError(
        "another process has some of its memory open");
  }
  return absl::OkStatus();
}

class Checking final : public UnlockedAction {
 public:
  Checking(int device, PageSet& pages) : device_(device), pages_(pages) {}

  absl::Status Run(CountedDriver driver) override {
    return CheckUnshared(driver, device_, pages_);
  }
  absl::StatusOr<Block*> Commit(absl::Status result) override {
    BLOCKYARD_RETURN_IF_ERROR(result);
    return nullptr;
  }

 private:
  const int device_;
  PageSet& pages_;
};

class Pausing final : public UnlockedAction {
 public:
  Pausing(MemoryContext& context, CaptureWatch& captures, PageSet& pages,
          PauseRecord& record, bool discard)
      : context_(context),
        captures_(captures),
        pages_(pages),
        record_(record),
        kept_(discard ? absl::Span<const Range>() : pages.in_use()),
        chunks_(record.backup.Chunks()) {}
  ~Pausing() override { context_.releases.Add(added_); }

  absl::Status Run(CountedDriver driver) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckUnshared(driver, context_.device, pages_));
    if (const size_t lacking = Excess(BytesOf(kept_), BytesOf(chunks_));
        lacking > 0) {
      BLOCKYARD_RETURN_IF_ERROR(Backup::ObtainChunk(
          driver, context_.device, RoundUp(lacking, kChunkUnit), added_));
      chunks_.push_back(added_.back().segment);
    }
    copies_ = Backup::LayOut(kept_, chunks_);
    if (copies_.empty()) return absl::OkStatus();
    return CopyAndWait(driver, captures_, context_.device, [&](StreamRef on) {
      for (const auto& [range, host] : copies_) {
        BLOCKYARD_RETURN_IF_ERROR(driver->Copy(host, range.begin, range.bytes,
                                               CopyKind::kDeviceToHost, on));
      }
      return absl::OkStatus();
    });
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    BLOCKYARD_RETURN_IF_ERROR(result);
    // A page must leave its views first, and scrap is counted by kind.
    std::list<Scrap> scrap(1);
    Scrap& aliases = scrap.front();
    const std::array<Scrap*, 2> homes = {
        &scrap.emplace_back(Scrap{.kind = kSmall}),
        &scrap.emplace_back(Scrap{.kind = kLarge})};
    for (const PageSet::Entry& entry : pages_.entries()) {
      for (const View::Page* alias : entry.aliases)
        aliases.mappings.push_back(alias->range);
      homes[entry.table->kind()]->AddPage(entry.page);
    }
    Track(aliases, record_);
    for (Scrap* home : homes) home->on_gone = aliases.on_gone;

    context_.releases.Add(scrap);
    for (PageSet::Entry& entry : pages_.entries()) {
      entry.Replace({.range = entry.page.range,
                     .on_host = entry.page.on_host,
                     .is_paused = true});
    }
    record_.backup.Keep(added_, std::move(copies_));
    record_.last_block_id = context_.blocks.last_id();
    return nullptr;
  }

 private:
  MemoryContext& context_;
  CaptureWatch& captures_;
  PageSet& pages_;
  PauseRecord& record_;
  const absl::Span<const Range> kept_;
  std::vector<Range> chunks_;
  std::list<Scrap> added_;  // A new chunk, until it is committed.
  std::vector<Backup::Copy> copies_;
};

class Resuming final : public UnlockedAction {
 public:
  Resuming(MemoryContext& context, CaptureWatch& captures, PageSet& pages,
           PauseRecord& record, size_t device_bytes, size_t host_bytes)
      : context_(context),
        captures_(captures),
        pages_(pages),
        copies_(record.backup.CopiesOf(pages.in_use())),
        access_(context.access),
        device_promise_(context.budget, device_bytes),
        host_promise_(context.spill_budget, host_bytes) {
    std::vector<Range> all;
    for (const PageSet::Entry& entry : pages.entries()) {
      mappings_.push_back(entry.Mappings());
      all.insert(all.end(), mappings_.back().begin(), mappings_.back().end());
    }
    made().pages.reserve(mappings_.size());
    made().mappings.reserve(all.size());
    Track(made(), record);
  }
  ~Resuming() override { context_.releases.Add(undo_); }

  absl::Status Run(CountedDriver driver) override {
    const auto refill = [&](StreamRef stream) -> absl::Status {
      absl::Span<const Backup::Copy> left = copies_;
      // Each page's copy runs while the next page is mapped.
      for (size_t i = 0; i < mappings_.size(); ++i) {
        BLOCKYARD_RETURN_IF_ERROR(MapPage(driver, i));
        BLOCKYARD_RETURN_IF_ERROR(
            QueueCopies(driver, pages_.entries()[i].page.range, stream, left));
      }
      return absl::OkStatus();
    };
    return copies_.empty()
               ? refill({})
               : CopyAndWait(driver, captures_, context_.device, refill);
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    BLOCKYARD_RETURN_IF_ERROR(result);
    for (size_t i = 0; i < mappings_.size(); ++i) {
      PageSet::Entry& entry = pages_.entries()[i];
      entry.Replace({.range = entry.page.range,
                     .handle = made().pages[i],
                     .on_host = entry.page.on_host});
    }
    undo_.clear();
    return nullptr;
  }

 private:
  Scrap& made() { return undo_.front(); }

  absl::Status MapPage(CountedDriver driver, size_t index) {
    const int device = context_.device;
    const MappedPage& page = pages_.entries()[index].page;
    BLOCKYARD_ASSIGN_OR_RETURN(
        const PageHandle handle,
        page.on_host ? driver->CreateHostPage(device, page.range.bytes)
                     : driver->CreatePage(device, page.range.bytes));
    made().pages.push_back(handle);
    for (const Range range : mappings_[index]) {
      BLOCKYARD_RETURN_IF_ERROR(driver->MapPage(device, range, handle));
      made().mappings.push_back(range);
      BLOCKYARD_RETURN_IF_ERROR(access_.Grant(driver, range));
    }
    return absl::OkStatus();
  }

  // Queues what `left` has for `page`, and drops the copies that end there.
  static absl::Status QueueCopies(CountedDriver driver, Range page,
                                  StreamRef stream,
                                  absl::Span<const Backup::Copy>& left) {
    while (!left.empty() && left.front().device.begin < page.end()) {
      const auto& [range, host] = left.front();
      const Range part = Intersection(range, page);
      BLOCKYARD_RETURN_IF_ERROR(
          driver->Copy(part.begin, host + (part.begin - range.begin),
                       part.bytes, CopyKind::kHostToDevice, stream));
      if (range.end() > page.end()) break;
      left.remove_prefix(1);
    }
    return absl::OkStatus();
  }

  MemoryContext& context_;
  CaptureWatch& captures_;
  PageSet& pages_;
  const std::vector<Backup::Copy> copies_;
  const PageAccess access_;
  const Budget::Promise device_promise_;
  const Budget::Promise host_promise_;
  std::vector<std::vector<Range>> mappings_;  // For each entry of `pages_`.
  // What the driver has given so far, which goes back unless it is committed.
  std::list<Scrap> undo_ = std::list<Scrap>(1);
};

}  // namespace

std::unique_ptr<UnlockedAction> CheckPagesUnshared(MemoryContext& context,
                                                   PageSet& pages) {
  return std::make_unique<Checking>(context.device, pages);
}

std::unique_ptr<UnlockedAction> PausePages(MemoryContext& context,
                                           CaptureWatch& captures,
                                           PageSet& pages, PauseRecord& record,
                                           bool discard) {
  return std::make_unique<Pausing>(context, captures, pages, record, discard);
}

absl::StatusOr<std::unique_ptr<UnlockedAction>> ResumePages(
    MemoryContext& context, CaptureWatch& captures, PageSet& pages,
    PauseRecord& record) {
  assert(record.leaving.expired());
  size_t device_bytes = 0;
  size_t host_bytes = 0;
  for (const PageSet::Entry& entry : pages.entries())
    (entry.page.on_host ? host_bytes : device_bytes) += entry.page.range.bytes;
  if (device_bytes > context.budget.Room())
    return absl::ResourceExhaustedError("");
  if (host_bytes > context.spill_budget.Room()) {
    return absl::ResourceExhaustedError(
        "the `spill` option leaves no room for the pool's spilled blocks");
  }
  return std::make_unique<Resuming>(context, captures, pages, record,
                                    device_bytes, host_bytes);
}

}  // namespace blockyard::internal
