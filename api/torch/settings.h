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
#include "api/torch/releases.h"

namespace blockyard::shim {

// Turns PyTorch's allocator settings into blockyard's options. It does not
// touch the GPU. Thread-safe.
class Settings {
 public:
  // Where requests go that are for no pool of PyTorch's.
  static blockyard_pool default_pool() {
    return default_pool_.load(std::memory_order_relaxed);
  }

  // Whether those go on pages, on a device that has them.
  static bool uses_pages() { return uses_pages_; }

  // Whether PyTorch is reading its settings on this thread. It then insists
  // that a `backend` key is the name of the allocator in use.
  static bool is_pytorch_parsing();

  static release::Config OfPyTorch();

  // Has later settings arrive here.
  void Attach();
  // Acts only once. As in PyTorch, the variables may be set until CUDA starts.
  void ReadEnvironment();
  // Selects segments unless the user chooses a backing. Gives false if the user
  // has done so already.
  bool PreferSegments();

  // These two do start `device`.
  void SetMemoryFraction(double fraction, int device);
  double MemoryFraction(int device);
  // If a fraction has made the device's limit, has a failed request say so.
  void NameLimit(int device);

 private:
  struct Fraction {
    double value = 1;
    uint64_t limit = 0;  // The limit that it led to.
  };

  // Follows a text that PyTorch has accepted.
  void Apply(const std::string& text);

  // These require mutex_. One that gives a string gives the reason why it has
  // ignored the setting, or nothing.
  std::string ApplyKey(const std::string& key, const std::string& value,
                       const release::Config& config);
  std::string ChooseBacking(bool pages);
  void UpdateBacking();
  // For every device.
  void SetCommonFraction(double fraction);
  // Sets an option while PyTorch has a `value` for it. Otherwise it is what it
  // was before, or `fallback` if it was unset.
  void Override(const char* key, const std::optional<std::string>& value,
                const char* fallback = "");

  static inline std::atomic<blockyard_pool> default_pool_ =
      BLOCKYARD_POOL_DEFAULT;
  static inline std::atomic<bool> uses_pages_ = true;

  std::once_flag environment_read_;

  std::mutex mutex_;
  std::optional<bool> chose_pages_;
  bool prefers_segments_ = false;
  bool nccl_registers_all_ = false;
  bool collects_garbage_ = false;
  std::set<std::string> ignored_;
  std::map<std::string, std::string> overridden_;  // With their earlier values.
  std::map<int, Fraction> fractions_;
  // The last common fraction, and the `limit` option that it made.
  double common_fraction_ = 1;
  std::optional<std::string> common_limit_;
};

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_SETTINGS_H_
