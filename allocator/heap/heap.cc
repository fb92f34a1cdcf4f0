#include "allocator/heap/heap.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/heap/heap_services.h"
#include "allocator/heap/invariants.h"
#include "allocator/heap/miss.h"
#include "allocator/heap/nap.h"
#include "allocator/heap/repager.h"
#include "allocator/heap/report.h"
#include "allocator/heap/router.h"
#include "allocator/heap/shortage.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view_cache.h"
#include "allocator/options.h"
#include "allocator/pools/claim.h"
#include "allocator/pools/pool.h"
#include "allocator/pools/pool_table.h"
#include "allocator/reuse/capture_joins.h"
#include "allocator/reuse/device_wait.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/out_of_memory.h"
#include "stats/snapshot.h"
#include "stream/counted_driver.h"
#include "stream/known_streams.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

bool IsLiveAround(const Block& block, Address address) {
  return block.is_live() && block.range().Contains(address);
}

const Limit& LimitOf(const Options& options, int device) {
  return device == kHostDevice ? options.host_limit : options.limit;
}

}  // namespace

absl::Status NotLiveError(Address address) {
  return absl::NotFoundError(SafeFormat(
      "%#x is in blockyard's cache but not in a live block: a double free, or "
      "a use after free",
      address));
}

Heap::Heap(Driver& driver, int device, const DeviceInfo& info,
           const Options& options, HeapServices& services)
    : device_(device),
      parts_(this, driver, device, info, options, services),
      pruner_(parts_),
      spill_trimmer_(parts_),
      driver_(driver),
      services_(services) {
  SetLimit(LimitOf(options, device).Resolve(info.total_bytes));
  Configure(options);
  std::vector<KnownStream> known_streams;
  services.known_streams.ForEach(
      [&](const KnownStream& known) { known_streams.push_back(known); });
  for (const KnownStream& known : known_streams) DeclareStream(known);
}

Heap::~Heap() {
  MemoryContext& memory = parts_.memory;
  try {
    if (memory.counters.reserved_bytes.current() > 0 ||
        memory.counters.spilled_bytes.current() > 0) {
      for (const int device : parts_.horizons.DevicesInUse())
        driver_.SynchronizeDevice(device).IgnoreError();
    }
    parts_.pools.ForEachArena([](Pool& pool, Arena& arena) {
      arena.source->ReleaseAll();
      pool.pause_record().backup.Drop();
    });
    memory.releases.DisposeOfAll(memory.driver);
  } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
  }
}

// The loop, and the one place that drops the lock.

absl::StatusOr<BlockInfo> Heap::Allocate(size_t bytes, StreamRef stream,
                                         PoolId pool, bool may_spill,
                                         size_t alignment) {
  assert(bytes - 1 < kMaxRequestBytes);
  services_.launch_hazard.NoteThread();
  const ScopedLock lock(lock_);
  PruneIfDue();
  const Fit fit = Fit::For(parts_.cache.Rounded(bytes), alignment);
  BLOCKYARD_ASSIGN_OR_RETURN(
      Router::Target target,
      parts_.router.FindTarget(stream, pool, KindOf(fit.bytes)));
  if (fit.is_aligned() && target.pool->has_whole_segments()) {
    return absl::InvalidArgumentError(
        SafeFormat("pool %d has `whole_segments`, so it cannot align a block "
                   "to more than %d bytes",
                   pool, kAlignment));
  }
  if (target.graph != nullptr)
    parts_.joins.Collect(*target.graph, *target.lane->timeline(), stream);
  // Observers hear of new memory before they hear of the block in it.
  const absl::Cleanup flush = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    FlushQuietly();
  };
  if (spill_trimmer_.IsDue()) {
    const RelaxedCaptureScope relaxed(driver_);
    spill_trimmer_.Trim(*target.lane->timeline());
  }
  Miss miss(parts_, services_, target, fit, stream, may_spill);
  BLOCKYARD_ASSIGN_OR_RETURN(Block * block, Serve(miss));
  target.lane = &miss.lane();
  if (block->view != nullptr && fit.is_aligned())
    ViewCache::Align(*block, alignment, *target.lane, parts_.memory.blocks);
  if (target.lane->is_spill()) spill_trimmer_.NoteSpill();
  return HandOut(block, target, bytes);
}

