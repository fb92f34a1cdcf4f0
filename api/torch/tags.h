#ifndef BLOCKYARD_API_TORCH_TAGS_H_
#define BLOCKYARD_API_TORCH_TAGS_H_

#include <atomic>
#include <shared_mutex>
#include <string>
#include <unordered_map>

#include "api/torch/core.h"

namespace blockyard::shim {

// Decides which tag of api/pausing/pausing.h a request gets. Thread-safe.
class Tags {
 public:
  // Until this is set, a request does not pay for asking.
  static bool is_in_use() { return is_in_use_.load(std::memory_order_relaxed); }
  static void StartUsing() { is_in_use_ = true; }

  // For a request of this thread that returns to `caller`, which may be null.
  static int For(const void* caller);

  static blockyard_pool PoolOf(int tag, int device);
  static std::string NameOf(int tag);

 private:
  bool AllocatesBlasWorkspace(const void* caller);

  static inline std::atomic<bool> is_in_use_ = false;

  std::shared_mutex mutex_;
  std::unordered_map<const void*, bool> is_for_blas_;  // By caller.
};

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_TAGS_H_
