#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/format.h"
#include "base/format_bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "stats/dump.h"
#include "stats/dump_terms.h"
#include "stats/escape.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

// Columns are aligned right, but for the last, which takes free text.
class Table {
 public:
  explicit Table(std::vector<std::string> header) : rows_{std::move(header)} {}

  void Add(std::vector<std::string> row) {
    if (rows_.size() > kMaxRows) {
      ++left_out_;
    } else {
      rows_.push_back(std::move(row));
    }
  }

  // Empty if there is only the header.
  std::string Format() const {
    if (rows_.size() == 1) return "";
    std::vector<size_t> widths(rows_.front().size() - 1);
    for (const auto& row : rows_) {
      for (size_t i = 0; i < widths.size(); ++i) {
        widths[i] = std::max(widths[i], row[i].size());
      }
    }
    std::string text = "\n";
    for (const auto& row : rows_) {
      for (size_t i = 0; i < widths.size(); ++i) {
        text += std::string(2 + widths[i] - row[i].size(), ' ') + row[i];
      }
      if (!row.back().empty()) text += "  " + Printable(row.back());
      text += '\n';
    }
    if (left_out_ > 0) absl::StrAppend(&text, "  and ", left_out_, " more\n");
    return text;
  }

 private:
  static constexpr size_t kMaxRows = 200;

  std::vector<std::vector<std::string>> rows_;
  size_t left_out_ = 0;
};

std::string DeviceName(int device) {
  return device == kHostDevice ? "pinned host memory"
                               : absl::StrCat("device ", device);
}

std::string StreamName(const BlockSnapshot& block) {
  if (block.idle) return "none";
  return StreamRef{.handle = block.stream}.is_legacy()
             ? "default"
             : FormatAddress(ToAddress(block.stream));
}

void ForEachBlock(const DeviceSnapshot& device,
                  const std::function<void(const BlockSnapshot&)>& visit) {
  for (const PoolSnapshot& pool : device.pools) {
    for (const SpanSnapshot& span : pool.spans) {
      std::ranges::for_each(span.blocks, visit);
    }
  }
}

std::vector<std::string> StateRow(const BytesByState& sum, std::string name) {
  return {FormatBytes(sum.Get(BlockState::kLive)),
          FormatBytes(sum.Get(BlockState::kPending)),
          FormatBytes(sum.Get(BlockState::kFree)), std::move(name)};
}

std::string Totals(const Counters& counters) {
  Table sizes({"Now", "Peak", "Memory"});
  for (const auto& [name, gauge] :
       {std::pair("requested", &counters.requested_bytes),
        std::pair("allocated", &counters.allocated_bytes),
        std::pair("pending", &counters.pending_bytes),
        std::pair("reserved", &counters.reserved_bytes)}) {
    sizes.Add(
        {FormatBytes(gauge->current()), FormatBytes(gauge->peak()), name});
  }
  for (const auto& [name, gauge] :
       {std::pair("spilled", &counters.spilled_bytes),
        std::pair("paused", &counters.paused_bytes)}) {
    if (gauge->peak() == 0) continue;
    sizes.Add(
        {FormatBytes(gauge->current()), FormatBytes(gauge->peak()), name});
  }
  sizes.Add({absl::StrCat(counters.blocks.current()),
             absl::StrCat(counters.blocks.peak()), "live blocks"});
  Table others({"Value", "Stat"});
  counters.ForEach([&](std::string_view name, uint64_t value) {
    // A limit of 0 is still a limit.
    const bool matters = name == "limit_bytes"
                             ? counters.has_limit != 0
                             : value != 0 && name != "has_limit";
    if (!matters || name.find('.') != std::string_view::npos) return;
    others.Add(
        {name.ends_with("_bytes") ? FormatBytes(value) : absl::StrCat(value),
         std::string(name)});
  });
  return sizes.Format() + others.Format();
}

std::string Scopes(std::vector<ScopeSnapshot> scopes) {
  std::ranges::sort(scopes, std::greater(), &ScopeSnapshot::peak_bytes);
  Table table({"Now", "Peak", "Scope"});
  for (const ScopeSnapshot& scope : scopes) {
    table.Add({FormatBytes(scope.current_bytes), FormatBytes(scope.peak_bytes),
               scope.name});
  }
  return table.Format();
}

