#ifndef BLOCKYARD_BASE_HOST_MEMORY_H_
#define BLOCKYARD_BASE_HOST_MEMORY_H_

#include <cstddef>
#include <string>

#include "absl/status/status.h"

namespace blockyard::internal {

// All of the host's RAM.
size_t HostMemoryBytes();

// How much more this process can pin and leave the host, and every control
// group that it is in, enough to live on. Pinned memory cannot be swapped out,
// so to take more could have the kernel kill a process. `root` is for tests.
size_t HostBytesToSpare(const std::string& root = "");
// ResourceExhausted unless that is at least `bytes`.
absl::Status CheckHostCanSpare(size_t bytes);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_HOST_MEMORY_H_
