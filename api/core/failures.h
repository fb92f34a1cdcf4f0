// What the plug-ins tell the process-wide allocator, so that a failed request
// is counted once and explained in their users' terms. Internal: any release
// may change it.

#ifndef BLOCKYARD_API_CORE_FAILURES_H_
#define BLOCKYARD_API_CORE_FAILURES_H_

#include <cstddef>

#pragma GCC visibility push(default)

extern "C" {

// While this is set, the thread's requests are trials, which it will make again
// if they fail. Their failures are not counted, told to observers or explained.
// Gives the earlier setting.
bool blockyard_internal_set_trial(bool is_trial);

// Says that a limit of `bytes` comes from the user's setting `name`.
int blockyard_internal_name_limit(int device, size_t bytes, const char* name);

}  // extern "C"

#pragma GCC visibility pop

#endif  // BLOCKYARD_API_CORE_FAILURES_H_