bool Heap::CanSpill() {
  const ScopedLock lock(lock_);
  return parts_.memory.spill_budget.limit() > 0;
}

absl::StatusOr<Block*> Heap::Serve(Miss& miss) {
  while (true) {
    BLOCKYARD_ASSIGN_OR_RETURN(Answer answer, miss.Next());
    if (answer.action != nullptr) {
      BLOCKYARD_ASSIGN_OR_RETURN(answer.block, Perform(*answer.action));
    }
    if (answer.block != nullptr) return answer.block;
  }
}

absl::StatusOr<Block*> Heap::Perform(UnlockedAction& action) {
  uint64_t driver_calls = 0;
  absl::Status result;
  std::exception_ptr thrown;
  ++unlocked_calls_;
  lock_.unlock();
  try {
    result = action.Run(CountedDriver(driver_, driver_calls));
  } catch (...) {
    thrown = std::current_exception();
  }
  const uint64_t mapping_nanoseconds = action.MappingNanoseconds();
  lock_.lock();
  --unlocked_calls_;
  parts_.memory.counters.mapping_nanoseconds += mapping_nanoseconds;
  parts_.memory.counters.driver_calls += driver_calls;
  if (thrown != nullptr) std::rethrow_exception(thrown);
  return action.Commit(std::move(result));
}

absl::Status Heap::Flush() {
  while (true) {
    BLOCKYARD_ASSIGN_OR_RETURN(const std::unique_ptr<UnlockedAction> action,
                               parts_.memory.releases.Next());
    if (action == nullptr) return absl::OkStatus();
    BLOCKYARD_RETURN_IF_ERROR(Perform(*action).status());
  }
}

void Heap::FlushQuietly() noexcept {
  if (parts_.memory.notifier.empty() && parts_.memory.releases.empty()) return;
  try {
    const RelaxedCaptureScope relaxed(driver_);
    Flush().IgnoreError();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the scrap is still queued.
  }
}

absl::Status Heap::GiveBack(const Pool* only,
                            absl::FunctionRef<void()> release) {
  // Nothing is unmapped without a device-wide wait, which would ruin a capture.
  BLOCKYARD_ASSIGN_OR_RETURN(const bool capturing,
                             parts_.memory.releases.IsCaptureUnderWay());
  if (capturing) return absl::OkStatus();
  const std::optional<PoolId> id =
      only == nullptr ? std::nullopt : std::optional(only->id());
  parts_.device_fence.Poll();
  parts_.pending.Collect();
  parts_.pools.Sweep(parts_.horizons, only);
  absl::Status status;
  const Tick began = parts_.fences.now();
  bool waited = false;
  if (parts_.pending.WaitWouldHelp(id) || parts_.pools.WaitWouldHelp(only)) {
    DeviceWait wait(parts_.horizons, parts_.fences, services_.captures,
                    parts_.memory.counters, &waited);
    status = Perform(wait).status();
  }
  // Even with no wait, work may have ended since the first look.
  parts_.pending.Collect();
  {
    // Programs get away with an unrecorded use when memory comes from
    // cudaMalloc, as cudaFree waits for the device. Unmapping must do the same.
    const bool is_quiet = waited && parts_.fences.now() == began;
    const absl::Cleanup require_wait = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      if (!is_quiet) parts_.memory.releases.RequireDeviceWait();
    };
    release();
  }
  status.Update(Flush());
  if (unlocked_calls_ > 0) return status;
  // Emptying one pool must not cost a walk over the blocks of all.
  id.has_value() ? parts_.pools.Prune() : pruner_.Prune();
  // A pool that has gone may have left its backup.
  status.Update(Flush());
  return status;
}

absl::Status Heap::EmptyCache(std::optional<PoolId> only) {
  const RelaxedCaptureScope relaxed(driver_);
  const ScopedLock lock(lock_);
  const Pool* pool = nullptr;
  if (only.has_value()) {
    BLOCKYARD_ASSIGN_OR_RETURN(pool, parts_.pools.FindAny(*only));
    if (pool == nullptr || (pool->keeps_memory() && !pool->is_released()))
      return absl::OkStatus();
  }
  return GiveBack(pool, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    parts_.pools.Empty(pool);
    if (pool == nullptr || pool->id() == kDefaultPool)
      parts_.memory.high_water = {};
  });
}

