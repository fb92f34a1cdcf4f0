#ifndef BLOCKYARD_ALLOCATOR_MEMORY_UNSPILL_PAGE_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_UNSPILL_PAGE_H_

#include <memory>

#include "allocator/memory/memory_context.h"
#include "allocator/memory/page_set.h"
#include "allocator/memory/unlocked_action.h"
#include "stream/capture_watch.h"

namespace blockyard::internal {

// The action that puts a device page with the same contents in the place of a
// host page. It changes nothing if it fails, unless the driver also fails to
// undo a step. Requires room in the budget, that no work uses the page, and
// that `entry` holds until the action is committed.
std::unique_ptr<UnlockedAction> UnspillPage(MemoryContext& context,
                                            CaptureWatch& captures,
                                            PageSet::Entry& entry);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_UNSPILL_PAGE_H_
