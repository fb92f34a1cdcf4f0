#include "api/torch/releases.h"

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/util/env.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "api/torch/core.h"

namespace blockyard::shim::release {
namespace {

using CudaConfig = caching::CUDAAllocatorConfig;
#if BLOCKYARD_TORCH_SINCE(2, 10)
using CommonConfig = c10::CachingAllocator::AcceleratorAllocatorConfig;
#else
using CommonConfig = CudaConfig;
#endif

void ParseForCuda(const std::string& text) {
  const auto parse = [&] { CudaConfig::instance().parseArgs(text); };
  const SettingsHook& hook = The<SettingsHook>();
  hook ? hook(text, parse) : parse();
}

}  // namespace

Config ReadConfig() {
  CudaConfig::instance();
  return {
      .last_text = CommonConfig::last_allocator_settings(),
      .max_split_size = CommonConfig::max_split_size(),
      .garbage_collection_threshold =
          CommonConfig::garbage_collection_threshold(),
      .rounding_intervals = CommonConfig::roundup_power2_divisions().size(),
#if BLOCKYARD_TORCH_SINCE(2, 9)
      .reuses_in_capture = CudaConfig::graph_capture_record_stream_reuse(),
#endif
#if BLOCKYARD_TORCH_SINCE(2, 12)
      .rejects_above_cap = CudaConfig::throw_on_cudamalloc_oom(),
#endif
      .pins_by_registering = CudaConfig::pinned_use_cuda_host_register(),
#if BLOCKYARD_TORCH_SINCE(2, 10)
      .reserves_pinned_segment =
          CudaConfig::pinned_reserve_segment_size_mb() > 0,
#endif
#if BLOCKYARD_TORCH_SINCE(2, 13)
      .limits_cached_pinned_size =
          CommonConfig::pinned_max_cached_size() != SIZE_MAX,
#endif
  };
}

// The older name wins, as it does in PyTorch.
std::string SettingsInEnvironment() {
  std::optional<std::string> text =
      c10::utils::get_env("PYTORCH_CUDA_ALLOC_CONF");
  if (BLOCKYARD_TORCH_SINCE(2, 10) && !text.has_value())
    text = c10::utils::get_env("PYTORCH_ALLOC_CONF");
  return text.value_or("");
}

void HookSettings(SettingsHook hook) {
  The<SettingsHook>() = std::move(hook);
#if BLOCKYARD_TORCH_SINCE(2, 10)
  CommonConfig::registerDeviceConfigParserHook(ParseForCuda, {});
#endif
}

void SetSettings(const std::string& text) {
#if BLOCKYARD_TORCH_SINCE(2, 10)
  CommonConfig::instance().parseArgs(text);
#endif
  ParseForCuda(text);
}

void SetUserMetadata([[maybe_unused]] TraceEntry& entry,
                     [[maybe_unused]] const std::string& metadata) {
#if BLOCKYARD_TORCH_SINCE(2, 10)
  entry.user_metadata_ = metadata;
#endif
}

void MakeAnnotation([[maybe_unused]] TraceEntry& entry) {
#if BLOCKYARD_TORCH_SINCE(2, 14)
  entry.action_ = TraceEntry::ANNOTATE;
#endif
}

void SetRegistrationOrder([[maybe_unused]] caching::SegmentInfo& segment,
                          [[maybe_unused]] int32_t order) {
#if BLOCKYARD_TORCH_SINCE(2, 11)
  segment.registration_counter = order;
#endif
}

void SetReusesInCapture([[maybe_unused]] caching::AllocatorConfigInfo& settings,
                        [[maybe_unused]] bool reuses) {
#if BLOCKYARD_TORCH_SINCE(2, 9)
  settings.graph_capture_record_stream_reuse = reuses;
#endif
}

void SetRejections([[maybe_unused]] caching::DeviceStats& stats,
                   [[maybe_unused]] int64_t count) {
#if BLOCKYARD_TORCH_SINCE(2, 12)
  stats.num_oom_rejections = count;
#endif
}

void SetPoolBytes([[maybe_unused]] caching::DeviceStats& stats,
                  [[maybe_unused]] PoolName pool,
                  [[maybe_unused]] const StatArray& reserved_bytes) {
#if BLOCKYARD_TORCH_SINCE(2, 13)
  stats.reserved_bytes_by_private_pools[pool] = reserved_bytes;
#endif
}

TraceEntry::Action ParseAction(const std::string& name) {
#if BLOCKYARD_TORCH_SINCE(2, 11)
  return c10::CachingDeviceAllocator::parseTraceEntryAction(name);
#else
  TORCH_CHECK(false, "blockyard: this PyTorch cannot skip the action ", name);
#endif
}

at::HostStats ToHostStats(const caching::DeviceStats& pinned) {
  constexpr auto kAll =
      static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  at::HostStats stats;
#if BLOCKYARD_TORCH_SINCE(2, 10)
  stats.active_requests = pinned.active[kAll];
  stats.active_bytes = pinned.active_bytes[kAll];
  stats.allocations = pinned.segment[kAll];
  stats.allocated_bytes = pinned.reserved_bytes[kAll];
#else
  stats.allocation = pinned.active[kAll];
  stats.allocated_bytes = pinned.active_bytes[kAll];
  stats.segment = pinned.segment[kAll];
  stats.reserved_bytes = pinned.reserved_bytes[kAll];
#endif
  stats.num_host_alloc = pinned.num_device_alloc;
  stats.num_host_free = pinned.num_device_free;
  return stats;
}

}  // namespace blockyard::shim::release

#if !BLOCKYARD_TORCH_SINCE(2, 10)
// These releases have no hook. A program that links the shim calls this in
// place of PyTorch's function, and the Python package does the like.
[[gnu::weak]] void c10::cuda::CUDACachingAllocator::setAllocatorSettings(
    const std::string& env) {
  blockyard::shim::release::SetSettings(env);
}
#endif
