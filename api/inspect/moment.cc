#include "api/inspect/moment.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/range.h"
#include "stats/escape.h"
#include "stats/snapshot.h"
#include "trace/replay.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

constexpr size_t kMostListed = 20;
constexpr size_t kListedLabelBytes = 4000;
// Neighbours under this share of the map are drawn as one.
constexpr size_t kMapResolution = 2048;
constexpr size_t kMapLabelBytes = 120;

// Cuts between characters.
std::string ShortJsonString(std::string_view text, size_t most_bytes) {
  if (text.size() <= most_bytes) return JsonString(text);
  while ((text[most_bytes] & 0xC0) == 0x80) --most_bytes;
  return JsonString(std::string(text.substr(0, most_bytes)) + "...");
}

struct Sum {
  uint64_t bytes = 0;
  uint64_t blocks = 0;

  void Add(uint64_t block_bytes) {
    bytes += block_bytes;
    ++blocks;
  }
};

// The kAlloc rows of the blocks that are live after `rows`.
std::vector<Row> LiveRows(const Trace& trace, size_t rows) {
  std::vector<Row> by_slot(trace.slot_count);
  for (const Row row : std::span(trace.rows).first(rows)) {
    if (row.action == Action::kAlloc || row.action == Action::kFree) {
      by_slot[row.slot] = row;
    }
  }
  std::erase_if(by_slot, [](Row row) { return row.action != Action::kAlloc; });
  return by_slot;
}

template <typename Item, typename Size>
void KeepLargest(std::vector<Item>& items, Size size) {
  const auto end = items.begin() + std::min(items.size(), kMostListed);
  std::ranges::partial_sort(items, end, std::greater(), size);
  items.erase(end, items.end());
}

std::string LargestBlocks(std::vector<Row> live,
                          const std::vector<std::string>& labels) {
  KeepLargest(live, [](Row row) { return uint64_t{row.bytes}; });
  return absl::StrJoin(live, ",", [&](std::string* json, Row row) {
    absl::StrAppendFormat(
        json, R"({"bytes": %d, "stream": %d, "label": %s})",
        uint64_t{row.bytes}, uint64_t{row.stream},
        ShortJsonString(labels[row.label], kListedLabelBytes));
  });
}

std::string LargestLabels(const std::vector<Row>& live,
                          const std::vector<std::string>& labels) {
  absl::flat_hash_map<uint32_t, Sum> by_label;
  for (const Row row : live) by_label[uint32_t{row.label}].Add(row.bytes);
  std::vector<std::pair<uint32_t, Sum>> sums(by_label.begin(), by_label.end());
  KeepLargest(sums, [](const auto& entry) {
    return std::pair(entry.second.bytes, entry.first);
  });
  return absl::StrJoin(sums, ",", [&](std::string* json, const auto& entry) {
    absl::StrAppendFormat(
        json, R"({"bytes": %d, "blocks": %d, "label": %s})", entry.second.bytes,
        entry.second.blocks,
        ShortJsonString(labels[entry.first], kListedLabelBytes));
  });
}

// `up_to` is the power of two that the blocks' sizes round up to.
std::string ByStreamAndSize(const std::vector<Row>& live) {
  std::map<std::pair<uint64_t, uint64_t>, Sum> sums;
  for (const Row row : live) {
    sums[{uint64_t{row.stream}, std::bit_ceil(uint64_t{row.bytes})}].Add(
        row.bytes);
  }
  return absl::StrJoin(sums, ",", [](std::string* json, const auto& entry) {
    absl::StrAppendFormat(
        json, R"({"stream": %d, "up_to": %d, "bytes": %d, "blocks": %d})",
        entry.first.first, entry.first.second, entry.second.bytes,
        entry.second.blocks);
  });
}

// Neighbouring blocks that are drawn as one.
struct Run {
  Address begin = 0;
  uint64_t bytes = 0;
  uint64_t blocks = 0;
  uint64_t live_bytes = 0;
  uint64_t pending_bytes = 0;
  Address owner = 0;  // Of the first block, if that is live.
};

std::vector<Run> Runs(const DeviceSnapshot& device) {
  std::vector<const SpanSnapshot*> spans;
  for (const PoolSnapshot& pool : device.pools) {
    for (const SpanSnapshot& span : pool.spans) spans.push_back(&span);
  }
  std::ranges::sort(spans, {},
                    [](const SpanSnapshot* span) { return span->range.begin; });

  const size_t least =
      device.counters.reserved_bytes.current() / kMapResolution;
  std::vector<Run> runs;
  for (const SpanSnapshot* span : spans) {
    for (const BlockSnapshot& block : span->blocks) {
      const bool live = block.state == BlockState::kLive;
      const size_t bytes = block.range.bytes;
      if (runs.empty() || runs.back().bytes >= least || bytes >= least) {
        runs.push_back(
            {.begin = block.range.begin, .owner = live ? block.owner : 0});
      }
      Run& run = runs.back();
      run.bytes += bytes;
      ++run.blocks;
      if (live) run.live_bytes += bytes;
      if (block.state == BlockState::kPending) run.pending_bytes += bytes;
    }
  }
  return runs;
}

std::string Map(const DeviceSnapshot& device, const std::vector<Row>& live,
                const std::vector<std::string>& labels,
                const Replayer& replayer) {
  const std::vector<Run> runs = Runs(device);
  absl::flat_hash_map<Address, uint32_t> label_of;
  for (const Run& run : runs) label_of[run.owner] = 0;
  for (const Row row : live) {
    const auto drawn = label_of.find(replayer.address(row.slot));
    if (drawn != label_of.end() && row.bytes > 0) drawn->second = row.label;
  }
  return absl::StrJoin(runs, ",", [&](std::string* json, const Run& run) {
    const std::string_view label =
        labels[run.blocks == 1 ? label_of[run.owner] : 0];
    // A path's end says the most.
    std::string_view line = label.substr(0, label.find('\n'));
    if (label.size() > line.size()) line.remove_prefix(line.rfind('/') + 1);
    absl::StrAppendFormat(json,
                          R"({"address": %d, "bytes": %d, "blocks": %d, )"
                          R"("live": %d, "pending": %d, "label": %s})",
                          run.begin, run.bytes, run.blocks, run.live_bytes,
                          run.pending_bytes,
                          ShortJsonString(line, kMapLabelBytes));
  });
}

}  // namespace

std::string DescribeMoment(const Trace& trace,
                           const std::vector<std::string>& labels, size_t rows,
                           const Replayer& replayer,
                           const DeviceSnapshot& device) {
  const std::vector<Row> live = LiveRows(trace, rows);
  return absl::StrFormat(
      R"({"row": %d, "blocks": %d, "requested_bytes": %d, )"
      R"("reserved_bytes": %d, "pending_bytes": %d, "largest_blocks": [%s], )"
      R"("largest_labels": [%s], "by_stream_and_size": [%s], "map": [%s]})",
      rows, live.size(), device.counters.requested_bytes.current(),
      device.counters.reserved_bytes.current(),
      device.counters.pending_bytes.current(), LargestBlocks(live, labels),
      LargestLabels(live, labels), ByStreamAndSize(live),
      Map(device, live, labels, replayer));
}

}  // namespace blockyard::internal
