#ifndef BLOCKYARD_ALLOCATOR_MISS_H_
#define BLOCKYARD_ALLOCATOR_MISS_H_

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/arena.h"
#include "allocator/block.h"
#include "allocator/growth_policy.h"
#include "allocator/heap.h"
#include "allocator/lane.h"
#include "allocator/page_space.h"
#include "allocator/view_cache.h"
#include "driver/types.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// One request that the hit path could not serve. It tries, in order:
//
// 1. blocks that other streams have finished with;
// 2. moving idle pages, then growing;
// 3. at the limit or on a full device, releasing other idle memory;
// 4. blocks still in use by queued work, behind a device-side wait, or with a
//    LaunchHazard after a wait by the host;
// 5. all of these again after a device-wide wait, unless a capture forbids it.
//
// Requires the heap's lock, and drops it at times.
class Miss {
 public:
  Miss(Heap& heap, Lane& lane, size_t bytes, StreamRef stream, bool capturing);

  // A block that is on no list, or ResourceExhausted.
  absl::StatusOr<Block*> Serve();

 private:
  // Each step gives null if it cannot serve the request.
  using Result = absl::StatusOr<Block*>;

  Block* TakeFree();

  bool KeepsWhole(const Block& block) const;
  Block* TakeFinished();
  bool IsSweepWorthwhile() const;
  Result TryWithoutWaiting();

  Result MoveOrGrow(bool may_grow);
  Result PlaceOnPages(bool may_grow);
  PageGrowth ChoosePages() const;
  // Whether to add `growth` bytes rather than map a new view.
  bool MaySkipMove(ViewCache& views, size_t growth);
  bool MakeRoomIn(ViewCache& views);
  // On a full device this succeeds too, and Room is less afterwards.
  absl::Status GrowPages(PageSpace::Site site, PageGrowth growth);
  Result GrowSegments();
  size_t Room() const;
  // Notes that the driver refused `bytes`, or passes on any other error.
  absl::Status NoteRefusal(const absl::Status& error, size_t bytes);

  Result ReleaseAndGrow();

  // With `whole_only`, just a block that can serve the request by itself.
  Result Borrow(bool whole_only, bool may_grow);
  std::vector<Block*> BorrowableBlocks();
  // The streams that must pass the block's free before this one may have it.
  std::vector<Timeline*> StreamsToAwait(const Block& block);
  absl::Status Adopt(Block* block);
  // Adopts a block that needs no wait. Otherwise drops the lock, and waits for
  // one of its streams.
  absl::Status AdoptOrAwaitOnHost(Block* block);

  Heap& heap_;
  Lane& lane_;
  Arena& arena_;
  const size_t bytes_;
  const StreamRef stream_;
  const bool capturing_;

  // At most this much is to be had from the driver, as far as we have seen.
  size_t device_room_ = SIZE_MAX;
  absl::Status refusal_;
  bool retried_ = false;
  // The least growth that would have served the request, when last tried.
  size_t needed_bytes_ = 0;
  // The latest free of each stream that this one has been made to wait for.
  std::unordered_map<const Timeline*, Tick> awaited_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MISS_H_
