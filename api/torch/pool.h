#ifndef BLOCKYARD_API_TORCH_POOL_H_
#define BLOCKYARD_API_TORCH_POOL_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "api/torch/core.h"

namespace blockyard::shim {

// One of PyTorch's private pools: a graph's, or a MemPool. Its memory stays in
// place until it is destroyed. Its parts are pools of blockyard's, one for each
// backing and tag that it has needed. Thread-safe.
class Pool {
 public:
  // Segments come from `source`, if there is one. `on_create` hears of each new
  // part.
  Pool(c10::DeviceIndex device, std::shared_ptr<caching::CUDAAllocator> source,
       std::function<void(blockyard_pool)> on_create);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // Whether it has yet to be asked for memory.
  bool is_unused();
  // From now on its blocks lie in segments, unless they have a tag.
  void PreferSegments();
  // From now on all its blocks do, and have no tag. Those on pages can no
  // longer pause. Returns whether this is a change for a pool that has such
  // pages.
  bool KeepToSegments();
  // Gives each block a segment of its own. Requires is_unused().
  void StopSplitting();

  // The part that serves requests with `tag` now.
  blockyard_pool Part(int tag);

  // For a segment from any pool's source: how many such came before it.
  static std::optional<int32_t> SourceOrder(const void* segment);

 private:
  const c10::DeviceIndex device_;
  const std::shared_ptr<caching::CUDAAllocator> source_;
  const std::function<void(blockyard_pool)> on_create_;

  std::mutex mutex_;
  bool needs_segments_;
  bool prefers_segments_ = false;
  bool splits_ = true;
  std::map<std::pair<int, int>, blockyard_pool> parts_;  // By backing and tag.
};

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_POOL_H_