absl::Status Heap::TrimCache(size_t keep_bytes) {
  const RelaxedCaptureScope relaxed(driver_);
  const ScopedLock lock(lock_);
  // Scrap may be left from a call that failed.
  if (UnusedBytes(parts_) + parts_.memory.releases.leaving_bytes() <=
      keep_bytes)
    return absl::OkStatus();
  return GiveBack(nullptr, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    // Some of what a round releases may be host pages, which do not count.
    while (parts_.pools.Trim(Excess(UnusedBytes(parts_), keep_bytes)) > 0) {
    }
  });
}

void Heap::FenceWhileAble(Timeline* stream) noexcept {
  try {
    const RelaxedCaptureScope relaxed(driver_);
    if (stream != nullptr) parts_.horizons.Want(*stream, parts_.fences.now());
    parts_.device_fence.Poll();
    if (const auto action = parts_.device_fence.SetIfDue())
      Perform(*action).IgnoreError();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The fence stays due.
  }
}

void Heap::PruneIfDue() {
  if (unlocked_calls_ > 0 || !pruner_.IsDue()) return;
  const RelaxedCaptureScope relaxed(driver_);
  pruner_.Prune();
}

// Blocks.

BlockInfo Heap::HandOut(Block* block, const Router::Target& target,
                        size_t requested_bytes) {
  parts_.cache.HandOut(block, *target.lane, requested_bytes);
  // The next stream with an anonymous handle may be another one, so even the
  // block's own lane must wait for it.
  Timeline* timeline = target.lane->timeline();
  if (timeline->is_anonymous() && target.graph == nullptr)
    block->AddUse(timeline);
  block->capture = target.graph;
  block->made_in_capture = target.graph != nullptr;
  return ReadBlock(parts_, *block);
}

absl::StatusOr<BlockInfo> Heap::Claim(Range range, StreamRef stream,
                                      PoolId pool) {
  const ScopedLock lock(lock_);
  BLOCKYARD_ASSIGN_OR_RETURN(
      const Router::Target target,
      parts_.router.FindTarget(stream, pool, KindOf(range.bytes)));
  BLOCKYARD_ASSIGN_OR_RETURN(
      Block * block,
      ClaimRange(range.begin, range.bytes, *target.pool, *target.lane,
                 parts_.pending, parts_.memory.blocks));
  return HandOut(block, target, range.bytes);
}

absl::Status Heap::RecordStream(Block* block, Address address,
                                StreamRef stream) {
  const ScopedLock lock(lock_);
  if (!IsLiveAround(*block, address)) return NotLiveError(address);
  PruneIfDue();
  return parts_.router.Record(*block, stream).status();
}

absl::Status Heap::BeginFree(Block* block, Address address,
                             std::optional<StreamRef> stream, BegunFree& free) {
  const ScopedLock lock(lock_);
  if (!MayFree(*block, address)) return NotLiveError(address);
  if (stream.has_value()) free.stream = parts_.cache.TryRecord(*block, *stream);
  if (stream.has_value() && free.stream == nullptr) {
    PruneIfDue();
    BLOCKYARD_ASSIGN_OR_RETURN(free.stream,
                               parts_.router.Record(*block, *stream));
  }
  // After its capture, a block may have been used on an anonymous handle, and
  // without ids the next stream with that handle gets the same lane.
  Timeline* own = block->lane->timeline();
  if (block->made_in_capture && own->is_anonymous() &&
      !parts_.memory.info.has_stream_ids &&
      (block->capture == nullptr ||
       !parts_.streams.IsCapturing(*block->capture))) {
    block->AddUse(own);
  }
  block->state = Block::State::kFreeing;
  free.block = block;
  Describe(*block, free.event);
  return absl::OkStatus();
}

void Heap::EndFree(const BegunFree& free) noexcept {
  const ScopedLock lock(lock_);
  assert(free.block->state == Block::State::kFreeing);
  // The handle of a stream to free on is at hand, so leave an event behind the
  // block's work. A mark says nothing of the other streams that a handover may
  // wait for.
  Timeline* stream = free.stream;
  if (stream != nullptr && stream->is_anonymous() &&
      !parts_.horizons.waits_for_all_streams()) {
    absl::c_replace(free.block->uses, stream, parts_.streams.Mark(*stream));
  }
  if (free.block->made_in_capture) {
    FreeCaptured(free.block);
    return;
  }
  parts_.cache.Free(free.block);
  if (stream != nullptr && stream->kind == Timeline::Kind::kForeign)
    parts_.fences.FenceNow(*stream);
}

