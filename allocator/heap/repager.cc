#include "allocator/heap/repager.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/nap.h"
#include "allocator/heap/report.h"
#include "allocator/memory/backup.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/page_set.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/pause_pages.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/unspill_page.h"
#include "allocator/memory/view.h"
#include "allocator/pools/pool.h"
#include "allocator/reuse/device_wait.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "stream/capture_watch.h"

namespace blockyard::internal {

absl::Status Repager::CheckMayPause(PoolId id) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const Pool* pool, parts_.pools.FindAny(id));
  if (pool == nullptr ? id == kLegacyPool
                      : pool->backing() == Backing::kSegments) {
    return absl::FailedPreconditionError(
        "it holds segments, and only pages can give up their memory but keep "
        "their addresses");
  }
  if (pool == nullptr || pool->is_paused()) return absl::OkStatus();
  if (!pool->is_pausable()) {
    return absl::FailedPreconditionError(
        "it is locked, as for memory that a network card has registered");
  }
  return CheckNoCapture();
}

absl::Status Repager::CheckUnshared(PoolId id) {
  return WhileFrozen(id, [&](Pool& pool, PageSet& pages) {
    if (pool.is_paused()) return absl::OkStatus();
    return perform_(*CheckPagesUnshared(parts_.memory, pages)).status();
  });
}

absl::Status Repager::Pause(PoolId id, bool discard) {
  return WhileFrozen(id, [&](Pool& pool, PageSet& pages) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(CheckMayPause(id));
    if (pool.is_paused()) return absl::OkStatus();
    BLOCKYARD_RETURN_IF_ERROR(WaitForWork());
    BLOCKYARD_RETURN_IF_ERROR(
        perform_(*PausePages(parts_.memory, services_.captures, pages,
                             pool.pause_record(), discard))
            .status());
    parts_.pools.SetPaused(pool, true);
    return absl::OkStatus();
  });
}

absl::Status Repager::Resume(PoolId id, size_t& needed_bytes) {
  return WhileFrozen(id, [&](Pool& pool, PageSet& pages) -> absl::Status {
    if (!pool.is_paused()) return absl::OkStatus();
    BLOCKYARD_RETURN_IF_ERROR(CheckNoCapture());
    needed_bytes = 0;
    for (const PageSet::Entry& entry : pages.entries())
      needed_bytes += entry.page.range.bytes;
    PauseRecord& record = pool.pause_record();
    while (!record.leaving.expired() && parts_.memory.releases.is_disposing())
      Rest();
    if (!record.leaving.expired()) {
      return absl::FailedPreconditionError(
          "the driver has not yet taken its old pages back");
    }
    if (parts_.options.page_size == 0)
      pages.JoinPaused(ResumedPageBytes(needed_bytes));
    BLOCKYARD_ASSIGN_OR_RETURN(
        const std::unique_ptr<UnlockedAction> action,
        ResumePages(parts_.memory, services_.captures, pages, record));
    BLOCKYARD_RETURN_IF_ERROR(perform_(*action).status());
    parts_.pools.SetPaused(pool, false);
    return absl::OkStatus();
  });
}

absl::Status Repager::Unspill(PoolId id) {
  return WhileFrozen(id, [&](Pool& pool, PageSet& pages) -> absl::Status {
    if (pool.is_paused()) return absl::OkStatus();
    BLOCKYARD_RETURN_IF_ERROR(WaitForWork());
    for (PageSet::Entry& entry : pages.entries()) {
      if (!entry.page.on_host || !pages.IsInUse(entry) ||
          entry.page.range.bytes > parts_.memory.budget.Room())
        continue;
      const absl::Status status =
          perform_(*UnspillPage(parts_.memory, services_.captures, entry))
              .status();
      if (absl::IsResourceExhausted(status)) break;
      BLOCKYARD_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  });
}

absl::Status Repager::AskIsPaused(PoolId id, bool& is_paused) {
  WaitForThaw();
  BLOCKYARD_ASSIGN_OR_RETURN(const Pool* pool, parts_.pools.FindAny(id));
  is_paused = pool != nullptr && pool->is_paused();
  return is_paused ? CheckNoCapture() : absl::OkStatus();
}

absl::Status Repager::FindSpilled(std::vector<PoolId>& pools) const {
  parts_.pools.ForEach([&pools](const Pool& pool) {
    if (SpilledBytesInUse(pool) > 0) pools.push_back(pool.id());
  });
  return pools.empty() ? absl::OkStatus() : CheckNoCapture();
}

absl::Status Repager::FindBackup(const Block& block, Range range,
                                 std::vector<Range>& pieces) const {
  if (range.bytes > block.end() - range.begin) {
    return absl::InvalidArgumentError(
        "the range runs past the end of its block");
  }
  Pool& pool = parts_.pools.Of(*block.lane);
  const PauseRecord& record = pool.pause_record();
  if (block.id > record.last_block_id) return absl::OkStatus();
  // The backup is kept by home address, and a stitched block has several.
  const View::Run at_home = {.home = range, .address = range.begin};
  for (const auto& [home, address] : block.view != nullptr
                                         ? absl::MakeConstSpan(block.view->runs)
                                         : absl::MakeConstSpan(&at_home, 1)) {
    Range wanted = Intersection(range, {address, home.bytes});
    if (wanted.bytes == 0) continue;
    wanted.begin = home.begin + (wanted.begin - address);
    for (const Backup::Copy& copy : record.backup.CopiesOf({wanted}))
      AppendJoined({copy.host, copy.device.bytes}, pieces);
  }
  if (pool.is_paused() && pieces.empty()) {
    return absl::FailedPreconditionError(
        "the block is paused, and its contents are not kept in host memory");
  }
  return absl::OkStatus();
}

void Repager::WaitForThaw() {
  while (parts_.pools.IsAnyFrozen()) Rest();
}

absl::Status Repager::CheckNoCapture() const {
  BLOCKYARD_ASSIGN_OR_RETURN(const bool capturing,
                             parts_.memory.releases.IsCaptureUnderWay());
  return capturing ? CaptureUnderWayError() : absl::OkStatus();
}

absl::Status Repager::WhileFrozen(
    PoolId id, absl::FunctionRef<absl::Status(Pool&, PageSet&)> change) {
  WaitForThaw();
  BLOCKYARD_ASSIGN_OR_RETURN(Pool * pool, parts_.pools.FindAny(id));
  if (pool == nullptr || pool->backing() != Backing::kPages)
    return absl::OkStatus();
  pool->set_frozen(true);
  const absl::Cleanup thaw = [pool] { pool->set_frozen(false); };
  parts_.cache.routes().Clear();
  std::vector<PagedMemory*> arenas;
  pool->ForEachArena(
      [&arenas](Arena& arena) { arenas.push_back(arena.source->paged()); });
  while (std::ranges::any_of(arenas, &PagedMemory::is_mapping)) Rest();
  PageSet pages(arenas);
  return change(*pool, pages);
}

absl::Status Repager::WaitForWork() {
  bool completed = false;
  DeviceWait wait(parts_.horizons, parts_.fences, services_.captures,
                  parts_.memory.counters, &completed);
  BLOCKYARD_RETURN_IF_ERROR(perform_(wait).status());
  return completed ? absl::OkStatus() : CaptureUnderWayError();
}

void Repager::Rest() {
  Nap nap;
  perform_(nap).IgnoreError();
}

}  // namespace blockyard::internal
