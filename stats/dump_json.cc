#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/range.h"
#include "stats/counters.h"
#include "stats/dump.h"
#include "stats/dump_terms.h"
#include "stats/escape.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

const char* Boolean(bool value) { return value ? "true" : "false"; }

// A string, since some readers keep only 53 bits of a number.
std::string Pointer(Address address) {
  return JsonString(FormatAddress(address));
}

// An item on each line, for grep and diff.
std::string Lines(const std::vector<std::string>& items, size_t depth) {
  if (items.empty()) return "";
  const std::string start = "\n" + std::string(2 * depth, ' ');
  return absl::StrCat(start, absl::StrJoin(items, "," + start));
}

template <typename Item>
std::string Array(const std::vector<Item>& items, size_t depth,
                  std::string (*format)(const Item&)) {
  std::vector<std::string> formatted;
  formatted.reserve(items.size());
  for (const Item& item : items) formatted.push_back(format(item));
  return absl::StrCat("[", Lines(formatted, depth), "]");
}

std::string BlockJson(const BlockSnapshot& block) {
  std::string json = SafeFormat(
      R"({"address": %s, "bytes": %d, "state": "%s", "stream": %s)",
      Pointer(block.range.begin), block.range.bytes, NameOf(block.state),
      block.idle ? "null" : Pointer(ToAddress(block.stream)));
  if (block.state != BlockState::kFree) {
    SafeAppendFormat(
        &json,
        R"(, "id": %d, "pointer": %s, "requested_bytes": %d, "scope": %s)",
        block.id, Pointer(block.owner), block.requested_bytes,
        block.scope.empty() ? "null" : JsonString(block.scope));
  }
  return json + "}";
}

std::string SpanJson(const SpanSnapshot& span) {
  return SafeFormat(
      R"({"address": %s, "bytes": %d, "small": %s, "pages": %d, "blocks": %s})",
      Pointer(span.range.begin), span.range.bytes, Boolean(span.kind == kSmall),
      span.pages, Array(span.blocks, 4, BlockJson));
}

std::string PoolJson(const PoolSnapshot& pool) {
  return SafeFormat(
      R"({"id": %d, "backing": "%s", "held_by_graph": %s, "locked": %s, )"
      R"("released": %s, "spans": %s})",
      pool.id, NameOf(pool.backing), Boolean(pool.held_by_graph),
      Boolean(pool.locked), Boolean(pool.released),
      Array(pool.spans, 3, SpanJson));
}

std::string StreamJson(const StreamSnapshot& stream) {
  return SafeFormat(R"({"handle": %s, "device": %d, "known": %s})",
                    Pointer(ToAddress(stream.stream.handle)),
                    stream.stream.device, Boolean(stream.known));
}

std::string DeviceJson(const DeviceSnapshot& device) {
  std::vector<std::string> stats;
  device.counters.ForEach([&stats](std::string_view name, uint64_t value) {
    stats.push_back(absl::StrCat(JsonString(name), ": ", value));
  });
  return SafeFormat(
      R"({"device": %d, "stats": {%s}, "streams": %s, "pools": %s})",
      device.device, Lines(stats, 2), Array(device.streams, 2, StreamJson),
      Array(device.pools, 2, PoolJson));
}

}  // namespace

std::string DumpJson(const Snapshot& snapshot) {
  std::vector<std::string> scopes;
  for (const DeviceSnapshot& device : snapshot.devices) {
    for (const ScopeSnapshot& scope : device.scopes) {
      scopes.push_back(SafeFormat(
          R"({"name": %s, "device": %d, "current_bytes": %d, "peak_bytes": %d})",
          JsonString(scope.name), device.device, scope.current_bytes,
          scope.peak_bytes));
    }
  }
  return SafeFormat(
      R"({"format": "blockyard-dump", "version": 1, "driver": %s, )"
      R"("scopes": [%s], "devices": %s})"
      "\n",
      JsonString(snapshot.driver), Lines(scopes, 1),
      Array(snapshot.devices, 1, DeviceJson));
}

}  // namespace blockyard::internal
