#ifndef BLOCKYARD_TRACE_SUMMARY_TEXT_H_
#define BLOCKYARD_TRACE_SUMMARY_TEXT_H_

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "stats/counters.h"

namespace blockyard::internal {

// How one of PyTorch's allocators would have done.
struct Estimate {
  uint64_t peak_reserved_bytes = 0;
  std::optional<size_t> ran_out_under;  // A limit.
};

struct DeviceSummary {
  int device = 0;
  Counters::Peaks peaks;
  uint64_t failures = 0;
  std::chrono::duration<double> mapping_time = {};
  std::chrono::duration<double> whole_time = {};
  // The default, and then expandable segments.
  std::optional<std::array<Estimate, 2>> pytorch;
};

// The lines that docs/inspecting.md shows.
std::string SummaryText(const DeviceSummary& summary);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_SUMMARY_TEXT_H_
