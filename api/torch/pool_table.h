#ifndef BLOCKYARD_API_TORCH_POOL_TABLE_H_
#define BLOCKYARD_API_TORCH_POOL_TABLE_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "api/torch/core.h"
#include "api/torch/pool.h"

namespace blockyard::shim {

// PyTorch's private pools by name: who uses them, and which requests they get.
// Thread-safe.
//
// A graph capture begins with a route to its pool, so this is also where
// captures are announced to blockyard.
class PoolTable {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  // Whether Route can give a pool. While it can, a capture may be under way.
  static bool is_routing() {
    return route_count_.load(std::memory_order_acquire) != 0;
  }

  // A pool is made by its first user, and destroyed after its last. Retain is
  // for a MemPool.
  void Retain(c10::DeviceIndex device, PoolName name,
              std::shared_ptr<caching::CUDAAllocator> source);
  void Release(c10::DeviceIndex device, PoolName name);
  int UseCount(c10::DeviceIndex device, PoolName name);
  std::shared_ptr<Pool> Get(c10::DeviceIndex device, PoolName name);

  // BeginRoute also retains the pool; EndRoute does not release it.
  void BeginRoute(c10::DeviceIndex device, PoolName name, Filter filter);
  void EndRoute(c10::DeviceIndex device, PoolName name);
  // The pool of the newest route that takes the request, or null.
  std::shared_ptr<Pool> Route(const Request& request);
  // Announces a capture that has begun on `stream` behind PyTorch's back, for
  // as long as the device's newest route lasts. Call it before blockyard is
  // given the stream.
  static void NoticeCapture(c10::DeviceIndex device, cudaStream_t stream) {
    if (C10_UNLIKELY(is_routing()))
      The<PoolTable>().AnnounceIfCapturing(device, stream);
  }

  // NCCL registers a MemPool segment by segment, and hears only of segments
  // that come later. So a MemPool gets no pages if `probe` says, at its first
  // use, that the program may register it.
  void SetRegistrationProbe(bool (*probe)()) { may_register_ = probe; }
  // For a MemPool that seems to be getting registered all the same.
  void PrepareToRegister(PoolName name);

  // Spares are the pools that serve any request when memory runs out.
  void SetSpare(c10::DeviceIndex device, PoolName name, bool spare);
  std::vector<std::shared_ptr<Pool>> Spares(c10::DeviceIndex device);

  // These two also know a pool whose last user has gone, while it has memory.
  PoolName NameOf(int device, blockyard_pool part);
  std::map<PoolName, std::vector<blockyard_pool>> PartsByName(int device);
  // Returns the unused memory of the device, or only that of pool `name`.
  void EmptyCache(c10::DeviceIndex device, PoolName name);

 private:
  using Key = std::pair<c10::DeviceIndex, PoolName>;
  using Part = std::pair<int, blockyard_pool>;

  struct Entry {
    std::shared_ptr<Pool> pool;
    int users = 0;
    bool is_mem_pool = false;
    bool spare = false;
  };
  struct ActiveRoute {
    Key key;
    std::shared_ptr<Pool> pool;
    Filter filter;
    std::thread::id thread;
    bool announced = false;
  };

  // These two require mutex_.
  Entry& AddUser(const Key& key,
                 std::shared_ptr<caching::CUDAAllocator> source);
  Entry& At(const Key& key);

  void AnnounceIfCapturing(c10::DeviceIndex device, cudaStream_t stream);
  // Forgets the names of released parts that have no memory left.
  void ForgetEmptyParts();

  static inline std::atomic<size_t> route_count_ = 0;

  std::atomic<bool (*)()> may_register_ = nullptr;

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::vector<ActiveRoute> routes_;

  std::mutex names_mutex_;  // Taken after all others.
  std::map<Part, PoolName> names_;
  std::set<Part> released_;
};

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_POOL_TABLE_H_
