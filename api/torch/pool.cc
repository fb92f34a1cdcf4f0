#include "api/torch/pool.h"

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "api/pausing/pausing.h"
#include "api/torch/settings.h"

namespace blockyard::shim {
namespace {

using Source = std::shared_ptr<caching::CUDAAllocator>;

// The segments that callers' allocators have given. They can outlive their
// pool, so each keeps its source alive.
struct Leases {
  struct Lease {
    Source source;
    int32_t order = 0;
  };

  std::mutex mutex;
  std::unordered_map<const void*, Lease> of_segment;
  int32_t count = 0;
};

void* LeaseSegment(void* context, size_t bytes, int device, void* /*stream*/) {
  try {
    const Source& source = *static_cast<const Source*>(context);
    const c10::cuda::CUDAGuard on_device(device);
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(
        cudaStreamCaptureModeRelaxed);
    void* const segment = source->raw_alloc(bytes);
    if (segment == nullptr) {
      // The source's failure would be blamed on the next kernel.
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    auto& leases = The<Leases>();
    const std::lock_guard lock(leases.mutex);
    leases.of_segment[segment] = {source, leases.count++};
    return segment;
  } catch (const std::exception& error) {
    TORCH_WARN("blockyard: a MemPool's allocator failed: ", error.what());
    return nullptr;
  }
}

void ReturnSegment(void* /*context*/, void* segment, size_t /*bytes*/,
                   int device) {
  auto& leases = The<Leases>();
  std::unique_lock lock(leases.mutex);
  const auto lease = leases.of_segment.extract(segment);
  lock.unlock();
  try {
    const c10::cuda::CUDAGuard on_device(device);
    lease.mapped().source->raw_delete(segment);
  } catch (const std::exception& error) {
    TORCH_WARN("blockyard: a MemPool's allocator failed: ", error.what());
  }
}

}  // namespace

Pool::Pool(c10::DeviceIndex device, Source source,
           std::function<void(blockyard_pool)> on_create)
    : device_(device),
      source_(std::move(source)),
      on_create_(std::move(on_create)),
      needs_segments_(source_ != nullptr) {}

Pool::~Pool() {
  // This fails only in a forked child, where there is nothing to release.
  for (const auto& [key, part] : parts_)
    blockyard_pool_release(nullptr, device_, part);
}

bool Pool::is_unused() {
  const std::lock_guard lock(mutex_);
  return parts_.empty();
}

void Pool::PreferSegments() {
  const std::lock_guard lock(mutex_);
  prefers_segments_ = true;
}

bool Pool::KeepToSegments() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(needs_segments_, true)) return false;
  bool has_pages = false;
  for (const auto& [key, part] : parts_) {
    if (key.first != BLOCKYARD_BACKING_PAGES) continue;
    has_pages = true;
    Check(blockyard_internal_set_pausable(device_, part, false));
  }
  return has_pages;
}

void Pool::StopSplitting() {
  const std::lock_guard lock(mutex_);
  TORCH_CHECK(parts_.empty() || !splits_,
              "blockyard: a memory pool cannot stop splitting once it is used");
  splits_ = false;
  needs_segments_ = true;
}

blockyard_pool Pool::Part(int tag) {
  const std::lock_guard lock(mutex_);
  if (needs_segments_) tag = 0;
  const bool wants_pages =
      !needs_segments_ && !prefers_segments_ && Settings::uses_pages();
  const int backing = tag != 0 || wants_pages ? BLOCKYARD_BACKING_PAGES
                                              : BLOCKYARD_BACKING_SEGMENTS;
  if (const auto found = parts_.find({backing, tag}); found != parts_.end())
    return found->second;

  blockyard_pool_options options = {.struct_size = sizeof(options),
                                    .backing = backing,
                                    .locked = 1,
                                    .whole_segments = splits_ ? 0 : 1};
  if (source_ != nullptr) {
    options.allocate = LeaseSegment;
    options.deallocate = ReturnSegment;
    options.context = const_cast<Source*>(&source_);
  }
  blockyard_pool part = 0;
  Check(blockyard_pool_create(nullptr, &part, device_, &options));
  parts_[{backing, tag}] = part;
  on_create_(part);
  Check(blockyard_internal_set_pausable(device_, part, true));
  if (tag != 0) Check(blockyard_internal_add_to_tag(tag, device_, part));
  return part;
}

std::optional<int32_t> Pool::SourceOrder(const void* segment) {
  auto& leases = The<Leases>();
  const std::lock_guard lock(leases.mutex);
  const auto found = leases.of_segment.find(segment);
  if (found == leases.of_segment.end()) return std::nullopt;
  return found->second.order;
}

}  // namespace blockyard::shim
