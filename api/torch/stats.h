#ifndef BLOCKYARD_API_TORCH_STATS_H_
#define BLOCKYARD_API_TORCH_STATS_H_

#include "api/torch/core.h"

namespace blockyard::shim {

// `device` may be BLOCKYARD_HOST. What blockyard does not count is 0.
caching::DeviceStats ReadStats(int device);
// The reserved bytes of one of blockyard's pools.
StatArray ReadPoolBytes(int device, blockyard_pool pool);

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_STATS_H_
