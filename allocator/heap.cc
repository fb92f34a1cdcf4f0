// The life of a block, beyond the hit path in heap.h.

#include "allocator/heap.h"

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/lane.h"
#include "allocator/miss.h"
#include "allocator/options.h"
#include "allocator/types.h"
#include "allocator/view.h"
#include "allocator/view_cache.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stream/known_streams.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

bool IsAnonymous(const Timeline* timeline) {
  return timeline->kind == Timeline::Kind::kAnonymous;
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
    : red_zone_(options.nvtx ? 1 : 0),
      context_(this, driver, device, info, services.addresses),
      fences_(context_.driver),
      services_(services),
      streams_(context_.driver, info, services.known_streams, services.captures,
               fences_),
      pending_(fences_),
      context_device_(std::max(device, 0)) {
  Configure(options);
  const Backing backing = context_.is_host()
                              ? Backing::kSegments
                              : options.backing.value_or(Backing::kPages);
  AddPool(kDefaultPool, Supported(backing), {});

  std::vector<KnownStream> known_streams;
  services.known_streams.ForEach(
      [&](const KnownStream& known) { known_streams.push_back(known); });
  for (const KnownStream& known : known_streams) DeclareStream(known);
}

void Heap::Configure(const Options& options) {
  const std::scoped_lock lock(lock_);
  const auto limit =
      context_.is_host() ? &Options::host_limit : &Options::limit;
  if (options.*limit != options_.*limit) {
    limit_ = (options.*limit).Resolve(context_.info.total_bytes);
  }
  options_ = options;
  if (context_.is_host()) {
    options_.handover = Handover::kRecordedStreams;
  } else {
    max_split_size_ = options.max_split_size;
  }
}

void Heap::SetLimit(size_t bytes) {
  const std::scoped_lock lock(lock_);
  limit_ = bytes;
}

absl::StatusOr<BlockInfo> Heap::Allocate(size_t bytes, StreamRef stream,
                                         PoolId pool) {
  const size_t rounded = RoundUp(bytes + red_zone_, kAlignment);
  services_.launch_hazard.NoteThread();
  const std::scoped_lock lock(lock_);
  if (streams_.timelines().size() >= prune_at_) Prune();
  BLOCKYARD_ASSIGN_OR_RETURN(const Target target,
                             FindTarget(stream, pool, KindOf(rounded)));
  const absl::Cleanup flush = [this] { FlushQuietly(); };
  const absl::StatusOr<Block*> block =
      Miss(*this, *target.lane, rounded, stream, target.capturing).Serve();
  if (!block.ok()) return block.status();
  return HandOut(*block, target, bytes);
}

absl::StatusOr<Heap::Target> Heap::FindTarget(StreamRef stream, PoolId id,
                                              SizeKind kind) {
  BLOCKYARD_ASSIGN_OR_RETURN(Pool * pool, FindPool(id));
  StreamTable::Identity identity = {.timeline = &host_timeline_};
  if (!context_.is_host()) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        identity, streams_.Identify(stream, /*device_is_right=*/true));
  }
  Timeline& timeline = *identity.timeline;
  if (identity.graph != nullptr) {
    services_.launch_hazard.NoteCapture();
    if (id <= kLegacyPool) pool = &PoolForGraph(*identity.graph, pool->backing);
    pool->captured = pool->ever_captured = true;
    return Target{&pool->arena(kind).LaneFor(timeline), /*capturing=*/true};
  }
  if (!IsAnonymous(&timeline)) {
    routes_.Set({.stream = stream.handle,
                 .pool = id,
                 .lanes = {&pool->small.LaneFor(timeline),
                           &pool->large.LaneFor(timeline)},
                 .timeline = &timeline,
                 .trusted = streams_.IsTrusted(timeline)});
  }
  return Target{&pool->arena(kind).LaneFor(timeline), /*capturing=*/false};
}

BlockInfo Heap::HandOut(Block* block, const Target& target,
                        size_t requested_bytes) {
  MakeLive(block, *target.lane, requested_bytes);
  // The next stream with this handle may be another, so even the block's own
  // lane must wait for it.
  Timeline* timeline = target.lane->timeline();
  if (IsAnonymous(timeline) && !target.capturing) {
    block->uses.push_back(timeline);
  }
  return InfoOf(*block);
}

BlockInfo Heap::InfoOf(const Block& block) const {
  const Pool& pool = block.lane->arena().pool();
  return {.range = block.range(),
          .requested_bytes = block.requested_bytes,
          .id = block.id,
          .device = context_.device,
          .stream = block.lane->timeline()->stream.handle,
          .pool = pool.id,
          .backing = pool.backing};
}

std::optional<BlockInfo> Heap::Describe(const Block* block, Address address) {
  const std::scoped_lock lock(lock_);
  if (!IsLiveAround(*block, address)) return std::nullopt;
  return InfoOf(*block);
}

absl::StatusOr<Range> Heap::BaseOf(const Block* block, Address address) {
  const std::scoped_lock lock(lock_);
  if (!IsLiveAround(*block, address)) return NotLiveError(address);
  return block->lane->arena().BaseOf(*block);
}

