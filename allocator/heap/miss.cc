#include "allocator/heap/miss.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/free_lists.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/heap/heap_services.h"
#include "allocator/heap/nap.h"
#include "allocator/heap/router.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/pools/pool.h"
#include "allocator/pools/pool_table.h"
#include "allocator/reuse/device_wait.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

// With thousands of streams, ask a few at a time until one has something.
constexpr size_t kLanesPerSweep = 16;
// Less than this is not worth the driver calls that it takes to ask a stream.
constexpr size_t kLeastSweptBytes = 64 * kKiB;
// Other threads go on freeing during a wait, so do not insist for ever.
constexpr int kMaxDeviceWaits = 3;
// How long to wait for another thread's hook, which may be waiting for this
// one.
constexpr std::chrono::seconds kPatience(1);

absl::Status OutOfMemory(const Request& request) {
  return request.refusal.ok() ? absl::ResourceExhaustedError("")
                              : request.refusal;
}

}  // namespace

Miss::Miss(HeapParts& parts, HeapServices& services,
           const Router::Target& target, Fit fit, StreamRef stream,
           bool may_spill)
    : parts_(parts),
      services_(services),
      pool_(*target.pool),
      arena_(pool_.arena(target.lane->kind())),
      capturing_(target.graph != nullptr),
      may_spill_(may_spill),
      request_{.lane = *target.lane,
               .stream = stream,
               .options = parts.options,
               .fit = fit,
               .library_reserve = std::max(
                   services.margin_bytes.load(),
                   pool_.may_spill() ? parts.memory.LibraryReserve() : 0)},
      borrower_(parts.memory, parts.fences, parts.horizons, parts.pending,
                services.launch_hazard) {}

absl::StatusOr<Answer> Miss::Next() {
  // The pool and the options may have changed while the lock was dropped.
  request_.fit.search_budget = short_ ? SIZE_MAX : kFewBlocks;
  request_.may_move = !pool_.keeps_memory();
  request_.fit.whole_from = WholeFrom();
  is_spilling_ = false;
  for (const auto step :
       {&Miss::WaitForPool, &Miss::TakeFree, &Miss::FinishEarlierStep,
        &Miss::FenceSilentStreams, &Miss::TakeFinished, &Miss::ReleaseUnwanted,
        &Miss::TrimToThreshold, &Miss::ReusePending, &Miss::MoveOrGrow,
        &Miss::BorrowWholeBlock, &Miss::ReleaseIdle, &Miss::BorrowAnything,
        &Miss::WaitForDevices, &Miss::WaitForOtherCalls, &Miss::SpillToHost,
        &Miss::UseLibraryReserve}) {
    Result result = (this->*step)();
    if (!result.ok() || !result->is_nothing()) return result;
  }
  return OutOfMemory(request_);
}

size_t Miss::WholeFrom() const {
  if (pool_.has_whole_segments()) return 0;
  return pool_.backing() == Backing::kSegments && !pool_.graphs_may_use() &&
                 !parts_.memory.is_host() && !request_.fit.is_aligned()
             ? parts_.options.max_split_size
             : SIZE_MAX;
}

// Another call may be changing what backs the pool.
Miss::Result Miss::WaitForPool() {
  if (pool_.is_frozen()) return Answer::Do(std::make_unique<Nap>());
  if (pool_.is_paused()) return PausedError(parts_.memory.device, pool_.id());
  return Answer();
}

Miss::Result Miss::TakeFree() {
  if (Block* block = TakeFit()) return Answer::Found(block);
  if (IsHopeless()) return OutOfMemory(request_);
  if (!relaxed_.has_value()) relaxed_.emplace(parts_.memory.driver.uncounted());
  return Answer();
}

// A request that cannot fit beside the live blocks fails at once, and leaves
// the cache as it was. Above a limit that was lowered, cached memory may still
// serve.
bool Miss::IsHopeless() const {
  const Budget& budget = parts_.memory.budget;
  const Counters& counters = parts_.memory.counters;
  const size_t elsewhere = counters.paused_bytes.current() +
                           (may_spill_ ? 0 : counters.spilled_bytes.current());
  const size_t live =
      budget.Overdraft() > 0
          ? 0
          : Excess(counters.allocated_bytes.current(), elsewhere);
  const size_t on_host = may_spill_
                             ? std::max(parts_.memory.spill_budget.limit(),
                                        counters.spilled_bytes.current())
                             : 0;
  return live + request_.fit.bytes > budget.capacity() + on_host;
}

