// The whole shim as one translation unit, so that PyTorch's headers are parsed
// once and the path of a cache hit is inlined.

#include "api/torch/blockyard_torch.h"

// NOLINTBEGIN(bugprone-suspicious-include)
#include "api/torch/blocks.cc"
#include "api/torch/checkpoint.cc"
#include "api/torch/core.cc"
#include "api/torch/device_allocator.cc"
#include "api/torch/history.cc"
#include "api/torch/host_allocator.cc"
#include "api/torch/install.cc"
#include "api/torch/ipc.cc"
#include "api/torch/pinned_pools.cc"
#include "api/torch/pool.cc"
#include "api/torch/pool_stats.cc"
#include "api/torch/pool_table.cc"
#include "api/torch/releases.cc"
#include "api/torch/segments.cc"
#include "api/torch/settings.cc"
#include "api/torch/stats.cc"
#include "api/torch/tags.cc"
// NOLINTEND(bugprone-suspicious-include)
