#ifndef BLOCKYARD_ALLOCATOR_HEAP_REPAGER_H_
#define BLOCKYARD_ALLOCATOR_HEAP_REPAGER_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/heap/heap_services.h"
#include "allocator/memory/page_set.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/pools/pool.h"
#include "base/ids.h"
#include "base/range.h"

namespace blockyard::internal {

// Changes what backs the addresses of a pool's live blocks: it pauses and
// resumes, and brings spilled blocks back.
//
// Meanwhile the pool is frozen. Its blocks may be freed, but its requests wait
// and none of its memory comes or goes. No hook runs in that time, so nothing
// that waits can be waited for.
//
// Requires the heap's lock, which `perform` drops. The thread must be in
// relaxed capture mode, and must flush the release queue afterwards.
class Repager {
 public:
  using Perform = absl::FunctionRef<absl::StatusOr<Block*>(UnlockedAction&)>;

  Repager(HeapParts& parts, HeapServices& services, Perform perform)
      : parts_(parts), services_(services), perform_(perform) {}

  // Says why the pool could not pause now, as far as that is known beforehand.
  absl::Status CheckMayPause(PoolId id) const;
  // Fails if another process has some of the pool's memory open.
  absl::Status CheckUnshared(PoolId id);
  absl::Status Pause(PoolId id, bool discard);
  // Requires that the release queue has just been flushed. Sets `needed_bytes`.
  absl::Status Resume(PoolId id, size_t& needed_bytes);
  // Moves as many of the pool's spilled blocks to the device as there is room
  // for.
  absl::Status Unspill(PoolId id);

  // These two fail during a capture, if they find something to do.
  absl::Status AskIsPaused(PoolId id, bool& is_paused);
  // The pools that have blocks in use on the host.
  absl::Status FindSpilled(std::vector<PoolId>& pools) const;

  // Returns once no pool is frozen.
  void WaitForThaw();
  // See Allocator::BackupOf. Requires that `block` is live, and not frozen.
  absl::Status FindBackup(const Block& block, Range range,
                          std::vector<Range>& pieces) const;

 private:
  absl::Status CheckNoCapture() const;
  // Runs `change` on the frozen pool, unless the pool has gone.
  absl::Status WhileFrozen(
      PoolId id, absl::FunctionRef<absl::Status(Pool&, PageSet&)> change);
  absl::Status WaitForWork();
  void Rest();

  HeapParts& parts_;
  HeapServices& services_;
  const Perform perform_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_REPAGER_H_
