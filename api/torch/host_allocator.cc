#include "api/torch/host_allocator.h"

#include <atomic>
#include <cstdint>
#include <cstring>
#include <utility>

#include "api/torch/core.h"
#include "api/torch/pinned_pools.h"
#include "api/torch/pool_table.h"
#include "api/torch/settings.h"
#include "api/torch/stats.h"

namespace blockyard::shim {
namespace {

void FreePinned(void* ptr) { CheckFree(blockyard_free(ptr)); }

class HostAllocator final : public release::HostAllocator {
 public:
  void Install() {
    replaced_ = at::getHostAllocator(at::kCUDA);
    at::setHostAllocator(at::kCUDA, this, kTopPriority);
  }
  bool Yield() {
    if (replaced_ == nullptr || !Become(Role::kYielded)) return false;
    at::setHostAllocator(at::kCUDA, replaced_, kTopPriority);
    return true;
  }

  // Blocks.
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, FreePinned, c10::kCPU};
    if (C10_UNLIKELY(!is_serving())) {
      The<Settings>().ReadEnvironment();
      if (!Become(Role::kServing)) return replaced_->allocate(bytes);
    }
    const PinnedPools::Target target = pools_.Route();
    void* ptr = nullptr;
    const int code = blockyard_pool_host_malloc(nullptr, &ptr, bytes,
                                                target.stream, target.pool);
    TORCH_CHECK_WITH(OutOfMemoryError, code != BLOCKYARD_ERROR_OUT_OF_MEMORY,
                     "blockyard: ", blockyard_last_error());
    Check(code);
    return {ptr, ptr, FreePinned, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return FreePinned; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
  bool record_event(void* ptr, void* context, c10::Stream any) override {
    if (is_serving() && ptr != nullptr) {
      const c10::cuda::CUDAStream stream(any);
      cudaStream_t handle = Introduce(stream);
      PoolTable::NoticeCapture(stream.device_index(), handle);
      const int code = blockyard_record_stream_of(nullptr, ptr, handle,
                                                  stream.device_index());
      if (code != BLOCKYARD_ERROR_INVALID_POINTER) {
        Check(code);
        return true;
      }
    }
    return replaced_ != nullptr && replaced_->record_event(ptr, context, any);
  }
  void empty_cache() override {
    if (is_serving()) Check(blockyard_empty_cache(BLOCKYARD_HOST));
  }

  // Stats.
  at::HostStats get_stats() override {
    return is_serving() ? release::ToHostStats(ReadStats(BLOCKYARD_HOST))
                        : at::HostStats();
  }
  void reset_accumulated_stats() override {
    if (is_serving()) Check(blockyard_reset_totals(nullptr, BLOCKYARD_HOST));
  }
  void reset_peak_stats() override {
    if (is_serving()) Check(blockyard_reset_peaks(nullptr, BLOCKYARD_HOST));
  }

  // Pools. PyTorch's allocator could not take over one that has begun here.
  void begin_allocate_to_pool(PoolName pool,
                              PinnedPools::Filter filter) override {
    Become(Role::kServing);
    pools_.BeginCapture(pool, std::move(filter));
  }
  void end_allocate_to_pool(PoolName pool) override { pools_.EndCapture(pool); }
  void create_pool(PoolName pool) override {
    Become(Role::kServing);
    pools_.Create(pool);
  }
  bool retain_pool(PoolName pool) override { return pools_.Retain(pool); }
  void release_pool(PoolName pool) override { pools_.Release(pool); }
  bool is_host_mem_pool(PoolName pool) override {
    return pools_.IsHostMemPool(pool);
  }
  int get_pool_use_count(PoolName pool) override {
    return pools_.UseCount(pool);
  }
  void begin_allocate_current_thread_to_pool(PoolName pool) override {
    pools_.BeginThread(pool);
  }
  void end_allocate_current_thread_to_pool(PoolName pool) override {
    pools_.EndThread(pool);
  }

 private:
  // Until it serves, nothing may load the driver.
  enum class Role : uint8_t { kUndecided, kServing, kYielded };

  bool is_serving() const { return role_ == Role::kServing; }
  // The first role that it takes lasts. Returns whether that is `role`.
  bool Become(Role role) {
    Role found = Role::kUndecided;
    return role_.compare_exchange_strong(found, role) || found == role;
  }

  at::HostAllocator* replaced_ = nullptr;
  PinnedPools& pools_ = The<PinnedPools>();
  std::atomic<Role> role_ = Role::kUndecided;
};

}  // namespace

void InstallHostAllocator() { The<HostAllocator>().Install(); }

bool YieldPinnedMemory() { return The<HostAllocator>().Yield(); }

}  // namespace blockyard::shim