// A program may make all its calls in captures, when no stream can be fenced.
// The memory of a dead graph must be found idle even so.
void Heap::FreeCaptured(Block* block) noexcept {
  block->made_in_capture = false;
  Timeline* graph = block->capture;
  Timeline& stream = *block->lane->timeline();
  const bool capturing = graph != nullptr && parts_.streams.IsCapturing(*graph);
  if (!capturing) {
    block->capture = nullptr;
    parts_.cache.Free(block);
    FenceWhileAble(&stream);
    return;
  }
  std::optional<CaptureJoins::Nodes> last_uses;
  if (parts_.options.reuse_in_capture && !block->uses.empty())
    last_uses = parts_.joins.LastUses(*block, *graph);
  if (parts_.pools.Of(*block->lane).is_graphs_own()) {
    // Its recorded streams are all in the capture, so the graph stands for
    // them.
    if (!block->uses.empty()) block->uses.assign(1, graph);
    parts_.cache.Free(block, /*graph_only=*/true);
  } else {
    block->capture = nullptr;
    parts_.cache.Free(block);
    // The next call outside a capture sets this fence.
    stream.wanted = parts_.fences.now();
  }
  if (last_uses.has_value())
    parts_.joins.Add(block, *graph, *std::move(last_uses));
}

std::optional<BlockInfo> Heap::InfoOf(const Block* block, Address address) {
  const ScopedLock lock(lock_);
  if (!IsLiveAround(*block, address)) return std::nullopt;
  return ReadBlock(parts_, *block);
}

absl::StatusOr<Range> Heap::BaseOf(const Block* block, Address address) {
  const ScopedLock lock(lock_);
  if (!IsLiveAround(*block, address)) return NotLiveError(address);
  return parts_.pools.ArenaOf(*block->lane).source->BaseOf(*block);
}

absl::StatusOr<std::vector<MappedPage>> Heap::PagesOf(const Block* block,
                                                      Address address) {
  const ScopedLock lock(lock_);
  if (!IsLiveAround(*block, address)) return NotLiveError(address);
  if (block->lane->backing() != Backing::kPages) {
    return absl::InvalidArgumentError(
        "the block is in a segment, not on pages");
  }
  const Pool& pool = parts_.pools.Of(*block->lane);
  if (pool.is_paused() || pool.is_frozen())
    return PausedError(device_, pool.id());
  std::vector<MappedPage> pages =
      parts_.pools.ArenaOf(*block->lane)
          .source->PagesUnder(*block, block->range());
  if (std::ranges::none_of(pages, &MappedPage::on_host)) return pages;
  return absl::FailedPreconditionError(
      "the block has spilled to host memory, which no other process can open; "
      "bring it back with blockyard_unspill, or blockyard.unspill() in Python");
}

absl::StatusOr<std::vector<Range>> Heap::PartsOf(const Block* block,
                                                 Address address) {
  const ScopedLock lock(lock_);
  if (!IsLiveAround(*block, address)) return NotLiveError(address);
  std::vector<Range> parts;
  if (block->view == nullptr) return parts;
  for (const Block* part = block->next_part; part != nullptr;
       part = part->next_part)
    parts.push_back(part->range());
  return parts;
}

bool Heap::Maps(Range range) {
  const ScopedLock lock(lock_);
  bool found = false;
  parts_.pools.ForEachArena([&](const Pool& /*pool*/, const Arena& arena) {
    for (const Range base : arena.source->Bases())
      found = found || Intersection(base, range).bytes > 0;
  });
  return found;
}

// Settings and pools.

void Heap::Configure(const Options& options) {
  const ScopedLock lock(lock_);
  // A limit from SetLimit holds until the option changes.
  if (LimitOf(options, device_) != LimitOf(parts_.options, device_)) {
    parts_.memory.budget.set_limit(
        LimitOf(options, device_).Resolve(parts_.memory.info.total_bytes));
  }
  parts_.options = options;
  parts_.horizons.set_handover(options.handover);
  if (device_ == kHostDevice) return;
  parts_.cache.set_max_split_size(options.max_split_size);
  parts_.memory.spill_budget.set_limit(options.SpillBytes());
}

