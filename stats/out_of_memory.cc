#include "stats/out_of_memory.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/format_bytes.h"
#include "base/ids.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/escape.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

// These keep the message short, whatever the program has.
constexpr size_t kMostListed = 3;
constexpr size_t kMostNameBytes = 48;

bool IsHost(const Shortage& shortage) { return shortage.device == kHostDevice; }

bool IsImpossible(const Shortage& shortage) {
  return Excess(shortage.requested_bytes, shortage.spill_limit_bytes) >
         shortage.total_bytes;
}

// What the host could still take of the request.
size_t SpillRoom(const Shortage& shortage) {
  if (!shortage.pool_may_spill) return 0;
  return RoundDown(Excess(shortage.spill_limit_bytes,
                          shortage.counters.spilled_bytes.current()),
                   2 * kMiB);
}

size_t Growth(const Shortage& shortage) {
  return Excess(shortage.needed_bytes, SpillRoom(shortage));
}

size_t Missing(const Shortage& shortage) {
  return std::max(shortage.MissingUnderLimit(), shortage.MissingOnDevice());
}

size_t OutsideBytes(const Shortage& shortage) {
  return Excess(shortage.total_bytes,
                shortage.device_free_bytes.value_or(shortage.total_bytes) +
                    shortage.counters.reserved_bytes.current());
}

// Describes the few largest of `items`.
template <typename Item, typename Size, typename Describe>
std::string ListLargest(std::vector<Item> items, Size size, Describe describe) {
  std::erase_if(items,
                [&](const Item& item) { return std::invoke(size, item) == 0; });
  std::ranges::sort(items, std::greater(), size);
  std::vector<std::string> listed;
  for (size_t i = 0; i < std::min(items.size(), kMostListed); ++i)
    listed.push_back(describe(items[i]));
  return absl::StrJoin(listed, "; ");
}

// Each of these gives one line of the message, or nothing if it does not apply.

std::string Headline(const Shortage& shortage) {
  std::string text = SafeFormat(
      "out of memory: asked for %s (%d bytes) %s",
      FormatBytes(shortage.requested_bytes), shortage.requested_bytes,
      IsHost(shortage) ? "of pinned host memory"
                       : absl::StrCat("on device ", shortage.device));
  if (!IsImpossible(shortage) && Missing(shortage) > 0)
    absl::StrAppend(&text, ", and ", FormatBytes(Missing(shortage)),
                    " is missing");
  return text + ".";
}

std::string LimitLine(const Shortage& shortage) {
  if (!shortage.limit_bytes.has_value()) return "";
  return absl::StrCat(FormatBytes(*shortage.limit_bytes), ", set by ",
                      shortage.limit_name);
}

std::string HeldLine(const Shortage& shortage) {
  const Counters& counters = shortage.counters;
  const size_t reserved = counters.reserved_bytes.current();
  const size_t paused = counters.paused_bytes.current();
  std::string text = SafeFormat(
      "blockyard holds %s, with %s live, %s pending and %s cached",
      FormatBytes(reserved), FormatBytes(counters.allocated_bytes.current()),
      FormatBytes(counters.pending_bytes.current()),
      FormatBytes(counters.free_bytes));
  if (paused > 0)
    absl::StrAppend(&text, ", counting ", FormatBytes(paused),
                    " that is paused");
  return text;
}

std::string UnusedLine(const Shortage& shortage) {
  std::vector<std::string> parts;
  for (const auto& [bytes, words] :
       {std::pair(shortage.usable_bytes, " can serve, and is counted already"),
        {shortage.in_shared_pages, " lies in pages that live blocks also use"},
        {shortage.in_shared_segments,
         " lies between live blocks in segments, which cannot move"},
        {shortage.kept_bytes, " is kept for graphs and locked pools"},
        {shortage.busy_bytes,
         " is out of reach until the graph capture ends"}}) {
    if (bytes > 0) parts.push_back(FormatBytes(bytes) + words);
  }
  return absl::StrJoin(parts, ";\n             ");
}

std::string ScopesLine(const Shortage& shortage) {
  return ListLargest(shortage.scopes, &ScopeSnapshot::current_bytes,
                     [](const ScopeSnapshot& scope) {
                       return absl::StrCat(
                           FormatBytes(scope.current_bytes), " in \"",
                           Printable(scope.name.substr(0, kMostNameBytes)),
                           scope.name.size() > kMostNameBytes ? "...\"" : "\"");
                     });
}

std::string BlocksLine(const Shortage& shortage) {
  return ListLargest(shortage.live_blocks, &Shortage::EqualBlocks::total_bytes,
                     [](const Shortage::EqualBlocks& blocks) {
                       return absl::StrCat(
                           FormatBytes(blocks.total_bytes()), " in ",
                           blocks.count == 1
                               ? "one block"
                               : absl::StrCat(blocks.count, " blocks of ",
                                              FormatBytes(blocks.bytes)));
                     });
}

