#include "api/torch/device_allocator.h"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/env.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "api/sharing/sharing.h"
#include "api/torch/blocks.h"
#include "api/torch/checkpoint.h"
#include "api/torch/history.h"
#include "api/torch/ipc.h"
#include "api/torch/pool_stats.h"
#include "api/torch/pool_table.h"
#include "api/torch/segments.h"
#include "api/torch/settings.h"
#include "api/torch/stats.h"
#include "api/torch/support.h"
#include "api/torch/tags.h"

namespace blockyard::shim {
namespace {

// All that depends on the layout of PyTorch's class. It only forwards.
class DeviceAllocator final : public release::DeviceAllocator {
 public:
  explicit DeviceAllocator(CUDAAllocator& replaced) : replaced_(replaced) {}

  std::string name() override {
    return Settings::is_pytorch_parsing() ? replaced_.name() : "blockyard";
  }
  bool initialized() override { return device_count_ > 0; }
  void init(int device_count) override {
    The<Settings>().ReadEnvironment();
    FreeMemoryWhenShort();
    if (c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true) {
      enabled_ = false;
    }
    device_count_ = device_count;
  }
  void enable(bool value) override {
    if (!value) Replaced().enable(false);
    enabled_ = value;
  }
  bool isEnabled() const override {
    return enabled_.load(std::memory_order_relaxed);
  }

  // Blocks.
  [[gnu::flatten]] c10::DataPtr allocate(size_t bytes) override {
    if (C10_UNLIKELY(!isEnabled())) return Replaced().allocate(bytes);
    const Request request = OnCurrentStream(bytes, __builtin_return_address(0));
    return Own(AllocateBlock(request), request.device);
  }
  c10::DeleterFnPtr raw_deleter() const override {
    return isEnabled() ? FreeBlock : replaced_.raw_deleter();
  }
  void* raw_alloc(size_t bytes) override {
    if (!isEnabled()) return Replaced().raw_alloc(bytes);
    return AllocateBlock(OnCurrentStream(bytes));
  }
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    if (!isEnabled()) return Replaced().raw_alloc_with_stream(bytes, stream);
    Request request = OnCurrentStream(bytes);
    request.stream = stream;
    return AllocateBlock(request);
  }
  void raw_delete(void* ptr) override {
    if (isEnabled() || FindBlock(ptr).has_value()) {
      FreeBlock(ptr);
    } else {
      Replaced().raw_delete(ptr);
    }
  }
  void recordStream(const c10::DataPtr& data,
                    c10::cuda::CUDAStream stream) override {
    if (data.get() == nullptr) return;
    cudaStream_t handle = Introduce(stream);
    PoolTable::NoticeCapture(stream.device_index(), handle);
    // A block keeps its address when it gets another deleter, as for sharing.
    const int code = blockyard_record_stream_of(nullptr, data.get(), handle,
                                                stream.device_index());
    if (code != BLOCKYARD_ERROR_INVALID_POINTER ||
        data.get_deleter() == FreeBlock) {
      Check(code);
    }
  }
  using CUDAAllocator::recordStream;
  void* getBaseAllocation(void* ptr, size_t* bytes) override {
    void* base = nullptr;
    Check(blockyard_get_base_allocation(ptr, &base, bytes));
    return base;
  }
  void emptyCache(PoolName pool) override {
    const CallStack stack(caching::RecordContext::ALL);
    for (int device = 0; device < device_count_; ++device) {
      The<PoolTable>().EmptyCache(device, pool);
    }
  }

