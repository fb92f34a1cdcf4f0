#ifndef BLOCKYARD_API_TORCH_PINNED_POOLS_H_
#define BLOCKYARD_API_TORCH_PINNED_POOLS_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "api/torch/core.h"

namespace blockyard::shim {

// PyTorch's private pools of pinned memory by name, a graph's or a HostMemPool:
// who uses them, and which requests they get. Thread-safe.
class PinnedPools {
 public:
  using Filter = std::function<bool(c10::Stream)>;

  struct Target {
    blockyard_pool pool = BLOCKYARD_POOL_DEFAULT;
    cudaStream_t stream = nullptr;  // Set if it may be capturing.
  };

  // For a HostMemPool. Retain gives false if there is none of that name.
  void Create(PoolName name);
  bool Retain(PoolName name);
  bool IsHostMemPool(PoolName name);
  void Release(PoolName name);
  int UseCount(PoolName name);

  // BeginCapture also retains the pool; EndCapture does not release it.
  void BeginCapture(PoolName name, Filter filter);
  void EndCapture(PoolName name);
  // A thread uses the pool from the first of these until the second, or until
  // it exits.
  void BeginThread(PoolName name);
  void EndThread(PoolName name);

  // Where this thread's next request goes. The newest route that takes it wins.
  Target Route() { return route_count_ == 0 ? Target() : FindRoute(); }

 private:
  struct Entry {
    std::optional<blockyard_pool> pool;  // Made at the first request.
    int users = 0;
    bool is_host_mem_pool = false;
  };
  struct ActiveRoute {
    PoolName name;
    Filter filter;  // If there is none, the route is that of `thread`.
    std::thread::id thread;
  };

  Target FindRoute();
  // Ends the newest route of this thread, which must lead to `name` if that is
  // given. Gives false if there is no such route.
  bool EndOwnRoute(std::optional<PoolName> name);

  std::atomic<size_t> route_count_ = 0;
  std::mutex mutex_;
  std::map<PoolName, Entry> entries_;
  std::vector<ActiveRoute> routes_;
};

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_PINNED_POOLS_H_
