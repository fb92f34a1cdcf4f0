#ifndef BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_SOURCE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/options.h"
#include "allocator/types.h"
#include "base/range.h"
#include "driver/types.h"

namespace blockyard::internal {

// A request that no free block fits, and what has been learned while trying to
// serve it. It outlives the actions that are planned for it.
struct Request {
  // Notes that the driver refused `bytes`, or passes on any other error.
  absl::Status NoteRefusal(absl::Status error, size_t bytes) {
    if (!absl::IsResourceExhausted(error)) return error;
    refusal = std::move(error);
    device_room = bytes - 1;
    just_refused = true;
    return absl::OkStatus();
  }

  Lane& lane;
  StreamRef stream;
  const Options& options;
  Fit fit;
  bool may_move = true;  // Whether its pool lets pages move.
  // What a new segment should have beyond its usual size.
  size_t spare_bytes = 0;
  // What new pages must leave free on the device, for other libraries.
  size_t library_reserve = 0;
  // How much of the device's free blocks it should leave if it spills.
  size_t headroom_bytes = 0;

  // At most this much is to be had from the driver, as far as we have seen.
  size_t device_room = SIZE_MAX;
  absl::Status refusal;  // The driver's latest.
  bool just_refused = false;
  bool view_refused = false;  // The driver had no addresses for a view.
  // The least growth that would have served the request, when last tried.
  size_t needed_bytes = 0;
  // The pages chosen for it, which hold while it grows in several rounds.
  std::optional<PageGrowth> page_growth;
  bool grew_for_view = false;  // It has added the pages that a view lacked.
};

class PagedMemory;

// The memory under one arena's blocks. There is a subclass for each backing.
// None of its methods waits for the driver: slow work is returned as an
// UnlockedAction, or queued as Scrap.
class MemorySource {
 public:
  // What the steps of a miss must know about a kind of memory.
  struct Traits {
    // Scattered free blocks can be joined to serve one request.
    bool stitches = false;
    // Giving memory back stalls the host, and would ruin a capture.
    bool release_stalls = false;
  };

  MemorySource(const MemorySource&) = delete;
  MemorySource& operator=(const MemorySource&) = delete;
  virtual ~MemorySource() = default;

  virtual Traits traits() const = 0;
  // Whether it has no memory and no addresses.
  virtual bool empty() const = 0;
  // Itself, unless it holds segments.
  virtual PagedMemory* paged() { return nullptr; }

  // Serves the request by moving idle memory, or by taking at most `room` bytes
  // more. If it cannot, it sets `request.needed_bytes`.
  virtual absl::StatusOr<Answer> Supply(Request& request, size_t room,
                                        Horizon horizon) = 0;

  // Makes scrap of the idle lane's memory until there is `bytes` of it. Returns
  // how much there is.
  virtual size_t ReleaseIdle(size_t bytes) = 0;
  // Makes scrap of the views that no work uses any more.
  virtual void DropUnusedViews(Horizon /*horizon*/) {}
  // Makes scrap of everything, in use or not. For a heap's destructor.
  virtual void ReleaseAll() = 0;

  // The segment or the run of mapped pages around a block.
  virtual Range BaseOf(const Block& block) const = 0;
  // The pages that overlap `range`, which starts in `block` and lies within its
  // base. A segment has none.
  virtual std::vector<MappedPage> PagesUnder(const Block& block,
                                             Range range) const = 0;
  // Every base: each segment, or each run of pages at home or in a view.
  virtual std::vector<Range> Bases() const = 0;
  virtual void ForEachSpan(
      absl::FunctionRef<void(const Span&)> visit) const = 0;
  virtual void ForEachView(
      absl::FunctionRef<void(const View&)> /*visit*/) const {}

 protected:
  MemorySource() = default;
};

// Lists `fresh`, which is new memory, and takes a block for the request if one
// now fits. Posts `draft`, and withholds the rest of `fresh` until observers
// have heard it. Requires four spare records in the BlockStore.
Block* AdmitNewMemory(Block* fresh, const Request& request, Notifier& notifier,
                      Notifier::Draft draft) noexcept;

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_MEMORY_SOURCE_H_