std::string Pools(const DeviceSnapshot& device) {
  Table table({"Live", "Pending", "Free", "Pool"});
  for (const PoolSnapshot& pool : device.pools) {
    if (pool.spans.empty()) continue;
    table.Add(
        StateRow(SumBlocks(pool),
                 absl::StrCat(pool.id, ": ", NameOf(pool.backing),
                              pool.held_by_graph ? ", held by a graph" : "",
                              pool.locked ? ", locked" : "",
                              pool.released ? ", released" : "",
                              pool.paused ? ", paused" : "")));
  }
  return table.Format();
}

std::string Streams(const DeviceSnapshot& device) {
  std::map<std::string, BytesByState> sums;
  ForEachBlock(device, [&sums](const BlockSnapshot& block) {
    sums[StreamName(block)].Add(block);
  });
  Table table({"Live", "Pending", "Free", "Stream"});
  for (const auto& [name, sum] : sums) table.Add(StateRow(sum, name));
  return table.Format();
}

std::string Spans(const DeviceSnapshot& device) {
  Table table({"Span", "Size", "Blocks", "Pool", "Made of"});
  for (const PoolSnapshot& pool : device.pools) {
    for (const SpanSnapshot& span : pool.spans) {
      table.Add({FormatAddress(span.range.begin), FormatBytes(span.range.bytes),
                 absl::StrCat(span.blocks.size()), absl::StrCat(pool.id),
                 pool.backing == Backing::kSegments
                     ? "a segment"
                     : absl::StrCat(span.pages,
                                    span.pages == 1 ? " page" : " pages")});
    }
  }
  return table.Format();
}

std::string Blocks(const DeviceSnapshot& device) {
  Table table({"Block", "Size", "State", "Stream", "Scope"});
  ForEachBlock(device, [&table](const BlockSnapshot& block) {
    table.Add({FormatAddress(block.range.begin), FormatBytes(block.range.bytes),
               absl::StrCat(NameOf(block.state),
                            block.spilled_bytes > 0 ? ", spilled" : ""),
               StreamName(block), block.scope});
  });
  return table.Format();
}

// Joins the parts of each block that is made of moved pages.
std::vector<BlockSnapshot> LiveBlocks(const DeviceSnapshot& device) {
  std::map<uint64_t, BlockSnapshot> by_id;
  ForEachBlock(device, [&by_id](const BlockSnapshot& part) {
    if (part.state != BlockState::kLive) return;
    const auto [whole, is_first] = by_id.emplace(part.id, part);
    if (!is_first) whole->second.requested_bytes += part.requested_bytes;
  });
  std::vector<BlockSnapshot> blocks;
  blocks.reserve(by_id.size());
  for (auto& [id, block] : by_id) blocks.push_back(std::move(block));
  std::ranges::sort(blocks, std::greater(), &BlockSnapshot::requested_bytes);
  return blocks;
}

}  // namespace

std::string DumpText(const Snapshot& snapshot) {
  if (snapshot.devices.empty()) return "blockyard holds no memory.\n";
  std::string text;
  for (const DeviceSnapshot& device : snapshot.devices) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", "blockyard, ",
                    DeviceName(device.device), " (", snapshot.driver, ")\n",
                    Totals(device.counters), Scopes(device.scopes),
                    Pools(device), Streams(device), Spans(device),
                    Blocks(device));
  }
  return text;
}

std::string DumpLiveBlocks(const Snapshot& snapshot) {
  std::string text;
  for (const DeviceSnapshot& device : snapshot.devices) {
    const std::vector<BlockSnapshot> blocks = LiveBlocks(device);
    if (blocks.empty()) continue;
    Table table({"Requested", "Pointer", "Id", "Stream", "Scope"});
    for (const BlockSnapshot& block : blocks) {
      table.Add({FormatBytes(block.requested_bytes), FormatAddress(block.owner),
                 absl::StrCat(block.id), StreamName(block), block.scope});
    }
    SafeAppendFormat(&text, "blockyard: %d %s still live (%s, %s)\n%s",
                     blocks.size(),
                     blocks.size() == 1 ? "block is" : "blocks are",
                     FormatBytes(device.counters.requested_bytes.current()),
                     DeviceName(device.device), table.Format());
  }
  return text.empty() ? "blockyard: no block is still live\n" : text;
}

}  // namespace blockyard::internal
