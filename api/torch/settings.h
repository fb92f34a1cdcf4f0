#ifndef BLOCKYARD_API_TORCH_SETTINGS_H_
#define BLOCKYARD_API_TORCH_SETTINGS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "api/blockyard.h"

namespace blockyard::shim {

// Turns PyTorch's allocator settings into blockyard's options. It does not
// touch the GPU. Thread-safe.
class Settings {
 public:
  // Where requests go that are for no pool of PyTorch's.
  static blockyard_pool default_pool() {
    return default_pool_.load(std::memory_order_relaxed);
  }

  // Whether PyTorch is reading its settings on this thread. It then insists
  // that a `backend` key is the name of the allocator in use.
  static bool is_pytorch_parsing();

  // Has later settings arrive here.
  void Attach();
  // Acts only once. As in PyTorch, the variables may be set until CUDA starts.
  void ReadEnvironment();
  // Selects segments unless the user has chosen. Returns whether it did.
  bool PreferSegments();

  // These two do start `device`.
  void SetMemoryFraction(double fraction, int device);
  double MemoryFraction(int device);

 private:
  struct Fraction {
    double value = 1;
    uint64_t limit = 0;  // The limit that it led to.
  };

  // For every device.
  void SetCommonFraction(double fraction);
  void Apply(const std::string& text);
  void ChooseBacking(bool pages);
  void Ignore(const std::string& key, const std::string& reason);

  static inline std::atomic<blockyard_pool> default_pool_ =
      BLOCKYARD_POOL_DEFAULT;

  std::once_flag environment_read_;
  std::atomic<bool> backing_chosen_ = false;
  std::atomic<bool> nccl_registers_all_ = false;

  std::mutex mutex_;
  std::set<std::string> ignored_;
  std::map<int, Fraction> fractions_;
  // The last common fraction, and the `limit` option that it made.
  double common_fraction_ = 1;
  std::optional<std::string> common_limit_;
};

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_SETTINGS_H_
