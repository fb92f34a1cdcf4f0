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
#include "base/range.h"
#include "stats/json.h"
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
std::string Shorten(std::string_view text, size_t most_bytes) {
  if (text.size() <= most_bytes) return std::string(text);
  while ((text[most_bytes] & 0xC0) == 0x80) --most_bytes;
  return std::string(text.substr(0, most_bytes)) + "...";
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

Json LargestBlocks(std::vector<Row> live,
                   const std::vector<std::string>& labels) {
  KeepLargest(live, [](Row row) { return uint64_t{row.bytes}; });
  return Json::Array(live, [&](Row row) {
    return Json::Object()
        .Set("bytes", uint64_t{row.bytes})
        .Set("stream", uint64_t{row.stream})
        .Set("label", Shorten(labels[row.label], kListedLabelBytes));
  });
}

Json LargestLabels(const std::vector<Row>& live,
                   const std::vector<std::string>& labels) {
  absl::flat_hash_map<uint32_t, Sum> by_label;
  for (const Row row : live) by_label[uint32_t{row.label}].Add(row.bytes);
  std::vector<std::pair<uint32_t, Sum>> sums(by_label.begin(), by_label.end());
  KeepLargest(sums, [](const auto& entry) {
    return std::pair(entry.second.bytes, entry.first);
  });
  return Json::Array(sums, [&](const auto& entry) {
    return Json::Object()
        .Set("bytes", entry.second.bytes)
        .Set("blocks", entry.second.blocks)
        .Set("label", Shorten(labels[entry.first], kListedLabelBytes));
  });
}

// `up_to` is the power of two that the blocks' sizes round up to.
Json ByStreamAndSize(const std::vector<Row>& live) {
  std::map<std::pair<uint64_t, uint64_t>, Sum> sums;
  for (const Row row : live) {
    sums[{uint64_t{row.stream}, std::bit_ceil(uint64_t{row.bytes})}].Add(
        row.bytes);
  }
  return Json::Array(sums, [](const auto& entry) {
    return Json::Object()
        .Set("stream", entry.first.first)
        .Set("up_to", entry.first.second)
        .Set("bytes", entry.second.bytes)
        .Set("blocks", entry.second.blocks);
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

Json Map(const DeviceSnapshot& device, const std::vector<Row>& live,
         const std::vector<std::string>& labels, const Replayer& replayer) {
  const std::vector<Run> runs = Runs(device);
  absl::flat_hash_map<Address, uint32_t> label_of;
  for (const Run& run : runs) label_of[run.owner] = 0;
  for (const Row row : live) {
    const auto drawn = label_of.find(replayer.address(row.slot));
    if (drawn != label_of.end() && row.bytes > 0) drawn->second = row.label;
  }
  return Json::Array(runs, [&](const Run& run) {
    const std::string_view label =
        labels[run.blocks == 1 ? label_of[run.owner] : 0];
    // A path's end says the most.
    std::string_view line = label.substr(0, label.find('\n'));
    if (label.size() > line.size()) line.remove_prefix(line.rfind('/') + 1);
    return Json::Object()
        .Set("address", run.begin)
        .Set("bytes", run.bytes)
        .Set("blocks", run.blocks)
        .Set("live", run.live_bytes)
        .Set("pending", run.pending_bytes)
        .Set("label", Shorten(line, kMapLabelBytes));
  });
}

}  // namespace

Json DescribeMoment(const Trace& trace, const std::vector<std::string>& labels,
                    size_t rows, const Replayer& replayer,
                    const DeviceSnapshot& device) {
  const std::vector<Row> live = LiveRows(trace, rows);
  return Json::Object()
      .Set("row", rows)
      .Set("blocks", live.size())
      .Set("requested_bytes", device.counters.requested_bytes.current())
      .Set("reserved_bytes", device.counters.reserved_bytes.current())
      .Set("pending_bytes", device.counters.pending_bytes.current())
      .Set("largest_blocks", LargestBlocks(live, labels))
      .Set("largest_labels", LargestLabels(live, labels))
      .Set("by_stream_and_size", ByStreamAndSize(live))
      .Set("map", Map(device, live, labels, replayer));
}

}  // namespace blockyard::internal
