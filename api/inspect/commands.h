// What the command line calls. INTERNAL: this header is not installed, and
// anything in it may change with any release.
//
// Each function returns an error code, and gives any result as JSON to free().

#ifndef BLOCKYARD_API_INSPECT_COMMANDS_H_
#define BLOCKYARD_API_INSPECT_COMMANDS_H_

// NOLINTBEGIN(modernize-*,readability-identifier-naming)

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct blockyard_internal_file blockyard_internal_file;
// Gets the share done, from 0 to 1.
typedef void (*blockyard_internal_progress)(double share);

// The file stays open for the rest of the process.
int blockyard_internal_open(blockyard_internal_file** file, const char* path,
                            char** json);

// These work on the file's `index`th device, with an allocator of their own
// that has the process-wide options. If those name no driver and there is no
// GPU, they simulate.
int blockyard_internal_replay(const blockyard_internal_file* file, size_t index,
                              blockyard_internal_progress progress,
                              char** json);
int blockyard_internal_fit(const blockyard_internal_file* file, size_t index,
                           blockyard_internal_progress progress, char** json);
// What PyTorch's two allocators would need.
int blockyard_internal_model(const blockyard_internal_file* file, size_t index,
                             blockyard_internal_progress progress, char** json);
// A replay that also gives a timeline, and the memory at the peak.
int blockyard_internal_survey(const blockyard_internal_file* file, size_t index,
                              blockyard_internal_progress progress,
                              char** json);

// Ends a step in the process's recording, if it has one.
int blockyard_internal_record_step(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}  // extern "C"
#endif

// NOLINTEND(modernize-*,readability-identifier-naming)

#endif  // BLOCKYARD_API_INSPECT_COMMANDS_H_