  // Limits and stats.
  double getMemoryFraction(Device device) override {
    return The<Settings>().MemoryFraction(device);
  }
  void setMemoryFraction(double fraction, Device device) override {
    TORCH_CHECK(device >= 0 && device < device_count_,
                "blockyard: there is no device ", int{device});
    The<Settings>().SetMemoryFraction(fraction, device);
  }
  void attachOutOfMemoryObserver(
      caching::OutOfMemoryObserver observer) override {
    AddOutOfMemoryObserver(std::move(observer));
  }
  void attachOomRejectionObserver(RejectionObserver observer) override {
    AddRejectionObserver(std::move(observer));
  }
  // cuDNN sizes its workspaces by this.
  void cacheInfo(Device device, size_t* largest) override {
    if (*largest == 0) {
      Check(blockyard_memory_info(nullptr, device, largest, nullptr));
    }
    *largest = std::max<size_t>(*largest, Stat(device, "largest_free_bytes"));
  }
  caching::DeviceStats getDeviceStats(Device device) override {
    caching::DeviceStats stats = ReadStats(device);
    const FailureCounts failures = CountFailures(device);
    stats.num_ooms = failures.errors;
    release::SetRejections(stats, failures.rejections);
    stats.max_split_size =
        static_cast<int64_t>(Settings::OfPyTorch().max_split_size);
    The<PoolStats>().AddTo(stats, device);
    return stats;
  }
  void resetAccumulatedStats(Device device) override {
    Check(blockyard_reset_totals(nullptr, device));
    The<PoolStats>().ResetTotals(device);
    ResetFailureCounts(device);
  }
  void resetPeakStats(Device device) override {
    Check(blockyard_reset_peaks(nullptr, device));
    The<PoolStats>().ResetPeaks(device);
  }

