// What the Python package and the PyTorch shim need for pausing, beyond
// blockyard.h, on the process-wide allocator. Internal: it is not installed,
// and any release may change it. Errors are as in blockyard.h.

#ifndef BLOCKYARD_API_PAUSING_PAUSING_H_
#define BLOCKYARD_API_PAUSING_PAUSING_H_

#include <cstddef>

#include "api/blockyard.h"

#pragma GCC visibility push(default)

extern "C" {

// ---- Pools ----

int blockyard_internal_is_paused(int device, blockyard_pool pool, bool* paused);
// Fails if a pause would be refused now. It takes no host memory.
int blockyard_internal_check_pause(int device, blockyard_pool pool);
// Says whether a locked pool may pause. It may if its lock is there to keep
// addresses, and nothing outside the process has registered its memory.
int blockyard_internal_set_pausable(int device, blockyard_pool pool,
                                    bool pausable);
// Visits the pieces that Allocator::BackupOf gives. They last until the pool's
// next pause, or until its backup goes.
int blockyard_internal_visit_backup(const void* ptr, size_t bytes,
                                    void (*visit)(void* piece, size_t bytes));
// A request fails if its new pages would leave less than this free on a device.
int blockyard_internal_set_margin(size_t bytes);

// ---- Tags ----
//
// A tag is a number from 1 that stands for some pools. 0 is no tag.

// Does not touch the GPU. Several tags may have one name.
int blockyard_internal_create_tag(const char* name, int* tag);
// The name lasts as long as the process.
int blockyard_internal_tag_name(int tag, const char** name);

// Sets this thread's tag, and gives the setting that it had. A negative one,
// with which each thread starts, stands for the default tag.
int blockyard_internal_exchange_tag(int tag);
void blockyard_internal_set_default_tag(int tag);
int blockyard_internal_current_tag();

// The tag's own pool of pages, which is made when first asked for.
int blockyard_internal_tag_pool(int tag, int device, blockyard_pool* pool);
// Makes another pool belong to the tag, for as long as that pool exists.
int blockyard_internal_add_to_tag(int tag, int device, blockyard_pool pool);
int blockyard_internal_visit_tagged(void (*visit)(int tag, int device,
                                                  blockyard_pool pool));

}  // extern "C"

#pragma GCC visibility pop

#endif  // BLOCKYARD_API_PAUSING_PAUSING_H_
