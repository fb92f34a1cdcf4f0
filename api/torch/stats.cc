#include "api/torch/stats.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace blockyard::shim {
namespace {

using caching::DeviceStats;
using Level = c10::CachingAllocator::Stat;

template <typename Value>
std::optional<Value> Lookup(
    std::string_view name,
    std::initializer_list<std::pair<std::string_view, Value>> table) {
  for (const auto& [key, value] : table) {
    if (key == name) return value;
  }
  return std::nullopt;
}

// Removes and gives what precedes the first dot.
std::string_view TakeWord(std::string_view& name) {
  const std::string_view word = name.substr(0, name.find('.'));
  name.remove_prefix(std::min(word.size() + 1, name.size()));
  return word;
}

// Where the stat called `name` goes, or null.
int64_t* FieldOf(DeviceStats& stats, std::string_view name) {
  const std::string_view first = TakeWord(name);
  if (name.empty()) {
    return Lookup<int64_t*>(
               first, {{"num_alloc_retries", &stats.num_alloc_retries},
                       {"num_sync_all_streams", &stats.num_sync_all_streams},
                       {"num_device_alloc", &stats.num_device_alloc},
                       {"num_device_free", &stats.num_device_free}})
        .value_or(nullptr);
  }
  const auto gauge =
      Lookup<StatArray*>(first, {{"allocation", &stats.allocation},
                                 {"segment", &stats.segment},
                                 {"pending", &stats.active},
                                 {"allocated_bytes", &stats.allocated_bytes},
                                 {"reserved_bytes", &stats.reserved_bytes},
                                 {"active_bytes", &stats.active_bytes},
                                 {"requested_bytes", &stats.requested_bytes}});
  using c10::CachingAllocator::StatType;
  const auto kind =
      Lookup<StatType>(TakeWord(name), {{"all", StatType::AGGREGATE},
                                        {"small_pool", StatType::SMALL_POOL},
                                        {"large_pool", StatType::LARGE_POOL}});
  const auto field =
      Lookup<int64_t Level::*>(name, {{"current", &Level::current},
                                      {"peak", &Level::peak},
                                      {"allocated", &Level::allocated},
                                      {"freed", &Level::freed}});
  if (!gauge || !kind || !field) return nullptr;
  return &((**gauge)[static_cast<size_t>(*kind)].**field);
}

// A block is active while it is allocated or pending. The peak is a lower
// bound, as the two are counted apart.
Level ActiveBlocks(const Level& allocated, const Level& pending) {
  Level active = allocated;
  active.current += pending.current;
  active.freed = std::max<int64_t>(0, active.freed - pending.current);
  active.peak = std::max({active.peak, pending.peak, active.current});
  return active;
}

}  // namespace

DeviceStats ReadStats(int device) {
  DeviceStats stats;
  Check(blockyard_visit_stats(
      nullptr, device,
      [](void* all, const char* name, uint64_t value) {
        int64_t* const field = FieldOf(*static_cast<DeviceStats*>(all), name);
        if (field != nullptr) *field = static_cast<int64_t>(value);
      },
      &stats));
  for (size_t kind = 0; kind < stats.active.size(); ++kind) {
    stats.active[kind] =
        ActiveBlocks(stats.allocation[kind], stats.active[kind]);
  }
  return stats;
}

StatArray ReadPoolBytes(int device, blockyard_pool pool) {
  DeviceStats stats;
  // Unlike a visit to all stats of the pool, this does not walk its blocks.
  for (const char* kind : {"all", "small_pool", "large_pool"}) {
    for (const char* field : {"current", "peak", "allocated", "freed"}) {
      const std::string name =
          std::string("reserved_bytes.") + kind + "." + field;
      uint64_t value = 0;
      // This fails only in a forked child, whose destructors get here.
      blockyard_pool_stat(nullptr, device, pool, name.c_str(), &value);
      *FieldOf(stats, name) = static_cast<int64_t>(value);
    }
  }
  return stats.reserved_bytes;
}

}  // namespace blockyard::shim
