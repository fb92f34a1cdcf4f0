#ifndef BLOCKYARD_API_TORCH_POOL_STATS_H_
#define BLOCKYARD_API_TORCH_POOL_STATS_H_

#include <map>
#include <mutex>

#include "api/torch/core.h"

namespace blockyard::shim {

// PyTorch's stats by private pool. It keeps those of a deleted pool until they
// are reset, which blockyard does not. In a release without such stats, this
// does nothing. Thread-safe.
class PoolStats {
 public:
  void AddTo(caching::DeviceStats& stats, c10::DeviceIndex device);
  // Call this before a pool is released.
  void Remember(c10::DeviceIndex device, PoolName name);
  // Call these after the resets of the same names in the C API.
  void ResetPeaks(c10::DeviceIndex device);
  void ResetTotals(c10::DeviceIndex device);

 private:
  using Level = c10::CachingAllocator::Stat;
  using Readings = std::map<PoolName, StatArray>;

  // Requires mutex_.
  Readings& Update(c10::DeviceIndex device);

  void Reset(c10::DeviceIndex device, void (Level::*reset)());

  std::mutex mutex_;
  std::map<c10::DeviceIndex, Readings> readings_;
};

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_POOL_STATS_H_