absl::StatusOr<std::vector<MappedPage>> Heap::PagesOf(const Block* block,
                                                      Address address) {
  const std::scoped_lock lock(lock_);
  if (!IsLiveAround(*block, address)) return NotLiveError(address);
  std::vector<MappedPage> pages;
  if (block->view != nullptr) {
    for (const MappedPage& page : block->view->pages) {
      if (page.range.begin < block->end() &&
          block->address < page.range.end()) {
        pages.push_back(page);
      }
    }
    return pages;
  }
  const PageSpace* space = block->lane->arena().pages();
  if (space == nullptr) {
    return absl::InvalidArgumentError(
        "the block is in a segment, not on pages");
  }
  space->AppendPages(*block, block->range(), pages);
  return pages;
}

absl::Status Heap::RecordStream(Block* block, Address address,
                                StreamRef stream) {
  const std::scoped_lock lock(lock_);
  if (!IsLiveAround(*block, address)) return NotLiveError(address);
  return AddUse(*block, stream).status();
}

// Gives the stream's timeline, or null if the stream is capturing.
absl::StatusOr<Timeline*> Heap::AddUse(Block& block, StreamRef stream) {
  if (streams_.timelines().size() >= prune_at_) Prune();
  const bool device_is_right =
      stream.handle == block.lane->timeline()->stream.handle ||
      context_.driver.uncounted().device_count() == 1;
  BLOCKYARD_ASSIGN_OR_RETURN(const StreamTable::Identity identity,
                             streams_.Identify(stream, device_is_right));
  if (identity.timeline != block.lane->timeline())
    block.AddUse(identity.timeline);
  if (identity.graph == nullptr) {
    if (IsAnonymous(identity.timeline)) {
      // Even a block from a capture on this handle: see HandOut.
      block.AddUse(identity.timeline);
    } else {
      routes_.Set({.stream = stream.handle,
                   .pool = RecordKey(stream),
                   .timeline = identity.timeline,
                   .trusted = streams_.IsTrusted(*identity.timeline)});
    }
    return identity.timeline;
  }
  services_.launch_hazard.NoteCapture();
  // Unless its pool outlives the graph anyway, the graph holds the block.
  const Pool& pool = block.lane->arena().pool();
  if (!pool.captured || pool.released ||
      (pool.graph != nullptr && pool.graph != identity.graph)) {
    block.AddUse(identity.graph);
  }
  return nullptr;
}

absl::Status Heap::FreeOnStream(Block* block, Address address,
                                StreamRef stream) {
  const std::scoped_lock lock(lock_);
  if (!IsLiveAt(*block, address)) return NotLiveError(address);
  BLOCKYARD_ASSIGN_OR_RETURN(Timeline * timeline, AddUse(*block, stream));
  // A mark says nothing of the other streams that a handover may wait for.
  if (timeline != nullptr && IsAnonymous(timeline) &&
      options_.handover != Handover::kAllStreams) {
    absl::c_replace(block->uses, timeline, streams_.Mark(timeline->stream));
  }
  FreeUnusual(block);
  if (timeline != nullptr && timeline->kind == Timeline::Kind::kForeign) {
    fences_.Cover(*timeline);
  }
  return absl::OkStatus();
}

void Heap::FreeUnusual(Block* block) {
  block->freed_at = fences_.NextTick();
  if (block->uses.empty()) {
    EndLife(*block);
    PutBack(block, block->freed_at);
    return;
  }
  pending_.Add(block);
  EndLife(*block);
  block->state = Block::State::kPending;
  context_.counters.pending_blocks.Add(block->lane->kind(), 1);
  context_.counters.pending_bytes.Add(block->lane->kind(), block->bytes);
}

void Heap::Settle(Block* block, Lane& lane, Tick freed_at) {
  context_.counters.pending_blocks.Remove(lane.kind(), 1);
  context_.counters.pending_bytes.Remove(lane.kind(), block->bytes);
  block->uses.resize(0);  // Unlike clear, keeps the capacity.
  block->lane = &lane;
  PutBack(block, freed_at);
}

void Heap::PutBack(Block* block, Tick freed_at) {
  context_.counters.active_bytes.Remove(block->lane->kind(), block->bytes);
  if (block->view != nullptr) {
    ViewCache::Dissolve(block, freed_at, context_.blocks);
  } else {
    block->lane->Put(block, freed_at);
  }
}

void Heap::DeclareStream(const KnownStream& known) {
  const std::scoped_lock lock(lock_);
  routes_.Forget(known.stream.handle);
  // Other heaps learn of the stream when they meet it.
  if (known.stream.device == device() || streams_.IsKnown(known.stream)) {
    streams_.Declare(known);
  }
}

void Heap::RetireStream(StreamRef stream) {
  const std::scoped_lock lock(lock_);
  routes_.Forget(stream.handle);
  streams_.Retire(stream);
}

void Heap::DestroyStream(StreamRef stream) {
  const std::scoped_lock lock(lock_);
  routes_.Forget(stream.handle);
  streams_.Destroy(stream);
}

void Heap::CoverStream(StreamRef stream) {
  const std::scoped_lock lock(lock_);
  streams_.CoverIfForeign(stream);
}

void Heap::ReconsiderStreams() {
  const std::scoped_lock lock(lock_);
  routes_.Clear();
}

}  // namespace blockyard::internal
