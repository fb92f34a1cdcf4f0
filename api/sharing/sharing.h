// Shares blocks made of pages between processes of one user, for the
// process-wide allocator. Internal: it is not installed, and any release may
// change it. Errors are as in blockyard.h.

#ifndef BLOCKYARD_API_SHARING_SHARING_H_
#define BLOCKYARD_API_SHARING_SHARING_H_

#include <cstddef>

#include "api/blockyard.h"

#pragma GCC visibility push(default)

extern "C" {

// Gives a ticket: plain bytes, valid until this thread's next call, that differ
// from any other block's. Keep the block around `ptr` live while another
// process has it open, or will open it.
int blockyard_internal_share(const void* ptr, const char** ticket,
                             size_t* ticket_bytes);
// Gives the start of the block. The process that shared it must be running.
int blockyard_internal_open_shared(void** ptr, const char* ticket,
                                   size_t ticket_bytes, int device);
// Waits for the device.
int blockyard_internal_close_shared(void* ptr);
// Lets `device` reach the present and future blocks opened on `peer`.
int blockyard_internal_enable_shared_peer_access(int device, int peer);

// Allocates only if the request is a hit, and otherwise gives null. A sender
// can then free what its receivers have dropped before the cache grows.
void* blockyard_internal_malloc_cached(size_t bytes, int device, void* stream,
                                       blockyard_pool pool);

}  // extern "C"

#pragma GCC visibility pop

#endif  // BLOCKYARD_API_SHARING_SHARING_H_
