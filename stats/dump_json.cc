#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/ids.h"
#include "base/range.h"
#include "stats/counters.h"
#include "stats/dump.h"
#include "stats/dump_terms.h"
#include "stats/json.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

// A string, since some readers keep only 53 bits of a number.
Json Pointer(Address address) { return FormatAddress(address); }

Json BlockJson(const BlockSnapshot& block) {
  Json json = Json::Object()
                  .Set("address", Pointer(block.range.begin))
                  .Set("bytes", block.range.bytes)
                  .Set("state", NameOf(block.state))
                  .Set("stream",
                       block.idle ? Json() : Pointer(ToAddress(block.stream)));
  if (block.spilled_bytes > 0) json.Set("spilled_bytes", block.spilled_bytes);
  if (block.state != BlockState::kFree) {
    json.Set("id", block.id)
        .Set("pointer", Pointer(block.owner))
        .Set("requested_bytes", block.requested_bytes)
        .Set("scope", block.scope.empty() ? Json() : Json(block.scope));
  }
  return json;
}

Json SpanJson(const SpanSnapshot& span) {
  return Json::Object()
      .Set("address", Pointer(span.range.begin))
      .Set("bytes", span.range.bytes)
      .Set("small", span.kind == kSmall)
      .Set("pages", span.pages)
      .Set("blocks", Json::Array(span.blocks, BlockJson));
}

Json PoolJson(const PoolSnapshot& pool) {
  return Json::Object()
      .Set("id", pool.id)
      .Set("backing", NameOf(pool.backing))
      .Set("held_by_graph", pool.held_by_graph)
      .Set("locked", pool.locked)
      .Set("released", pool.released)
      .Set("paused", pool.paused)
      .Set("spans", Json::Array(pool.spans, SpanJson));
}

Json StreamJson(const StreamSnapshot& stream) {
  return Json::Object()
      .Set("handle", Pointer(ToAddress(stream.stream.handle)))
      .Set("device", stream.stream.device)
      .Set("known", stream.known);
}

Json DeviceJson(const DeviceSnapshot& device) {
  Json stats = Json::Object();
  device.counters.ForEach([&stats](std::string_view name, uint64_t value) {
    stats.Set(name, value);
  });
  return Json::Object()
      .Set("device", device.device)
      .Set("stats", std::move(stats))
      .Set("streams", Json::Array(device.streams, StreamJson))
      .Set("pools", Json::Array(device.pools, PoolJson));
}

}  // namespace

std::string DumpJson(const Snapshot& snapshot) {
  Json scopes = Json::Array();
  for (const DeviceSnapshot& device : snapshot.devices) {
    for (const ScopeSnapshot& scope : device.scopes) {
      scopes.Append(Json::Object()
                        .Set("name", scope.name)
                        .Set("device", device.device)
                        .Set("current_bytes", scope.current_bytes)
                        .Set("peak_bytes", scope.peak_bytes));
    }
  }
  return Json::Object()
      .Set("format", "blockyard-dump")
      .Set("version", 1)
      .Set("driver", snapshot.driver)
      .Set("scopes", std::move(scopes))
      .Set("devices", Json::Array(snapshot.devices, DeviceJson))
      .Dump();
}

}  // namespace blockyard::internal
