// An allocator behind PyTorch's interface as a Contender, called as tensors
// call it. The build does not need torch: build_torch_peer compiles this file
// against the installed one.

// As in PyTorch's own build; else its header denies expandable segments.
#define PYTORCH_C10_DRIVER_API_SUPPORTED

#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <utility>
#include <vector>

#include "benchmarks/allocators/contender.h"

namespace c10::cuda::_internal {  // NOLINT(readability-identifier-naming)
// In no header. libtorch_cuda, which is not loaded, would call it.
void setHasPrimaryContext(bool (*)(DeviceIndex));
}  // namespace c10::cuda::_internal

// All that the shim needs of libtorch_cpu, which is slow to load. Pinned memory
// is not measured here.
namespace at {
struct HostAllocator;
C10_EXPORT void setHostAllocator(c10::DeviceType /*type*/,
                                 HostAllocator* /*allocator*/,
                                 uint8_t /*priority*/) {}
C10_EXPORT HostAllocator* getHostAllocator(c10::DeviceType /*type*/) {
  return nullptr;
}
}  // namespace at

namespace blockyard::benchmarks {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::cuda::CUDAStream;

// What the interface costs with no allocator behind it.
class Floor final : public c10::Allocator {
 public:
  explicit Floor(bool asks_for_stream) : asks_for_stream_(asks_for_stream) {}

  c10::DataPtr allocate(size_t /*bytes*/) override {
    c10::DeviceIndex device = 0;
    if (asks_for_stream_ && c10::cuda::GetDevice(&device) == cudaSuccess) {
      c10::cuda::getCurrentCUDAStream(device).stream();
    }
    return {this, this, Ignore, {c10::kCUDA, device}};
  }
  c10::DeleterFnPtr raw_deleter() const override { return Ignore; }
  void copy_data(void* /*to*/, const void* /*from*/,
                 size_t /*bytes*/) const override {}

 private:
  static void Ignore(void* /*block*/) {}

  const bool asks_for_stream_;
};

class Torch final : public Contender {
 public:
  Torch(TorchBackEnd back_end, double memory_fraction)
      : floor_(back_end == TorchBackEnd::kStreamOnly),
        is_floor_(back_end == TorchBackEnd::kStreamOnly ||
                  back_end == TorchBackEnd::kNothing),
        limited_(memory_fraction < 1) {
    if (caching::CUDAAllocatorConfig::expandable_segments() !=
            (back_end == TorchBackEnd::kExpandable) ||
        (torch_.name() == "blockyard") != (back_end == TorchBackEnd::kShim)) {
      Fail("PyTorch did not take the allocator that was asked for");
      return;
    }
    Guard([&] {
      c10::cuda::_internal::setHasPrimaryContext(
          [](c10::DeviceIndex) { return true; });
      torch_.init(c10::cuda::device_count());
      torch_.resetPeakStats(0);
      if (limited_) torch_.setMemoryFraction(memory_fraction, 0);
    });
  }
  ~Torch() override {
    if (!failure().empty()) return;
    Guard([&] {
      torch_.emptyCache();
      if (limited_) torch_.setMemoryFraction(1, 0);
    });
  }

  void* Allocate(size_t bytes, void* stream) override {
    // The default model would add a call to every allocator's time.
    [[gnu::tls_model("initial-exec")]] static thread_local void* current =
        nullptr;
    void* block = nullptr;
    Guard([&] {
      if (std::exchange(current, stream) != stream) {
        c10::cuda::setCurrentCUDAStream(Find(stream));
      }
      block = allocator_.allocate(bytes).release_context();
    });
    return block;
  }
  void Free(void* block, void* /*stream*/) override {
    Guard([&] { Own(block); });
  }
  void Record(void* block, void* stream) override {
    c10::DataPtr owner = Own(block);
    if (!is_floor_) Guard([&] { torch_.recordStream(owner, Find(stream)); });
    owner.release_context();
  }
  Usage ReadUsage() override {
    Usage usage;
    Guard([&] {
      const auto all = torch_.getDeviceStats(0).reserved_bytes[0];
      usage.reserved_bytes = all.current;
      usage.peak_reserved_bytes = all.peak;
    });
    return usage;
  }
  void* NewStream() override {
    void* handle = nullptr;
    Guard([&] {
      const CUDAStream stream = c10::cuda::getStreamFromPool(false, 0);
      handle = stream.stream();
      streams_.emplace_back(handle, stream);
    });
    return handle;
  }

 private:
  template <typename Call>
  void Guard(Call call) {
    try {
      call();
    } catch (const c10::OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch)
      // Allocate returns null.
    } catch (const c10::Error& error) {
      Fail(error.what_without_backtrace());
    } catch (const std::exception& error) {
      Fail(error.what());
    }
  }

  // The DataPtr that Allocate took apart.
  c10::DataPtr Own(void* block) const {
    return {block, block, deleter_, {c10::kCUDA, 0}};
  }

  CUDAStream Find(void* handle) const {
    for (const auto& [known, stream] : streams_) {
      if (known == handle) return stream;
    }
    return c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(handle),
                                            0);
  }

  Floor floor_;
  const bool is_floor_;
  const bool limited_;
  caching::CUDAAllocator& torch_ = *caching::get();
  c10::Allocator& allocator_ =
      is_floor_ ? static_cast<c10::Allocator&>(floor_) : torch_;
  const c10::DeleterFnPtr deleter_ = allocator_.raw_deleter();
  std::vector<std::pair<void*, CUDAStream>> streams_;
};

}  // namespace

extern "C" C10_EXPORT Contender* CreateTorchPeer(TorchBackEnd back_end,
                                                 double memory_fraction) {
  return new Torch(back_end, memory_fraction);
}

}  // namespace blockyard::benchmarks
