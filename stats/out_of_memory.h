#ifndef BLOCKYARD_STATS_OUT_OF_MEMORY_H_
#define BLOCKYARD_STATS_OUT_OF_MEMORY_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "driver/types.h"
#include "stats/counters.h"
#include "stats/snapshot.h"

namespace blockyard::internal {

// How things stood when a request failed.
struct Shortage {
  struct EqualBlocks {
    size_t total_bytes() const { return bytes * count; }

    size_t bytes = 0;
    size_t count = 0;
  };

  // How much more memory the limit would have to allow, or the device to have
  // free, for the request to be served. Each may be a few pages too much.
  size_t MissingUnderLimit() const;
  size_t MissingOnDevice() const;

  int device = 0;
  size_t requested_bytes = 0;
  size_t needed_bytes = 0;  // The new memory that would serve it alone.
  size_t total_bytes = 0;
  std::string cause;  // The driver's own words, if it refused.
  Counters counters;
  bool capturing = false;

  std::optional<size_t> limit_bytes;
  std::string limit_name;  // The setting that made it, in the user's terms.
  size_t spill_limit_bytes = 0;
  bool pool_may_spill = false;

  // The reserved bytes that are in no live block.
  size_t usable_bytes = 0;        // Whole pages and segments that could serve.
  size_t in_shared_pages = 0;     // Beside live blocks.
  size_t in_shared_segments = 0;  // Likewise.
  size_t kept_bytes = 0;          // For graphs, or in locked pools.
  size_t busy_bytes = 0;          // Out of reach until a capture ends.

  std::vector<EqualBlocks> live_blocks;
  std::vector<ScopeSnapshot> scopes;

  std::optional<size_t> device_free_bytes;
  size_t margin_bytes = 0;  // Of those, what must stay free.
  std::vector<ProcessMemory> processes;
};

// Says in a few lines what was asked, how much is missing, where the memory is
// and what to try. docs/troubleshooting.md explains each line.
std::string Explain(const Shortage& shortage);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_OUT_OF_MEMORY_H_