std::string SpillLine(const Shortage& shortage) {
  if (shortage.spill_limit_bytes == 0) return "";
  if (!shortage.pool_may_spill) {
    return "the `spill` option does not serve graph captures, locked pools, "
           "segments or a resume";
  }
  return SafeFormat(
      "%s is in host memory, of the %s that the `spill` option allows",
      FormatBytes(shortage.counters.spilled_bytes.current()),
      FormatBytes(shortage.spill_limit_bytes));
}

std::string DeviceLine(const Shortage& shortage) {
  if (!shortage.device_free_bytes.has_value()) return "";
  std::string text =
      SafeFormat("of its %s, %s is free and %s is outside blockyard",
                 FormatBytes(shortage.total_bytes),
                 FormatBytes(*shortage.device_free_bytes),
                 FormatBytes(OutsideBytes(shortage)));
  if (shortage.margin_bytes > 0)
    absl::StrAppend(&text, "; the program keeps a margin of ",
                    FormatBytes(shortage.margin_bytes), " free");
  return text;
}

std::string ProcessesLine(const Shortage& shortage) {
  return ListLargest(shortage.processes, &ProcessMemory::bytes,
                     [](const ProcessMemory& process) {
                       return absl::StrCat(
                           FormatBytes(process.bytes), " in process ",
                           process.id,
                           process.id == getpid() ? " (this one)" : "");
                     });
}

std::string RaiseLimit(const Shortage& shortage) {
  const size_t enough = RoundUp(
      shortage.limit_bytes.value_or(0) + shortage.MissingUnderLimit(), kMiB);
  const double share = std::ceil(1000 * static_cast<double>(enough) /
                                 static_cast<double>(shortage.total_bytes)) /
                       1000;
  return SafeFormat(
      "raise %s to allow at least %d MiB, which is %.3f of the %s",
      shortage.limit_name, enough / kMiB, share,
      IsHost(shortage) ? "host's memory" : "device");
}

std::vector<std::string> Remedies(const Shortage& shortage) {
  if (IsImpossible(shortage))
    return {"check the size, which is more than all the memory there is"};
  std::vector<std::string> remedies;
  const size_t missing_on_device = shortage.MissingOnDevice();
  const bool others_have_it = missing_on_device <= OutsideBytes(shortage);
  std::vector<std::string> steps;  // Neither helps without the other.
  if (shortage.MissingUnderLimit() > 0) steps.push_back(RaiseLimit(shortage));
  if (missing_on_device > 0) {
    steps.push_back(absl::StrCat("free ", FormatBytes(missing_on_device),
                                 " that other libraries or processes hold"));
  }
  if (!steps.empty() && others_have_it)
    remedies.push_back(absl::StrJoin(steps, ", and "));
  if (shortage.kept_bytes > 0)
    remedies.emplace_back(
        "destroy graphs and release pools that are done with");
  if (shortage.busy_bytes > 0)
    remedies.emplace_back(
        "empty the cache before the graph capture, which rules out waiting");
  if (!IsHost(shortage) &&
      shortage.in_shared_segments >= std::max<size_t>(Missing(shortage), 1)) {
    remedies.emplace_back(
        "set backing:pages or max_split_size, as the cache is fragmented");
  }
  if (shortage.pool_may_spill) {
    remedies.push_back(SafeFormat(
        "%s the `spill` option, which lets slower host memory stand in: put "
        "spill:%dGiB in BLOCKYARD_CONF",
        shortage.spill_limit_bytes == 0 ? "set" : "raise",
        RoundUp(shortage.spill_limit_bytes + shortage.needed_bytes, kGiB) /
            kGiB));
  }
  remedies.emplace_back(
      "free live blocks or ask for less, as with a smaller batch");
  return remedies;
}

}  // namespace

size_t Shortage::MissingUnderLimit() const {
  const size_t in_use = Excess(counters.reserved_bytes.current(), usable_bytes);
  return Growth(*this) == 0
             ? 0
             : Excess(in_use + Growth(*this), limit_bytes.value_or(SIZE_MAX));
}

size_t Shortage::MissingOnDevice() const {
  const size_t free_bytes = device_free_bytes.value_or(
      Excess(total_bytes, counters.reserved_bytes.current()));
  return Growth(*this) == 0
             ? 0
             : Excess(Growth(*this) + margin_bytes, free_bytes + usable_bytes);
}

std::string Explain(const Shortage& shortage) {
  std::string text = Headline(shortage);
  for (const auto& [label, line] : {std::pair("Limit:", LimitLine(shortage)),
                                    {"Held:", HeldLine(shortage)},
                                    {"Unused:", UnusedLine(shortage)},
                                    {"Scopes:", ScopesLine(shortage)},
                                    {"Blocks:", BlocksLine(shortage)},
                                    {"Spill:", SpillLine(shortage)},
                                    {"Device:", DeviceLine(shortage)},
                                    {"Processes:", ProcessesLine(shortage)},
                                    {"Refusal:", shortage.cause}}) {
    if (!line.empty()) text += SafeFormat("\n  %-10s %s.", label, line);
  }
  text += "\n  Try one of these:";
  for (const std::string& remedy : Remedies(shortage))
    absl::StrAppend(&text, "\n  - ", remedy);
  return text;
}

}  // namespace blockyard::internal
