#include "api/torch/pool_stats.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "api/torch/pool_table.h"
#include "api/torch/stats.h"

namespace blockyard::shim {
namespace {

bool IsBlank(const StatArray& reading) {
  return std::ranges::all_of(reading, [](const auto& level) {
    return (level.current | level.peak | level.allocated | level.freed) == 0;
  });
}

// A live pool's memory never leaves, so the peaks of its parts add up too.
StatArray ReadParts(c10::DeviceIndex device,
                    const std::vector<blockyard_pool>& parts) {
  StatArray sum;
  for (const blockyard_pool part : parts) {
    const StatArray reading = ReadPoolBytes(device, part);
    for (size_t kind = 0; kind < sum.size(); ++kind) {
      sum[kind].current += reading[kind].current;
      sum[kind].peak += reading[kind].peak;
      sum[kind].allocated += reading[kind].allocated;
      sum[kind].freed += reading[kind].freed;
    }
  }
  return sum;
}

}  // namespace

void PoolStats::AddTo(caching::DeviceStats& stats, c10::DeviceIndex device) {
  if (!release::kHasStatsByPool) return;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, reading] : Update(device))
    release::SetPoolBytes(stats, name, reading);
}

void PoolStats::Remember(c10::DeviceIndex device, PoolName name) {
  if (!release::kHasStatsByPool) return;
  const std::lock_guard lock(mutex_);
  const StatArray reading =
      ReadParts(device, The<PoolTable>().PartsByName(device)[name]);
  if (!IsBlank(reading)) readings_[device][name] = reading;
}

void PoolStats::ResetPeaks(c10::DeviceIndex device) {
  Reset(device, &Level::reset_peak);
}

void PoolStats::ResetTotals(c10::DeviceIndex device) {
  Reset(device, &Level::reset_accumulated);
}

PoolStats::Readings& PoolStats::Update(c10::DeviceIndex device) {
  Readings& readings = readings_[device];
  // The memory of a pool that gives no new reading has all gone.
  for (auto& [name, reading] : readings) {
    for (Level& level : reading) level.freed += std::exchange(level.current, 0);
  }
  for (const auto& [name, parts] : The<PoolTable>().PartsByName(device)) {
    const StatArray reading = ReadParts(device, parts);
    if (!IsBlank(reading)) readings[name] = reading;
  }
  return readings;
}

void PoolStats::Reset(c10::DeviceIndex device, void (Level::*reset)()) {
  if (!release::kHasStatsByPool) return;
  const std::lock_guard lock(mutex_);
  Readings& readings = Update(device);
  for (auto& [name, reading] : readings) {
    for (Level& level : reading) (level.*reset)();
  }
  std::erase_if(readings,
                [](const auto& item) { return IsBlank(item.second); });
}

}  // namespace blockyard::shim