  // Pools and graphs.
  void createOrIncrefPool(Device device, PoolName pool,
                          std::shared_ptr<CUDAAllocator> source) override {
    The<PoolTable>().Retain(device, pool, std::move(source));
  }
  void releasePool(Device device, PoolName pool) override {
    The<PoolStats>().Remember(device, pool);
    The<PoolTable>().Release(device, pool);
  }
  int getPoolUseCount(Device device, PoolName pool) override {
    return The<PoolTable>().UseCount(device, pool);
  }
  void beginAllocateToPool(Device device, PoolName pool,
                           PoolTable::Filter filter) override {
    The<PoolTable>().BeginRoute(device, pool, std::move(filter));
  }
  void endAllocateToPool(Device device, PoolName pool) override {
    The<PoolTable>().EndRoute(device, pool);
  }
  void markCaptureBegin(Device device) override {
    Check(blockyard_capture_begin(nullptr, device));
    ++marked_captures_;
  }
  void markCaptureEnd(Device device) override {
    TORCH_CHECK(marked_captures_ > 0, "blockyard: no capture has been marked");
    --marked_captures_;
    Check(blockyard_capture_end(nullptr, device));
  }
  // Eager code asks this too, and must not pay for a call to the driver.
  bool isCaptureContext(Device device) override {
    return marked_captures_ > 0 &&
           release::DeviceAllocator::isCaptureContext(device);
  }
  void setUseOnOOM(Device device, PoolName pool, bool use) override {
    The<PoolTable>().SetSpare(device, pool, use);
  }
  void setNoSplit(Device device, PoolName pool) override {
    The<PoolTable>().Get(device, pool)->StopSplitting();
  }
  c10::DataPtr allocateWithAddress(size_t bytes, void* ptr) override {
    const Request request = OnCurrentStream(bytes);
    if (bytes == 0) return Own(nullptr, request.device);
    const std::shared_ptr<Pool> pool = The<PoolTable>().Route(request);
    TORCH_CHECK(pool != nullptr,
                "blockyard: only a private pool can allocate at an address");
    ClaimBlock(ptr, request, pool->Part(request.tag),
               The<History>().TakeStack(caching::RecordContext::STATE));
    return Own(ptr, request.device);
  }
  bool checkPoolLiveAllocations(
      Device device, PoolName pool,
      const std::unordered_set<void*>& expected) override {
    return LiveBlocksAre(device, pool, expected);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(
      Device device, PoolName pool) override {
    return SaveCheckpoint(device, pool);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      Device device, std::shared_ptr<caching::AllocatorState> state) override {
    return RestoreCheckpoint(device, state.get());
  }

  // Snapshots and history.
  caching::SnapshotInfo snapshot(PoolName pool, bool with_history) override {
    // NCCL attaches a tracker, and then asks what the pool has so far.
    if (pool != kNoPool && The<History>().has_trackers())
      The<PoolTable>().PrepareToRegister(pool);
    return TakeSnapshot(device_count_, pool, with_history);
  }
  bool isHistoryEnabled() override { return The<History>().is_enabled(); }
  void recordHistory(bool enabled, caching::CreateContextFn take_stack,
                     size_t max_entries, caching::RecordContext when,
                     bool clear,
                     const std::vector<std::string>& skipped) override {
    History::Options options = {enabled, take_stack, max_entries, when};
    for (const std::string& action : skipped) {
      options.skipped.push_back(release::ParseAction(action));
    }
    The<History>().Configure(std::move(options), clear);
  }
  void recordAnnotation(
      const std::vector<std::pair<std::string, std::string>>& fields) override {
    The<History>().Annotate(fields);
  }
  void pushCompileContext(std::string& context) override {
    History::labels().compile_contexts.push_back(context);
  }
  void popCompileContext() override {
    auto& contexts = History::labels().compile_contexts;
    if (!contexts.empty()) contexts.pop_back();
  }
  void setUserMetadata(const std::string& metadata) override {
    History::labels().user_metadata = metadata;
  }
  std::string getUserMetadata() override {
    return History::labels().user_metadata;
  }
  bool supportsUserMetadata() override { return true; }
  void annotateMemory(const void* ptr, const std::string& metadata) override {
    const std::optional<BlockInfo> block = FindBlock(ptr);
    TORCH_CHECK(block.has_value(), "blockyard: no live block is at ", ptr);
    TraceEntry entry =
        BlockEntry(TraceEntry::ALLOC, *block,
                   The<History>().TakeStack(caching::RecordContext::ALLOC));
    release::MakeAnnotation(entry);
    release::SetUserMetadata(entry, metadata);
    The<History>().Note(std::move(entry));
  }
  Stack getContextForPointer(const void* ptr) override {
    const std::optional<BlockInfo> block = FindBlock(ptr);
    return block ? The<History>().StackOfBlock(block->ptr) : nullptr;
  }
  void attachAllocatorTraceTracker(
      caching::AllocatorTraceTracker tracker) override {
    The<History>().AddTracker(std::move(tracker));
  }

  // Other devices and processes.
  void enablePeerAccess(Device device, Device peer) override {
    const int code = blockyard_enable_peer_access(nullptr, device, peer);
    if (code != BLOCKYARD_ERROR_PEER_ALREADY_ENABLED) Check(code);
    Check(blockyard_internal_enable_shared_peer_access(device, peer));
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from,
                          int from_device, size_t bytes, cudaStream_t stream,
                          bool peer_access) override {
    if (peer_access || to_device == from_device) {
      return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
    }
    // Only this call reaches another device's pages without peer access.
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
  }
  caching::ShareableHandle shareIpcHandle(void* ptr) override {
    return ShareBlock(ptr);
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    if (IsTicket(handle)) return OpenTicket(handle);
    return Replaced().getIpcDevPtr(std::move(handle));
  }

 private:
  Request OnCurrentStream(size_t bytes, const void* caller = nullptr) const {
    Device device = 0;
    // To ask CUDA, and to check its answer, each cost a good part of a hit.
    if (device_count_.load(std::memory_order_relaxed) != 1) {
      const cudaError_t error = c10::cuda::GetDevice(&device);
      if (C10_UNLIKELY(error != cudaSuccess)) C10_CUDA_CHECK(error);
    }
    return {.bytes = bytes,
            .device = device,
            .stream = Introduce(c10::cuda::getCurrentCUDAStream(device)),
            .tag = C10_UNLIKELY(Tags::is_in_use()) ? Tags::For(caller) : 0};
  }

  C10_NOINLINE CUDAAllocator& Replaced() {
    std::call_once(replaced_started_,
                   [this] { replaced_.init(c10::cuda::device_count()); });
    return replaced_;
  }

  CUDAAllocator& replaced_;
  std::once_flag replaced_started_;
  std::atomic<int> device_count_ = 0;
  std::atomic<bool> enabled_ = true;
  std::atomic<int> marked_captures_ = 0;
};

}  // namespace

caching::CUDAAllocator* NewDeviceAllocator(caching::CUDAAllocator& replaced) {
  return new DeviceAllocator(replaced);
}

}  // namespace blockyard::shim