void Heap::SetLimit(size_t bytes) {
  const ScopedLock lock(lock_);
  parts_.memory.budget.set_limit(bytes);
}

absl::Status Heap::SetPageAccess(int accessor, bool allowed) {
  const ScopedLock lock(lock_);
  // A pool that is being repaged has taken a copy of the accessors.
  while (parts_.pools.IsAnyFrozen()) {
    Nap nap;
    Perform(nap).IgnoreError();
  }
  MemoryContext& memory = parts_.memory;
  if (memory.access.Allows(accessor) == allowed) return absl::OkStatus();
  std::vector<Range> mapped;
  parts_.pools.ForEachArena([&mapped](const Pool& pool, const Arena& arena) {
    if (pool.backing() != Backing::kPages || pool.is_paused()) return;
    for (const Range base : arena.source->Bases()) mapped.push_back(base);
  });
  return memory.access.Set(memory.driver, accessor, allowed, mapped);
}

absl::StatusOr<PoolId> Heap::CreatePool(const PoolOptions& options) {
  const ScopedLock lock(lock_);
  PruneIfDue();
  return parts_.pools.Create(options);
}

absl::Status Heap::ReleasePool(PoolId id) {
  const ScopedLock lock(lock_);
  parts_.cache.routes().Clear();
  BLOCKYARD_RETURN_IF_ERROR(
      parts_.pools.Release(id, /*may_delete=*/unlocked_calls_ == 0));
  // Without graph lifetimes, only the whole device can vouch for the launches.
  if (!parts_.memory.info.has_graph_lifetimes && parts_.pools.IsAnyDraining())
    parts_.device_fence.Want();
  FenceWhileAble();
  FlushQuietly();
  return absl::OkStatus();
}

// Pausing, and bringing spilled blocks back.

absl::Status Heap::Repage(absl::FunctionRef<absl::Status(Repager&)> change) {
  const RelaxedCaptureScope relaxed(driver_);
  const ScopedLock lock(lock_);
  const auto perform =
      [this](UnlockedAction& action)
          ABSL_NO_THREAD_SAFETY_ANALYSIS { return Perform(action); };
  Repager repager(parts_, services_, perform);
  absl::Status status = change(repager);
  status.Update(Flush());
  return status;
}

absl::Status Heap::PausePool(PoolId id, bool discard) {
  BLOCKYARD_RETURN_IF_ERROR(
      Repage([id](Repager& repager) { return repager.CheckMayPause(id); }));
  BLOCKYARD_RETURN_IF_ERROR(EmptyCache(id));
  return Repage([&](Repager& repager) { return repager.Pause(id, discard); });
}

absl::Status Heap::ResumePool(PoolId id, size_t& needed_bytes) {
  bool is_paused = false;
  BLOCKYARD_RETURN_IF_ERROR(Repage(
      [&](Repager& repager) { return repager.AskIsPaused(id, is_paused); }));
  if (!is_paused) return absl::OkStatus();
  // Blocks that were freed meanwhile need no memory.
  BLOCKYARD_RETURN_IF_ERROR(EmptyCache(id));
  const auto resume = [&](Repager& repager) {
    return repager.Resume(id, needed_bytes);
  };
  absl::Status status = Repage(resume);
  if (!absl::IsResourceExhausted(status)) return status;
  BLOCKYARD_RETURN_IF_ERROR(EmptyCache());
  return Repage(resume);
}

absl::Status Heap::CheckMayPause(PoolId id) {
  BLOCKYARD_RETURN_IF_ERROR(
      Repage([id](Repager& repager) { return repager.CheckMayPause(id); }));
  // As in a pause, idle pages go first, whoever has them open.
  BLOCKYARD_RETURN_IF_ERROR(EmptyCache(id));
  return Repage([id](Repager& repager) { return repager.CheckUnshared(id); });
}

absl::StatusOr<std::optional<bool>> Heap::IsPaused(PoolId id) {
  const ScopedLock lock(lock_);
  BLOCKYARD_ASSIGN_OR_RETURN(const Pool* pool, parts_.pools.FindAny(id));
  if (pool == nullptr || (pool->is_released() && pool->empty()))
    return std::optional<bool>();
  return std::optional(pool->is_paused());
}

