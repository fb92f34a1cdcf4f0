#ifndef BLOCKYARD_ALLOCATOR_MEMORY_PAUSE_PAGES_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_PAUSE_PAGES_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "allocator/memory/backup.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/page_set.h"
#include "allocator/memory/unlocked_action.h"
#include "stream/capture_watch.h"

namespace blockyard::internal {

// The actions that take all pages from under a pool's addresses, and put new
// ones there. Each changes nothing if it fails. They require that no work uses
// the pages, and that `pages` holds until they are committed.

// What is left of a pause until the pool resumes.
struct PauseRecord {
  explicit PauseRecord(MemoryContext& context) : backup(context) {}

  Backup backup;
  uint64_t last_block_id = 0;  // No later block is in the backup.
  // Expires once the driver has unmapped every old page.
  std::weak_ptr<void> leaving;
};

// Changes nothing, and fails if another process has one of the pages open.
std::unique_ptr<UnlockedAction> CheckPagesUnshared(MemoryContext& context,
                                                   PageSet& pages);
// With `discard`, it keeps no contents. The pages become scrap.
std::unique_ptr<UnlockedAction> PausePages(MemoryContext& context,
                                           CaptureWatch& captures,
                                           PageSet& pages, PauseRecord& record,
                                           bool discard);
// Requires that `record.leaving` has expired.
absl::StatusOr<std::unique_ptr<UnlockedAction>> ResumePages(
    MemoryContext& context, CaptureWatch& captures, PageSet& pages,
    PauseRecord& record);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_PAUSE_PAGES_H_
