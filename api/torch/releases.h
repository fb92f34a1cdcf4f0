// All that differs between the releases of PyTorch. The rest of the shim is
// written for the newest one, and these fill in for the older.

#ifndef BLOCKYARD_API_TORCH_RELEASES_H_
#define BLOCKYARD_API_TORCH_RELEASES_H_

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/csrc/api/include/torch/version.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#define BLOCKYARD_TORCH_SINCE(major, minor) \
  (TORCH_VERSION_MAJOR * 1000 + TORCH_VERSION_MINOR >= (major) * 1000 + (minor))

static_assert(BLOCKYARD_TORCH_SINCE(2, 8), "blockyard needs PyTorch 2.8+");

namespace blockyard::shim {

namespace caching = c10::cuda::CUDACachingAllocator;

using c10::CachingAllocator::StatArray;
using caching::TraceEntry;
using Annotation =
    decltype(caching::SnapshotInfo::external_annotations)::value_type;
using PoolName = decltype(caching::SegmentInfo::owner_private_pool_id);
using RejectionObserver = std::function<void(
    int64_t device, size_t bytes, size_t reserved_bytes, size_t total_bytes)>;
using Stack = std::shared_ptr<c10::GatheredContext>;

}  // namespace blockyard::shim

namespace blockyard::shim::release {

// PyTorch's allocator settings, as it has read them. What a release lacks has
// its default.
struct Config {
  std::string last_text;
  size_t max_split_size = SIZE_MAX;
  double garbage_collection_threshold = 0;
  size_t rounding_intervals = 0;
  bool reuses_in_capture = false;
  bool rejects_above_cap = false;
  bool pins_by_registering = false;
  bool reserves_pinned_segment = false;
  bool limits_cached_pinned_size = false;
};

// The first call has PyTorch read its environment variable.
Config ReadConfig();
std::string SettingsInEnvironment();

// Gets each new text of settings, and must call `parse` to let PyTorch read it.
using SettingsHook = std::function<void(const std::string& text,
                                        const std::function<void()>& parse)>;
void HookSettings(SettingsHook hook);
// Does what torch.cuda.memory._set_allocator_settings does.
void SetSettings(const std::string& text);

inline constexpr bool kHasStatsByPool = BLOCKYARD_TORCH_SINCE(2, 13);

// Each of these does nothing in a release that lacks the field.
void SetUserMetadata(TraceEntry& entry, const std::string& metadata);
void MakeAnnotation(TraceEntry& entry);
void SetRegistrationOrder(caching::SegmentInfo& segment, int32_t order);
void SetReusesInCapture(caching::AllocatorConfigInfo& settings, bool reuses);
void SetRejections(caching::DeviceStats& stats, int64_t count);
void SetPoolBytes(caching::DeviceStats& stats, PoolName pool,
                  const StatArray& reserved_bytes);

// Requires a release in which recordHistory can skip actions.
TraceEntry::Action ParseAction(const std::string& name);
at::HostStats ToHostStats(const caching::DeviceStats& pinned);

// The interface of a device allocator, as the newest release has it.
class DeviceAllocator : public caching::CUDAAllocator {
 public:
  using Device = c10::DeviceIndex;

#if BLOCKYARD_TORCH_SINCE(2, 10)
  // No pages belong to one stream.
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(
      Device /*device*/) final {
    return {};
  }
#else
  virtual void setNoSplit(Device device, PoolName pool) = 0;
  virtual void setUserMetadata(const std::string& metadata) = 0;
  virtual std::string getUserMetadata() = 0;
#endif

#if !BLOCKYARD_TORCH_SINCE(2, 11)
  virtual void createOrIncrefPool(Device device, PoolName pool,
                                  std::shared_ptr<CUDAAllocator> source) = 0;
  void createOrIncrefPool(Device device, PoolName pool,
                          CUDAAllocator* source) final {
    // The caller keeps it alive.
    createOrIncrefPool(device, pool, {std::shared_ptr<void>(), source});
  }
  virtual void setUseOnOOM(Device device, PoolName pool, bool use) = 0;
  void setUseOnOOM(Device device, PoolName pool) final {
    setUseOnOOM(device, pool, true);
  }
  virtual caching::SnapshotInfo snapshot(PoolName pool, bool with_history) = 0;
  caching::SnapshotInfo snapshot(PoolName pool) final {
    return snapshot(pool, true);
  }
  virtual void recordHistory(bool enabled, caching::CreateContextFn take_stack,
                             size_t max_entries, caching::RecordContext when,
                             bool clear,
                             const std::vector<std::string>& skipped) = 0;
  void recordHistory(bool enabled, caching::CreateContextFn take_stack,
                     size_t max_entries, caching::RecordContext when,
                     bool clear) final {
    recordHistory(enabled, take_stack, max_entries, when, clear, {});
  }
#endif

#if !BLOCKYARD_TORCH_SINCE(2, 12)
  virtual void attachOomRejectionObserver(RejectionObserver observer) = 0;
  virtual Stack getContextForPointer(const void* ptr) = 0;
#endif

#if !BLOCKYARD_TORCH_SINCE(2, 13)
  virtual c10::DataPtr allocateWithAddress(size_t bytes, void* ptr) = 0;
  virtual void markCaptureBegin(Device device) = 0;
  virtual void markCaptureEnd(Device device) = 0;
#endif

#if !BLOCKYARD_TORCH_SINCE(2, 14)
  virtual bool supportsUserMetadata() = 0;
  virtual void annotateMemory(const void* ptr, const std::string& metadata) = 0;
#endif

#if !BLOCKYARD_TORCH_SINCE(2, 16)
  virtual bool isCaptureContext(Device /*device*/) { return true; }
#endif
};

// Likewise for an allocator of pinned memory.
class HostAllocator : public at::HostAllocator {
 public:
#if !BLOCKYARD_TORCH_SINCE(2, 11)
  virtual void begin_allocate_to_pool(
      PoolName pool, std::function<bool(c10::Stream)> filter) = 0;
  virtual void end_allocate_to_pool(PoolName pool) = 0;
  virtual void release_pool(PoolName pool) = 0;
#endif

#if !BLOCKYARD_TORCH_SINCE(2, 16)
  virtual void create_pool(PoolName pool) = 0;
  virtual bool retain_pool(PoolName pool) = 0;
  virtual bool is_host_mem_pool(PoolName pool) = 0;
  virtual int get_pool_use_count(PoolName pool) = 0;
  virtual void begin_allocate_current_thread_to_pool(PoolName pool) = 0;
  virtual void end_allocate_current_thread_to_pool(PoolName pool) = 0;
#endif
};

}  // namespace blockyard::shim::release

#endif  // BLOCKYARD_API_TORCH_RELEASES_H_
