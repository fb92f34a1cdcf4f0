#ifndef BLOCKYARD_ALLOCATOR_MEMORY_NEW_PAGES_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_NEW_PAGES_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/unlocked_action.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// ResourceExhausted if `bytes` more would leave less than `reserve` free.
absl::Status CheckDeviceHasRoom(CountedDriver driver, int device, size_t bytes,
                                size_t reserve);

// The action that creates `bytes` of pages for a request, of the sizes in
// `pages`, and maps them at the start of `gap`. For a request in a spill lane
// they are host pages.
std::unique_ptr<UnlockedAction> MapNewPages(MemoryContext& context,
                                            PageTable& table, Request& request,
                                            Block* gap, size_t bytes,
                                            std::vector<size_t> pages);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_NEW_PAGES_H_
