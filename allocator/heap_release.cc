// How a heap learns that work has finished, and gives memory back.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/heap.h"
#include "allocator/lane.h"
#include "allocator/options.h"
#include "allocator/scrap.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/spin_lock.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "stats/counters.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

// Gives false, doing nothing, if that could ruin a capture within `scope`.
absl::StatusOr<bool> DisposeOutsideCaptures(Scrap& scrap, CountedDriver driver,
                                            int device, CaptureWatch& captures,
                                            std::optional<int> scope) {
  const auto dispose = [&] { return scrap.Dispose(driver, device); };
  if (scrap.needs_device_free()) {
    return captures.RunOutsideCaptures(scope, dispose);
  }
  // The caller's own function may call cudaFree too, but runs under no lock.
  if (scrap.give_back) {
    BLOCKYARD_ASSIGN_OR_RETURN(const bool capturing,
                               captures.IsUnderWay(scope));
    if (capturing) return false;
  }
  BLOCKYARD_RETURN_IF_ERROR(dispose());
  return true;
}

}  // namespace

Heap::~Heap() {
  const std::scoped_lock lock(lock_);
  try {
    if (context_.counters.reserved_bytes.current() > 0) {
      for (const int device : DevicesInUse()) {
        context_.driver->SynchronizeDevice(device).IgnoreError();
      }
    }
    for (const auto& [id, pool] : pools_) {
      for (const SizeKind kind : kSizeKinds) pool->arena(kind).ReleaseAll();
    }
    for (Scrap& scrap : context_.scrap) {
      scrap.Dispose(context_.driver, context_device_).IgnoreError();
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
  }
}

absl::Status Heap::EmptyCache() {
  const std::scoped_lock lock(lock_);
  const RelaxedCaptureScope relaxed(context_.driver.uncounted());
  Collect();
  ReleaseIdle(SIZE_MAX, nullptr);
  absl::Status status;
  if (WaitWouldHelp()) status = WaitForDevices().status();
  // Even with no wait, as work may have ended since the first look.
  Collect();
  ReleaseIdle(SIZE_MAX, nullptr);
  for (const auto& [id, pool] : pools_) {
    if (pool->is_fixed() || pool->large.views() == nullptr) continue;
    pool->large.views()->DropUnused(
        [this](Timeline& stream, Tick tick) { return Horizon(stream, tick); });
  }
  high_water_bytes_ = 0;
  status.Update(Flush());
  Prune();
  return status;
}

void Heap::Collect() {
  if (context_.counters.pending_blocks.current() == 0) return;
  pending_.Collect([this](Block* block) {
    // An anonymous stream was among the uses (see HandOut), so no work is left.
    Lane& lane = *block->lane;
    const bool all_done = lane.timeline()->kind == Timeline::Kind::kAnonymous &&
                          !lane.arena().pool().ever_captured;
    Settle(block, lane, all_done ? 0 : block->freed_at);
  });
}

Tick Heap::Horizon(Timeline& timeline, Tick wanted) {
  Tick horizon = fences_.Progress(timeline, wanted);
  if (options_.handover == Handover::kAllStreams) {
    // A stream that was met after a device-wide wait has passed it too.
    for (Timeline* other : AllStreams()) {
      horizon = std::min(
          horizon, std::max(waited_at_, fences_.Progress(*other, wanted)));
    }
  }
  return horizon;
}

std::vector<Timeline*>& Heap::AllStreams() {
  // The legacy stream counts even if nothing was allocated on it.
  streams_.Identify({.device = device()}, /*device_is_right=*/true)
      .IgnoreError();
  all_streams_.clear();
  for (const auto& timeline : streams_.timelines()) {
    if (streams_.MayBeBusy(*timeline)) all_streams_.push_back(timeline.get());
  }
  return all_streams_;
}

void Heap::Sweep(Arena& arena, const Lane* except, size_t most_lanes) {
  arena.Sweep(
      except,
      [this](Timeline& timeline, Tick wanted) {
        return Horizon(timeline, wanted);
      },
      most_lanes);
}

size_t Heap::ReleaseIdle(size_t bytes, const Arena* except) {
  std::optional<bool> capturing;
  size_t total = 0;
  // Newest first, so that the default pool keeps its cache longest.
  for (auto item = pools_.rbegin(); item != pools_.rend(); ++item) {
    Pool& pool = *item->second;
    if (pool.graph != nullptr && fences_.Progress(*pool.graph, 1) > 0) {
      pool.released = true;
    }
    for (const SizeKind kind : kSizeKinds) {
      Arena& arena = pool.arena(kind);
      if (total >= bytes) return total;
      if (pool.is_fixed() || arena.empty() || &arena == except) continue;
      if (arena.segments() != nullptr) {
        if (!capturing.has_value()) {
          // Disposing of the scrap asks again, and reports any error.
          capturing =
              services_.captures.IsUnderWay(CaptureScope()).value_or(false);
        }
        if (*capturing) continue;
      }
      Sweep(arena, nullptr);
      total += arena.ReleaseIdle(bytes - total);
    }
  }
  return total;
}

bool Heap::WaitWouldHelp() {
  bool helps = false;
  pending_.ForEach([&helps](const Block* block) {
    helps = helps || std::ranges::any_of(block->uses, [&](const Timeline* use) {
              return use->kind != Timeline::Kind::kGraph &&
                     use->completed < block->freed_at;
            });
  });
  for (const auto& [id, pool] : pools_) {
    if (pool->captured && pool->released) return true;
    if (pool->captured) continue;
    for (const SizeKind kind : kSizeKinds) {
      for (const Lane* lane : pool->arena(kind).stocked()) {
        lane->lists().ForEach(0, [&](const Block* block) {
          helps = helps || block->freed_at > lane->timeline()->completed ||
                  (options_.handover == Handover::kAllStreams &&
                   block->freed_at > waited_at_);
        });
      }
    }
  }
  return helps;
}

std::set<int> Heap::DevicesInUse() const {
  std::set<int> devices;
  if (!context_.is_host()) devices.insert(device());
  for (const auto& timeline : streams_.timelines()) {
    devices.insert(timeline->stream.device);
  }
  return devices;
}

absl::StatusOr<bool> Heap::WaitForDevices() {
  // The wait says nothing of later frees, or of pools released later.
  const Tick began = fences_.now();
  std::vector<Pool*> released;
  for (const auto& [id, pool] : pools_) {
    if (pool->released) released.push_back(pool.get());
  }

  bool waited_for_all = true;
  for (const int target : DevicesInUse()) {
    absl::StatusOr<bool> waited;
    {
      const Unlocked unlocked(lock_, unlocked_calls_);
      waited = services_.captures.RunOutsideCaptures(target, [&] {
        return context_.driver.uncounted().SynchronizeDevice(target);
      });
    }
    if (!waited.ok()) return waited;
    waited_for_all = waited_for_all && *waited;
    if (!*waited) continue;
    ++context_.counters.driver_calls;
    ++context_.counters.device_waits;
    for (const auto& timeline : streams_.timelines()) {
      if (timeline->stream.device == target) fences_.Complete(*timeline, began);
    }
  }
  if (!waited_for_all) return false;
  waited_at_ = std::max(waited_at_, began);
  for (Pool* pool : released) pool->captured = false;
  return true;
}

void Heap::FlushQuietly() noexcept {
  if (context_.notices.empty() && context_.scrap.empty()) return;
  try {
    const RelaxedCaptureScope relaxed(context_.driver.uncounted());
    Flush().IgnoreError();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the scrap is still listed.
  }
}

absl::Status Heap::Flush() {
  // Disposing of pages can leave their region to be disposed of.
  std::list<Scrap> left;
  const absl::Cleanup keep = [&] {
    context_.scrap.splice(context_.scrap.begin(), left);
  };
  while (!context_.notices.empty() || !context_.scrap.empty()) {
    const std::vector<Event> notices = std::exchange(context_.notices, {});
    left.splice(left.end(), context_.scrap);
    if (!services_.observers.empty()) {
      const Unlocked unlocked(lock_, unlocked_calls_);
      for (const Event& notice : notices) services_.observers.Notify(notice);
      for (Scrap& scrap : left) {
        const std::optional<Event> notice = std::exchange(scrap.notice, {});
        if (notice.has_value()) services_.observers.Notify(*notice);
      }
    }
    BLOCKYARD_RETURN_IF_ERROR(DisposeOf(left));
  }
  return absl::OkStatus();
}

// Leaves in `scrap` what has failed, or must wait for a capture to end.
absl::Status Heap::DisposeOf(std::list<Scrap>& scrap) {
  for (auto item = scrap.begin(); item != scrap.end();) {
    // Another call may still be unmapping a part of these addresses.
    if (item->addresses.has_value() && unlocked_calls_ > 0) {
      ++item;
      continue;
    }
    uint64_t calls = 0;
    const CountedDriver driver(context_.driver.uncounted(), calls);
    const int device = context_device_;
    // The caller's own function may take long, or wait for another thread.
    const int disposing = item->give_back ? 0 : 1;
    disposing_calls_ += disposing;
    absl::StatusOr<bool> done;
    {
      const absl::Cleanup end = [&] { disposing_calls_ -= disposing; };
      const Unlocked unlocked(lock_, unlocked_calls_);
      done = DisposeOutsideCaptures(*item, driver, device, services_.captures,
                                    CaptureScope());
    }
    Counters& counters = context_.counters;
    counters.driver_calls += calls;
    BLOCKYARD_RETURN_IF_ERROR(done.status());
    if (!*done) {
      ++item;
      continue;
    }
    counters.reserved_bytes.Remove(item->kind, item->reserved_bytes);
    counters.segments.Remove(item->kind, item->units);
    counters.device_frees += item->units;
    PageSpace* space = item->space;
    Block* leaving = item->leaving;
    item = scrap.erase(item);
    if (leaving != nullptr) space->Reopen(leaving);
  }
  return absl::OkStatus();
}

// Pinned memory is every device's.
std::optional<int> Heap::CaptureScope() const {
  if (context_.is_host()) return std::nullopt;
  return device();
}

}  // namespace blockyard::internal