// Tells observers of new memory, gives scrap back, and after a refusal asks how
// much the device has left.
Miss::Result Miss::FinishEarlierStep() {
  MemoryContext& memory = parts_.memory;
  if (std::unique_ptr<UnlockedAction> telling = memory.notifier.Next())
    return Answer::Do(std::move(telling));
  if (must_flush_ || request_.just_refused) {
    BLOCKYARD_ASSIGN_OR_RETURN(std::unique_ptr<UnlockedAction> action,
                               memory.releases.Next());
    if (action != nullptr) return Answer::Do(std::move(action));
    must_flush_ = false;
  }
  if (std::exchange(request_.just_refused, false) && !memory.is_host()) {
    const absl::StatusOr<MemoryInfo> info =
        memory.driver->QueryMemory(memory.device);
    if (info.ok()) {
      request_.device_room =
          std::min(request_.device_room,
                   Excess(info->free_bytes, request_.library_reserve));
      memory.budget.NoteDeviceRoom(info->free_bytes);
    }
  }
  return Answer();
}

// This comes before the sweep, so a stream counts as silent only if it has not
// answered an earlier miss.
Miss::Result Miss::FenceSilentStreams() {
  if (capturing_ || std::exchange(fenced_, true)) return Answer();
  parts_.device_fence.Poll();
  return Answer::Do(parts_.device_fence.SetIfDue());
}

// Takes a block that other streams have finished with.
Miss::Result Miss::TakeFinished() {
  if (std::exchange(swept_, true)) return Answer();
  LaneSet& lanes = arena_.lanes;
  const size_t budget = request_.fit.search_budget;
  parts_.device_fence.Poll();
  parts_.pending.Collect();
  if (Block* block = TakeFit()) return Answer::Found(block);
  if (!pool_.graphs_may_use() && IsSweepWorthwhile()) {
    for (size_t left = lanes.stocked().size(); left > kLanesPerSweep;
         left -= kLanesPerSweep) {
      lanes.Sweep(&request_.lane, parts_.horizons, budget, kLanesPerSweep);
      if (Block* block = TakeFit()) return Answer::Found(block);
    }
    lanes.Sweep(&request_.lane, parts_.horizons, budget);
  }
  if (lanes.idle().lists().empty()) return Answer();
  lanes.AbsorbIdleNeighbours(request_.lane, budget);
  return Answer::Found(TakeFit());
}

bool Miss::IsSweepWorthwhile() const {
  // A segment that two streams have split is seldom all free again. Under a
  // limit, sharing one is therefore the last resort.
  if (request_.lane.kind() == kLarge) {
    return released_all_ || pool_.backing() == Backing::kPages ||
           parts_.memory.is_host() || parts_.memory.budget.limit() == SIZE_MAX;
  }
  // Many streams would take the gaps between their small blocks from each other
  // at every request. Growing until each has room to spare ends that.
  const size_t lanes = arena_.lanes.stocked().size();
  if (short_ || lanes <= kLanesPerSweep) return true;
  const Counters& counters = parts_.memory.counters;
  const size_t reserved = counters.reserved_bytes.Read(kSmall).current;
  const size_t active = counters.active_bytes.Read(kSmall).current;
  return Excess(reserved, active) >= (lanes * kLeastSweptBytes) + (active / 2);
}

// Before the heap grows, it gives back what no request is likely to want again.
Miss::Result Miss::ReleaseUnwanted() {
  if (std::exchange(trimmed_, true)) return Answer();
  must_flush_ = parts_.pools.ReleaseEnded() ||
                (parts_.memory.is_host() && TrimPinnedCache());
  return must_flush_ ? Answer::StartOver() : Answer();
}

// The host has no limit of its own but its RAM, so segments that have proved
// too small must go. That stalls the host, so the new one leaves room for sizes
// to rise further.
bool Miss::TrimPinnedCache() {
  const size_t segment = PinnedSegmentFor(request_.fit.bytes).preferred_bytes;
  const size_t reserved = parts_.memory.counters.reserved_bytes.current();
  const Counters& counters = parts_.memory.counters;
  const size_t most = MostPinnedBytes(
      std::max(counters.allocated_bytes.peak(),
               counters.active_bytes.current() + request_.fit.bytes));
  if (reserved + segment <= most) return false;
  const size_t spare = RoundDown(segment / 2, kMiB);
  const size_t excess = reserved + segment + spare - most;
  const size_t released = parts_.pools.ReleaseIdle(excess, nullptr);
  if (released >= excess) request_.spare_bytes = spare;
  return released > 0;
}

// With the option `trim_threshold`, a heap that is near its limit gives back
// what it is not using before it takes more, so that other processes have room.
Miss::Result Miss::TrimToThreshold() {
  const double share = parts_.options.trim_threshold;
  const size_t limit = parts_.memory.budget.limit();
  if (share == 1 || limit == SIZE_MAX || parts_.memory.is_host() ||
      capturing_ || at_threshold_)
    return Answer();
  const size_t excess =
      Excess(parts_.memory.counters.reserved_bytes.current(),
             static_cast<size_t>(share * static_cast<double>(limit)));
  if (excess == 0) return Answer();
  if (!std::exchange(waited_to_trim_, true) &&
      parts_.pools.HasBusyMemoryToRelease(ArenaToKeep())) {
    LookAgain();
    return Answer::Do(std::make_unique<DeviceWait>(
        parts_.horizons, parts_.fences, services_.captures,
        parts_.memory.counters));
  }
  at_threshold_ = true;
  must_flush_ = parts_.pools.ReleaseIdle(excess, ArenaToKeep()) > 0;
  return Answer::StartOver();
}

