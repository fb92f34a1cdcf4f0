#ifndef BLOCKYARD_BENCHMARKS_ALLOCATORS_CONTENDER_H_
#define BLOCKYARD_BENCHMARKS_ALLOCATORS_CONTENDER_H_

// Standard headers only: torch_peer.cc is compiled outside the build.
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

namespace blockyard::benchmarks {

inline constexpr size_t kNoLimit = SIZE_MAX;

struct Usage {
  uint64_t reserved_bytes = 0;
  uint64_t peak_reserved_bytes = 0;
  // Running totals, from an allocator that counts them.
  std::optional<uint64_t> driver_calls;
  std::optional<uint64_t> page_moves;
};

// An allocator for device 0 that starts empty, and that gives everything back
// when it is destroyed. Each timed call costs every allocator the same one
// virtual call. Allocate and Free are thread-safe.
class Contender {
 public:
  Contender() = default;
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;
  virtual ~Contender() = default;

  // Null when out of memory, or after a failure.
  virtual void* Allocate(size_t bytes, void* stream) = 0;
  // `stream` is the one that the block was allocated for.
  virtual void Free(void* block, void* stream) = 0;
  virtual void Record(void* block, void* stream) = 0;
  virtual Usage ReadUsage() = 0;
  // A stream of the allocator's own framework, or null if it has none.
  virtual void* NewStream() { return nullptr; }

  // The first error other than running out of memory; empty if none.
  std::string failure() {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 protected:
  void Fail(const char* message) {
    const std::scoped_lock lock(mutex_);
    if (failure_.empty()) failure_ = message;
  }

 private:
  std::mutex mutex_;
  std::string failure_;
};

// What stands behind PyTorch's allocator interface in torch_peer.cc.
enum class TorchBackEnd : uint8_t {
  kDefault,
  kExpandable,
  kShim,
  kNothing,     // It returns at once.
  kStreamOnly,  // It first asks for the current device and stream.
};

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_ALLOCATORS_CONTENDER_H_
