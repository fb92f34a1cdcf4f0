// The order of a miss, and the steps that need no new memory.

#include "allocator/miss.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/heap.h"
#include "allocator/lane.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/spin_lock.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/counted_driver.h"
#include "stream/fences.h"
#include "stream/timeline.h"

// Returns from the calling step if `step` has failed or found a block.
#define BLOCKYARD_RETURN_IF_SETTLED(step)                     \
  do {                                                        \
    Result result_ = (step);                                  \
    if (!result_.ok() || *result_ != nullptr) return result_; \
  } while (false)

namespace blockyard::internal {
namespace {

// With thousands of streams, ask a few at a time until one has something.
constexpr size_t kLanesPerSweep = 16;
// Less than this is not worth the driver calls that it takes to ask a stream.
constexpr size_t kLeastSweptBytes = 64 * kKiB;
// A block that is kept whole serves only requests this close to its size.
constexpr size_t kMaxUnsplitWaste = 20 * kMiB;

}  // namespace

Miss::Miss(Heap& heap, Lane& lane, size_t bytes, StreamRef stream,
           bool capturing)
    : heap_(heap),
      lane_(lane),
      arena_(lane.arena()),
      bytes_(bytes),
      stream_(stream),
      capturing_(capturing) {}

absl::StatusOr<Block*> Miss::Serve() {
  if (Block* block = TakeFree()) return block;
  if (bytes_ > std::min(heap_.limit_, heap_.context_.info.total_bytes)) {
    return absl::ResourceExhaustedError("");
  }
  const RelaxedCaptureScope relaxed(heap_.context_.driver.uncounted());
  BLOCKYARD_RETURN_IF_SETTLED(TryWithoutWaiting());

  // Even with nothing left to wait for, work may have ended late in that try.
  // Other threads go on freeing during a wait, so do not insist for ever.
  for (int round = 0; round < 3; ++round) {
    bool waited = false;
    if (!capturing_ && heap_.WaitWouldHelp()) {
      BLOCKYARD_ASSIGN_OR_RETURN(waited, heap_.WaitForDevices());
    }
    BLOCKYARD_RETURN_IF_SETTLED(TryWithoutWaiting());
    if (!waited) break;
  }
  while (heap_.disposing_calls_ > 0 && !capturing_) {
    {
      const Unlocked unlocked(heap_.lock_, heap_.unlocked_calls_);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    BLOCKYARD_RETURN_IF_SETTLED(TryWithoutWaiting());
  }
  return refusal_.ok() ? absl::ResourceExhaustedError("") : refusal_;
}

Miss::Result Miss::TryWithoutWaiting() {
  device_room_ = SIZE_MAX;
  if (Block* block = TakeFinished()) return block;
  if (heap_.options_.reuse_pending && !heap_.services_.launch_hazard.exists()) {
    BLOCKYARD_RETURN_IF_SETTLED(MoveOrGrow(/*may_grow=*/false));
    BLOCKYARD_RETURN_IF_SETTLED(
        Borrow(/*whole_only=*/arena_.views() == nullptr, /*may_grow=*/false));
  }
  BLOCKYARD_RETURN_IF_SETTLED(MoveOrGrow(/*may_grow=*/true));

  if (!std::exchange(retried_, true)) ++heap_.context_.counters.retries;
  // Freeing a segment stalls the host, which is worse than stalling a stream.
  if (arena_.segments() != nullptr) {
    BLOCKYARD_RETURN_IF_SETTLED(Borrow(/*whole_only=*/true, /*may_grow=*/true));
  }
  BLOCKYARD_RETURN_IF_SETTLED(ReleaseAndGrow());
  return Borrow(/*whole_only=*/false, /*may_grow=*/true);
}

Block* Miss::TakeFree() {
  Block* block = lane_.Find(bytes_);
  if (block == nullptr || KeepsWhole(*block)) {
    block = nullptr;
    for (const Lane* lane : {&lane_, &arena_.idle()}) {
      block = lane->lists().FindBest(bytes_, SIZE_MAX - 1, SIZE_MAX, block);
    }
  }
  if (block == nullptr) return nullptr;
  if (!KeepsWhole(*block)) return block->lane->Take(block, bytes_);
  return block->bytes - bytes_ < kMaxUnsplitWaste
             ? block->lane->TakeWhole(block)
             : nullptr;
}

bool Miss::KeepsWhole(const Block& block) const {
  return block.bytes >= heap_.max_split_size_ && arena_.segments() != nullptr &&
         !arena_.pool().captured;
}

Block* Miss::TakeFinished() {
  heap_.Collect();
  if (Block* block = TakeFree()) return block;
  // No event says when a graph has finished with a block.
  if (!arena_.pool().captured && IsSweepWorthwhile()) {
    for (size_t left = arena_.stocked().size(); left > kLanesPerSweep;
         left -= kLanesPerSweep) {
      heap_.Sweep(arena_, &lane_, kLanesPerSweep);
      if (Block* block = TakeFree()) return block;
    }
    heap_.Sweep(arena_, &lane_);
  }
  if (arena_.idle().lists().empty()) return nullptr;
  arena_.AbsorbIdleNeighbours(lane_);
  return TakeFree();
}

// Many streams would take the gaps between their small blocks from each other
// at every request. Growing until each has room to spare ends that.
bool Miss::IsSweepWorthwhile() const {
  const size_t lanes = arena_.stocked().size();
  if (retried_ || arena_.kind() == kLarge || lanes <= kLanesPerSweep)
    return true;
  const Counters& counters = heap_.context_.counters;
  const size_t reserved = counters.reserved_bytes.Read(kSmall).current;
  const size_t active = counters.active_bytes.Read(kSmall).current;
  return reserved - active >= (lanes * kLeastSweptBytes) + (active / 2);
}

Miss::Result Miss::ReleaseAndGrow() {
  // Lets this stream's own blocks in other arenas be found finished.
  Timeline& timeline = *lane_.timeline();
  if (timeline.kind == Timeline::Kind::kForeign) heap_.fences_.Cover(timeline);
  // Whole idle pages of this arena have been counted already.
  const Arena* except = arena_.pages() != nullptr ? &arena_ : nullptr;
  while (true) {
    const size_t reserved = heap_.context_.counters.reserved_bytes.current();
    const size_t excess = reserved - std::min(reserved, heap_.limit_);
    const size_t shortfall = needed_bytes_ - std::min(needed_bytes_, Room());
    const size_t released =
        heap_.ReleaseIdle(std::max<size_t>(excess + shortfall, 1), except);
    BLOCKYARD_RETURN_IF_ERROR(heap_.Flush());
    device_room_ = SIZE_MAX;
    // Other threads may have freed blocks meanwhile.
    if (Block* block = TakeFinished()) return block;
    BLOCKYARD_RETURN_IF_SETTLED(MoveOrGrow(/*may_grow=*/true));
    if (released == 0) return nullptr;
  }
}

Miss::Result Miss::Borrow(bool whole_only, bool may_grow) {
  // The CPU cannot wait on the device, and a graph cannot wait for other work.
  // Nor would an anonymous stream's wait hold for the next with its handle.
  if (heap_.context_.is_host() || arena_.pool().captured ||
      lane_.timeline()->kind == Timeline::Kind::kAnonymous) {
    return nullptr;
  }
  // A wait on the legacy stream would ruin the capture of a blocking stream.
  if (!IsOutsideCapture(heap_.context_.driver, lane_.timeline()->stream)) {
    return nullptr;
  }
  // Each round starts afresh, as adopting merges blocks and growing may drop
  // the lock. Taking several at a time keeps the rounds few.
  for (size_t batch = 1;;) {
    std::vector<Block*> blocks = BorrowableBlocks();
    if (blocks.empty()) return nullptr;
    const bool fits = blocks.front()->bytes >= bytes_;
    if (!fits && whole_only) return nullptr;
    if (heap_.services_.launch_hazard.exists()) {
      BLOCKYARD_RETURN_IF_ERROR(AdoptOrAwaitOnHost(blocks.front()));
      if (Block* found = TakeFree()) return found;
    } else {
      blocks.resize(fits ? 1 : std::min(batch, blocks.size()));
      batch = 2 * blocks.size();
      for (Block* block : blocks) {
        BLOCKYARD_RETURN_IF_ERROR(Adopt(block));
        if (Block* found = TakeFree()) return found;
      }
    }
    arena_.AbsorbIdleNeighbours(lane_);
    if (Block* found = TakeFree()) return found;
    BLOCKYARD_RETURN_IF_SETTLED(MoveOrGrow(may_grow));
  }
}

// The oldest that fits comes first, as its wait is likely the shortest. Then
// the largest, so that few streams are waited for.
std::vector<Block*> Miss::BorrowableBlocks() {
  std::vector<Block*> blocks;
  const auto consider = [&](Block* block) {
    if (&block->lane->arena() != &arena_) return;
    if (KeepsWhole(*block) &&
        (block->bytes < bytes_ || block->bytes - bytes_ >= kMaxUnsplitWaste)) {
      return;
    }
    for (Timeline* timeline : StreamsToAwait(*block)) {
      heap_.fences_.Want(*timeline, block->freed_at);
      if (timeline->fenced() < block->freed_at) return;
    }
    blocks.push_back(block);
  };
  heap_.pending_.ForEach(consider);
  for (const Lane* lane : arena_.stocked()) {
    if (lane != &lane_) lane->lists().ForEach(0, consider);
  }
  std::ranges::sort(blocks, {}, [this](const Block* block) {
    const bool fits = block->bytes >= bytes_;
    return std::tuple(!fits, fits ? block->freed_at : ~block->bytes,
                      block->address);
  });
  const auto repeats = std::ranges::unique(blocks);
  blocks.erase(repeats.begin(), repeats.end());
  return blocks;
}

std::vector<Timeline*> Miss::StreamsToAwait(const Block& block) {
  std::vector<Timeline*> streams;
  if (block.lane != &lane_ &&
      heap_.options_.handover == Handover::kAllStreams) {
    streams = heap_.AllStreams();
  }
  streams.push_back(block.lane->timeline());
  streams.insert(streams.end(), block.uses.begin(), block.uses.end());
  std::erase_if(streams, [&](const Timeline* timeline) {
    return timeline == lane_.timeline() ||
           timeline->completed >= block.freed_at;
  });
  return streams;
}

absl::Status Miss::Adopt(Block* block) {
  for (const Timeline* timeline : StreamsToAwait(*block)) {
    Tick& awaited = awaited_[timeline];
    if (awaited >= block->freed_at) continue;
    BLOCKYARD_RETURN_IF_ERROR(heap_.context_.driver->WaitForEvent(
        lane_.timeline()->stream,
        Fences::EventAfter(*timeline, block->freed_at)));
    awaited = block->freed_at;
    ++heap_.context_.counters.stream_waits;
  }
  // A new tick, so that only a fence behind those waits can cover the block.
  const Tick now = heap_.fences_.NextTick();
  if (block->state == Block::State::kPending) {
    heap_.pending_.Remove(block);
    heap_.Settle(block, lane_, now);
  } else {
    lane_.Put(block->lane->TakeWhole(block), now);
  }
  return absl::OkStatus();
}

absl::Status Miss::AdoptOrAwaitOnHost(Block* block) {
  const std::vector<Timeline*> streams = StreamsToAwait(*block);
  if (streams.empty()) return Adopt(block);

  Timeline& timeline = *streams.front();
  const Tick tick = block->freed_at;
  const int device = timeline.stream.device;
  const EventHandle event = Fences::EventAfter(timeline, tick);
  ++heap_.context_.counters.driver_calls;
  {
    const Unlocked unlocked(heap_.lock_, heap_.unlocked_calls_);
    BLOCKYARD_RETURN_IF_ERROR(
        heap_.context_.driver.uncounted().SynchronizeEvent(device, event));
  }
  // The event may have been reused meanwhile, so the wait itself proves
  // nothing.
  return heap_.fences_.Poll(timeline);
}

}  // namespace blockyard::internal

#undef BLOCKYARD_RETURN_IF_SETTLED
