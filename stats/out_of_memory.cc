#include "stats/out_of_memory.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/format.h"
#include "base/format_bytes.h"
#include "base/ids.h"
#include "stats/counters.h"

namespace blockyard::internal {
namespace {

size_t Less(size_t minuend, size_t subtrahend) {
  return minuend - std::min(minuend, subtrahend);
}

size_t CachedBytes(const Counters& counters) {
  return Less(counters.reserved_bytes.current() + counters.spilled_live_bytes +
                  counters.paused_bytes.current(),
              counters.active_bytes.current());
}

size_t OutsideBytes(const Shortage& shortage) {
  return Less(shortage.total_bytes,
              shortage.device_free_bytes.value_or(shortage.total_bytes) +
                  shortage.counters.reserved_bytes.current());
}

std::vector<std::string> Remedies(const Shortage& shortage) {
  const Counters& counters = shortage.counters;
  const size_t asked = shortage.requested_bytes;
  if (asked > shortage.total_bytes + shortage.spill_limit_bytes) {
    return {"check the size, which is more than all the memory there is"};
  }
  const bool host = shortage.device == kHostDevice;
  std::vector<std::string> remedies;
  if (asked > Less(shortage.limit_bytes.value_or(SIZE_MAX),
                   counters.reserved_bytes.current())) {
    remedies.push_back(
        absl::StrCat("raise the `", host ? "host_limit" : "limit", "` option"));
  } else if (OutsideBytes(shortage) >=
             Less(asked, shortage.device_free_bytes.value_or(0))) {
    remedies.emplace_back("free memory that other libraries or processes hold");
  }
  if (shortage.held_bytes > 0) {
    remedies.emplace_back(
        "destroy graphs and release pools that are done with");
  }
  if (shortage.capturing) {
    remedies.emplace_back(
        "empty the cache before the graph capture, which rules out waiting");
  }
  if (!host && shortage.uses_segments &&
      Less(CachedBytes(counters), shortage.held_bytes) >= asked) {
    remedies.emplace_back(
        "set backing:pages or max_split_size, as the cache is fragmented");
  }
  if (shortage.pool_may_spill) {
    remedies.push_back(
        absl::StrCat(shortage.spill_limit_bytes == 0 ? "set" : "raise",
                     " the `spill` option, which lets host memory stand in"));
  }
  remedies.emplace_back("free live blocks or ask for less");
  return remedies;
}

}  // namespace

std::string Explain(const Shortage& shortage) {
  const Counters& counters = shortage.counters;
  std::string text = SafeFormat(
      "out of memory: asked for %s (%d bytes) %s. blockyard holds %s: %s live, "
      "%s pending and %s cached",
      FormatBytes(shortage.requested_bytes), shortage.requested_bytes,
      shortage.device == kHostDevice
          ? "of pinned host memory"
          : absl::StrCat("on device ", shortage.device),
      FormatBytes(counters.reserved_bytes.current()),
      FormatBytes(counters.allocated_bytes.current()),
      FormatBytes(counters.pending_bytes.current()),
      FormatBytes(CachedBytes(counters)));
  if (shortage.held_bytes > 0) {
    absl::StrAppend(&text, " (", FormatBytes(shortage.held_bytes),
                    " of that kept for graphs and locked pools)");
  }
  absl::StrAppend(&text, ".");
  if (shortage.limit_bytes.has_value()) {
    absl::StrAppend(&text, " Its limit is ", FormatBytes(*shortage.limit_bytes),
                    ".");
  }
  if (shortage.spill_limit_bytes > 0) {
    text += shortage.pool_may_spill
                ? SafeFormat(" It has spilled %s of the %s that it may.",
                             FormatBytes(counters.spilled_bytes.current()),
                             FormatBytes(shortage.spill_limit_bytes))
                : " The `spill` option does not serve graph captures, locked "
                  "pools, segments or a resume.";
  }
  if (shortage.device_free_bytes.has_value()) {
    text += SafeFormat(
        " Of the device's %s, %s is free and %s is outside blockyard.",
        FormatBytes(shortage.total_bytes),
        FormatBytes(*shortage.device_free_bytes),
        FormatBytes(OutsideBytes(shortage)));
  }
  if (!shortage.cause.empty()) {
    absl::StrAppend(&text, " The last refusal was: ", shortage.cause, ".");
  }
  return absl::StrCat(
      text, " Try this: ", absl::StrJoin(Remedies(shortage), "; or "), ".");
}

}  // namespace blockyard::internal
