#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/format.h"
#include "base/ids.h"
#include "stats/dump.h"
#include "stats/dump_terms.h"
#include "stats/escape.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

// Gathers samples by metric, since the format wants each one's together.
class Metrics {
 public:
  // A name that ends in _total is a counter.
  void Add(const std::string& name, const std::string& help,
           const std::string& labels, uint64_t value) {
    std::string& text = text_by_name_[name];
    if (text.empty()) {
      text = SafeFormat("# HELP blockyard_%s %s.\n# TYPE blockyard_%s %s\n",
                        name, help, name,
                        name.ends_with("_total") ? "counter" : "gauge");
    }
    SafeAppendFormat(&text, "blockyard_%s{%s} %d\n", name, labels, value);
  }

  std::string Join() const {
    std::string all;
    for (const auto& [name, text] : text_by_name_) all += text;
    return all;
  }

 private:
  std::map<std::string, std::string> text_by_name_;
};

void AddStat(const std::string& stat, const std::string& labels, uint64_t value,
             Metrics& metrics) {
  const std::vector<std::string> parts = absl::StrSplit(stat, '.');
  if (parts.size() == 1) {
    const std::string name =
        stat.starts_with("num_") ? stat.substr(4) + "_total" : stat;
    metrics.Add(name, "The stat " + stat, labels, value);
    return;
  }
  // The parts of a quantity would be counted twice in a sum.
  if (parts[1] != "all") return;
  const std::string& quantity = parts[0];
  const std::string& reading = parts[2];
  std::string name = quantity;
  if (reading == "peak") {
    name = "peak_" + quantity;
  } else if (reading != "current") {
    name = absl::StrCat(quantity, "_", reading, "_total");
  }
  metrics.Add(name, "The stat " + stat, labels, value);
}

void AddDevice(const DeviceSnapshot& device, Metrics& metrics) {
  const std::string labels = device.device == kHostDevice
                                 ? R"(device="host")"
                                 : SafeFormat(R"(device="%d")", device.device);
  device.counters.ForEach([&](std::string_view stat, uint64_t value) {
    AddStat(std::string(stat), labels, value, metrics);
  });
  for (const PoolSnapshot& pool : device.pools) {
    const BytesByState sum = SumBlocks(pool);
    for (const BlockState state : kBlockStates) {
      metrics.Add("pool_bytes", "A pool's memory, by the state of its blocks",
                  SafeFormat(R"(%s,pool="%d",backing="%s",state="%s")", labels,
                             pool.id, NameOf(pool.backing), NameOf(state)),
                  sum.Get(state));
    }
  }
  for (const ScopeSnapshot& scope : device.scopes) {
    const std::string scope_labels =
        absl::StrCat(labels, ",scope=", PrometheusLabel(scope.name));
    metrics.Add("scope_bytes", "What a scope's live blocks requested",
                scope_labels, scope.current_bytes);
    metrics.Add("peak_scope_bytes", "The most that a scope has had",
                scope_labels, scope.peak_bytes);
  }
}

}  // namespace

std::string DumpPrometheus(const Snapshot& snapshot) {
  Metrics metrics;
  metrics.Add("info", "The driver in use",
              "driver=" + PrometheusLabel(snapshot.driver), 1);
  for (const DeviceSnapshot& device : snapshot.devices) {
    AddDevice(device, metrics);
  }
  return metrics.Join();
}

}  // namespace blockyard::internal