// Its own idle pages already count towards the request.
const Arena* Miss::ArenaToKeep() const {
  return pool_.backing() == Backing::kPages ? &arena_ : nullptr;
}

// With the option `reuse_pending`, busy blocks are taken before the heap grows.
Miss::Result Miss::ReusePending() {
  if (!parts_.options.reuse_pending || services_.launch_hazard.exists())
    return Answer();
  Result moved = arena_.source->Supply(request_, /*room=*/0, parts_.horizons);
  if (!moved.ok() || !moved->is_nothing()) return moved;
  return Borrow(arena_.source->traits().stitches ? Wanted::kAnything
                                                 : Wanted::kFit);
}

Miss::Result Miss::MoveOrGrow() {
  Result result = arena_.source->Supply(request_, Room(), parts_.horizons);
  if (result.ok() && result->is_nothing() && !std::exchange(short_, true))
    ++parts_.memory.counters.retries;
  return result;
}

// Stalling a stream is better than stalling the host to make room.
Miss::Result Miss::BorrowWholeBlock() {
  if (!arena_.source->traits().release_stalls) return Answer();
  return Borrow(request_.lane.kind() == kLarge ? Wanted::kCloseFit
                                               : Wanted::kFit);
}

// Makes room by giving idle memory back.
Miss::Result Miss::ReleaseIdle() {
  if (released_all_) return Answer();
  // This lets the stream's own blocks in other arenas be found finished.
  Timeline& timeline = *request_.lane.timeline();
  if (timeline.kind == Timeline::Kind::kForeign)
    parts_.fences.FenceNow(timeline);
  const size_t wanted =
      parts_.memory.budget.Overdraft() + Excess(request_.needed_bytes, Room());
  released_all_ =
      parts_.pools.ReleaseIdle(std::max<size_t>(wanted, 1), ArenaToKeep()) == 0;
  must_flush_ = true;
  LookAgain();
  return Answer::StartOver();
}

Miss::Result Miss::BorrowAnything() { return Borrow(Wanted::kAnything); }

Miss::Result Miss::Borrow(Wanted wanted) {
  if (pool_.graphs_may_use()) return Answer();
  return borrower_.Borrow(request_, arena_.lanes, wanted);
}

Miss::Result Miss::WaitForDevices() {
  if (device_waits_ == kMaxDeviceWaits ||
      !std::exchange(last_wait_completed_, false))
    return Answer();
  ++device_waits_;
  // Even with nothing to wait for, work may have ended late in the last round.
  BeginRound();
  if (capturing_ ||
      !(parts_.pending.WaitWouldHelp() || parts_.pools.WaitWouldHelp()))
    return Answer::StartOver();
  return Answer::Do(std::make_unique<DeviceWait>(
      parts_.horizons, parts_.fences, services_.captures,
      parts_.memory.counters, &last_wait_completed_));
}

// Memory that is on its way in or out may yet serve the request.
Miss::Result Miss::WaitForOtherCalls() {
  MemoryContext& memory = parts_.memory;
  const auto now = std::chrono::steady_clock::now();
  if (!patient_until_.has_value()) patient_until_ = now + kPatience;
  const bool patient = now < *patient_until_;

  std::unique_ptr<UnlockedAction> action = memory.notifier.TakeOver(
      /*any_thread=*/memory.notifier.IsStuckFor(kPatience));
  // A disposal ends by itself, though it may first wait for a capture to end.
  const bool is_ending =
      memory.releases.is_disposing() && (patient || !capturing_);
  const bool may_end =
      !memory.notifier.empty() || memory.budget.promised_bytes() > 0;
  if (action == nullptr && (is_ending || (may_end && patient)))
    action = std::make_unique<Nap>();
  if (action == nullptr) return Answer();
  must_flush_ = true;
  BeginRound();
  return Answer::Do(std::move(action));
}

Miss::Result Miss::SpillToHost() {
  if (!may_spill_ || !pool_.may_spill()) return Answer();
  if (!spill_.has_value()) spill_.emplace(parts_, pool_, request_);
  must_flush_ = true;
  Result result = spill_->Next(Room());
  is_spilling_ = result.ok() && !result->is_nothing();
  return result;
}

// Spilling must never fail a request that would have been served without it.
Miss::Result Miss::UseLibraryReserve() {
  const size_t margin = services_.margin_bytes;
  if (!may_spill_ || std::exchange(request_.library_reserve, margin) <= margin)
    return Answer();
  BeginRound();
  return Answer::StartOver();
}

size_t Miss::Room() const {
  return std::min(parts_.memory.budget.Room(), request_.device_room);
}

void Miss::LookAgain() {
  swept_ = false;
  request_.device_room = SIZE_MAX;
  request_.view_refused = false;
}

void Miss::BeginRound() {
  LookAgain();
  released_all_ = false;
}

}  // namespace blockyard::internal