absl::Status Heap::SetPausable(PoolId id, bool pausable) {
  const ScopedLock lock(lock_);
  BLOCKYARD_ASSIGN_OR_RETURN(Pool * pool, parts_.pools.Find(id));
  pool->set_pausable(pausable);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Range>> Heap::BackupOf(const Block* block,
                                                  Range range) {
  std::vector<Range> pieces;
  BLOCKYARD_RETURN_IF_ERROR(Repage([&](Repager& repager) {
    repager.WaitForThaw();
    return IsLiveAround(*block, range.begin)
               ? repager.FindBackup(*block, range, pieces)
               : NotLiveError(range.begin);
  }));
  return pieces;
}

absl::Status Heap::Unspill() {
  std::vector<PoolId> pools;
  BLOCKYARD_RETURN_IF_ERROR(
      Repage([&](Repager& repager) { return repager.FindSpilled(pools); }));
  if (pools.empty()) return absl::OkStatus();
  BLOCKYARD_RETURN_IF_ERROR(EmptyCache());
  for (const PoolId id : pools) {
    BLOCKYARD_RETURN_IF_ERROR(
        Repage([id](Repager& repager) { return repager.Unspill(id); }));
  }
  return absl::OkStatus();
}

absl::Status Heap::DropIdleBackups() {
  const RelaxedCaptureScope relaxed(driver_);
  const ScopedLock lock(lock_);
  parts_.pools.ForEach([](Pool& pool) { pool.DropIdleBackup(); });
  return Flush();
}

// Reports.

Counters Heap::Stats() {
  const ScopedLock lock(lock_);
  return ReadCounters(parts_);
}

absl::StatusOr<PoolCounters> Heap::PoolStats(PoolId id, bool count_blocks) {
  const ScopedLock lock(lock_);
  BLOCKYARD_ASSIGN_OR_RETURN(const Pool* pool, parts_.pools.FindAny(id));
  if (pool == nullptr) return PoolCounters();
  PoolCounters counters = count_blocks ? CountBlocks(*pool) : PoolCounters();
  counters.reserved_bytes = parts_.memory.pool_bytes.at(pool->id());
  return counters;
}

void Heap::ResetPeaks() {
  const ScopedLock lock(lock_);
  parts_.memory.counters.ResetPeaks();
  for (auto& [id, bytes] : parts_.memory.pool_bytes) bytes.ResetPeak();
}

void Heap::ResetTotals() {
  const ScopedLock lock(lock_);
  parts_.memory.counters.ResetTotals();
  for (auto& [id, bytes] : parts_.memory.pool_bytes) bytes.ResetTotals();
}

DeviceSnapshot Heap::TakeSnapshot() {
  const ScopedLock lock(lock_);
  return ReadSnapshot(parts_);
}

absl::Status Heap::CheckInvariants() {
  const ScopedLock lock(lock_);
  return AuditHeap(parts_);
}

Shortage Heap::NoteFailure(size_t bytes, size_t alignment,
                           std::optional<PoolId> pool) {
  const RelaxedCaptureScope relaxed(driver_);
  const ScopedLock lock(lock_);
  ++parts_.memory.counters.failures;
  return ReadShortage(parts_, bytes, alignment, pool);
}

// Streams.

void Heap::DeclareStream(const KnownStream& known) {
  const ScopedLock lock(lock_);
  PruneIfDue();
  parts_.cache.routes().Remove(known.stream.handle);
  // The heaps of other devices learn of the stream when they meet it.
  if (known.stream.device == device_ || parts_.streams.IsKnown(known.stream))
    parts_.streams.Declare(known);
}

void Heap::RetireStream(StreamRef stream) {
  const ScopedLock lock(lock_);
  parts_.cache.routes().Remove(stream.handle);
  parts_.streams.Retire(stream);
}

void Heap::DestroyStream(StreamRef stream) {
  const ScopedLock lock(lock_);
  parts_.cache.routes().Remove(stream.handle);
  parts_.streams.Destroy(stream);
}

void Heap::FenceStream(StreamRef stream) {
  const ScopedLock lock(lock_);
  parts_.streams.FenceIfForeign(stream);
}

void Heap::DropRoutes() {
  const ScopedLock lock(lock_);
  parts_.cache.routes().Clear();
}

}  // namespace blockyard::internal
