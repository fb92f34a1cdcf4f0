#ifndef BLOCKYARD_ALLOCATOR_HEAP_MISS_H_
#define BLOCKYARD_ALLOCATOR_HEAP_MISS_H_

#include <chrono>
#include <cstddef>
#include <optional>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/heap/heap_services.h"
#include "allocator/heap/router.h"
#include "allocator/heap/spill.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/pools/pool.h"
#include "allocator/reuse/borrower.h"
#include "driver/driver.h"
#include "driver/types.h"

namespace blockyard::internal {

// One request that the hit path could not serve. It is a list of steps, from
// the cheapest to the last resort. The heap asks for the first step that can do
// something, runs any action that comes of it, and asks again.
//
// Requires the heap's lock, and never drops it.
class Miss {
 public:
  Miss(HeapParts& parts, HeapServices& services, const Router::Target& target,
       Fit fit, StreamRef stream, bool may_spill = false);

  // Never answers with nothing: a request that no step can serve fails with
  // ResourceExhausted.
  absl::StatusOr<Answer> Next();
  // The lane of a block that the last answer has led to.
  Lane& lane() const { return is_spilling_ ? spill_->lane() : request_.lane; }

 private:
  using Wanted = Borrower::Wanted;
  using Result = absl::StatusOr<Answer>;

  // The steps, in order.
  Result WaitForPool();
  Result TakeFree();
  Result FinishEarlierStep();
  Result FenceSilentStreams();
  Result TakeFinished();
  Result ReleaseUnwanted();
  Result TrimToThreshold();
  Result ReusePending();
  Result MoveOrGrow();
  Result BorrowWholeBlock();
  Result ReleaseIdle();
  Result BorrowAnything();
  Result WaitForDevices();
  Result WaitForOtherCalls();
  Result SpillToHost();
  Result UseLibraryReserve();

  Block* TakeFit() const {
    return LaneSet::TakeFit(request_.lane, request_.fit);
  }
  bool IsHopeless() const;
  size_t WholeFrom() const;
  // The arena whose idle memory is better moved than released; or null.
  const Arena* ArenaToKeep() const;
  bool TrimPinnedCache();
  bool IsSweepWorthwhile() const;
  Result Borrow(Wanted wanted);
  size_t Room() const;
  // Forgets what the driver and the streams have said, since time has passed.
  void LookAgain();
  // Also lets the steps that have given up try again.
  void BeginRound();

  HeapParts& parts_;
  HeapServices& services_;
  Pool& pool_;
  Arena& arena_;
  const bool capturing_;
  const bool may_spill_;
  Request request_;
  Borrower borrower_;
  std::optional<Spill> spill_;
  bool is_spilling_ = false;  // The last answer came from `spill_`.
  // Set from the second step on, as a first-step hit needs no driver call.
  std::optional<RelaxedCaptureScope> relaxed_;

  bool fenced_ = false;        // Silent streams have been dealt with.
  bool trimmed_ = false;       // Memory that nobody wants has been released.
  bool swept_ = false;         // The streams have been asked what has finished.
  bool short_ = false;         // There has been no room to grow.
  bool must_flush_ = false;    // A step has made scrap, and needs the room.
  bool released_all_ = false;  // No idle memory was left to release.
  bool waited_to_trim_ = false;
  bool at_threshold_ = false;  // It has trimmed as far as it can.
  int device_waits_ = 0;
  bool last_wait_completed_ = true;
  std::optional<std::chrono::steady_clock::time_point> patient_until_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_MISS_H_
