#ifndef BLOCKYARD_STATS_OUT_OF_MEMORY_H_
#define BLOCKYARD_STATS_OUT_OF_MEMORY_H_

#include <cstddef>
#include <optional>
#include <string>

#include "stats/counters.h"

namespace blockyard::internal {

// How things stood when a request failed.
struct Shortage {
  int device = 0;
  size_t requested_bytes = 0;
  size_t total_bytes = 0;
  std::string cause;  // The driver's own words, if it refused.
  Counters counters;
  std::optional<size_t> limit_bytes;
  std::optional<size_t> device_free_bytes;
  size_t held_bytes = 0;  // Cached, but in graphs' pools or locked ones.
  bool uses_segments = false;
  bool capturing = false;
  size_t spill_limit_bytes = 0;
  bool pool_may_spill = false;
};

// Says what was asked, where the memory is and what to try.
std::string Explain(const Shortage& shortage);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_OUT_OF_MEMORY_H_
