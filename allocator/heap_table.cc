#include "allocator/heap_table.h"

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/heap/heap.h"
#include "allocator/options.h"
#include "base/format.h"
#include "base/host_memory.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "stats/counters.h"
#include "stream/known_streams.h"

namespace blockyard::internal {

namespace {

// Pinned memory as a device: the host's RAM, with the streams of the GPUs.
absl::StatusOr<DeviceInfo> DescribeHeap(Driver& driver, int device) {
  if (device != kHostDevice) return driver.Describe(device);
  BLOCKYARD_ASSIGN_OR_RETURN(DeviceInfo info, driver.Describe(0));
  info.total_bytes = HostMemoryBytes();
  info.has_host_pages = false;
  info.page_granularity = 0;
  return info;
}

absl::Status NoHostPagesError(int device) {
  return absl::UnimplementedError(SafeFormat(
      "option spill: device %d cannot map host memory as pages, which needs "
      "working virtual memory and CUDA 12.2 (driver 535) or later",
      device));
}

}  // namespace

absl::Status CheckDriverServes(Driver& driver, const Options& options) {
  if (!options.spill.has_value()) return absl::OkStatus();
  for (int device = 0; device < driver.device_count(); ++device) {
    BLOCKYARD_ASSIGN_OR_RETURN(const DeviceInfo info, driver.Describe(device));
    if (!info.has_host_pages) return NoHostPagesError(device);
  }
  return absl::OkStatus();
}

HeapTable::HeapTable(Driver& driver, Options options)
    : driver_(driver),
      device_count_(driver.device_count()),
      heaps_(device_count_ + 1),
      services_(driver),
      options_(std::move(options)) {}

HeapTable::~HeapTable() {
  for (const std::atomic<Heap*>& heap : heaps_) delete heap.load();
  services_.known_streams.ForEach([this](const KnownStream& known) {
    if (known.owned) driver_.DestroyStream(known.stream).IgnoreError();
  });
}

// In a forked child the mutex may be held by a thread that is gone.
Options HeapTable::options() const ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (fork_.in_child()) return options_;
  const ScopedLock lock(mutex_);
  return options_;
}

absl::Status HeapTable::Configure(std::string_view text) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  const ScopedLock lock(mutex_);
  BLOCKYARD_ASSIGN_OR_RETURN(Options changed, ParseOptions(text, options_));
  if (options_.driver.empty() && changed.driver == driver_.name()) {
    changed.driver.clear();
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckLiveChange(options_, changed));
  if (changed.spill.has_value() && !options_.spill.has_value()) {
    BLOCKYARD_RETURN_IF_ERROR(CheckDriverServes(driver_, changed));
    for (int device = 0; device < device_count_; ++device) {
      if (Existing(device) != nullptr && !driver_.PagesWork(device))
        return NoHostPagesError(device);
    }
  }
  if (changed.limit != options_.limit) early_limits_.clear();
  options_ = changed;
  ForEach([&changed](Heap& heap) { heap.Configure(changed); });
  return absl::OkStatus();
}

absl::Status HeapTable::CheckProcess() const {
  if (!fork_.in_child()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked after the GPU was first used, and cannot use "
      "it; start child processes with spawn or exec");
}

absl::Status HeapTable::CheckDevice(int device,
                                    std::string_view argument) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  if (device >= 0 && device < device_count_) return absl::OkStatus();
  return absl::OutOfRangeError(
      SafeFormat("%s is %d, but the devices are numbered 0 to %d",
                 std::string(argument), device, device_count_ - 1));
}

absl::Status HeapTable::CheckDeviceOrHost(int device) const {
  return device == kHostDevice ? CheckProcess() : CheckDevice(device);
}

int HeapTable::AmbientDevice() const {
  if (const std::optional<int> current = driver_.CurrentDevice()) {
    return *current;
  }
  for (int device = 0; device < device_count_; ++device) {
    if (Existing(device) != nullptr && driver_.IsActive(device)) return device;
  }
  // A new context would cost a device that the program never uses much memory.
  for (int device = 0; device < device_count_; ++device) {
    if (driver_.IsActive(device)) return device;
  }
  return 0;
}

absl::Status HeapTable::SetLimit(int device, size_t bytes) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  if (device != kHostDevice) {
    const ScopedLock lock(mutex_);
    if (Existing(device) == nullptr) {
      early_limits_[device] = bytes;
      return absl::OkStatus();
    }
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, Get(device));
  heap->SetLimit(bytes);
  return absl::OkStatus();
}

absl::StatusOr<Heap*> HeapTable::Get(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  if (Heap* heap = Existing(device)) return heap;
  const ScopedLock lock(mutex_);
  if (Heap* heap = Existing(device)) return heap;
  BLOCKYARD_ASSIGN_OR_RETURN(DeviceInfo info, DescribeHeap(driver_, device));
  if (info.page_granularity > 0 && !driver_.PagesWork(device)) {
    if (options_.spill.has_value()) return NoHostPagesError(device);
    info.page_granularity = 0;
    info.has_host_pages = false;
  }
  auto heap =
      std::make_unique<Heap>(driver_, device, info, options_, services_);
  if (const auto early = early_limits_.extract(device))
    heap->SetLimit(early.mapped());
  heaps_[device == kHostDevice ? device_count_ : device] = heap.get();
  return heap.release();
}

void HeapTable::ForEach(absl::FunctionRef<void(Heap&)> visit) const {
  for (Heap* heap : heaps_) {
    if (heap != nullptr) visit(*heap);
  }
}

absl::StatusOr<Counters> HeapTable::StatsOfUnused(int device) const {
  const ScopedLock lock(mutex_);
  const Limit& limit =
      device == kHostDevice ? options_.host_limit : options_.limit;
  Counters counters;
  if (const auto early = early_limits_.find(device);
      early != early_limits_.end()) {
    counters.SetLimit(early->second);
  } else if (limit != Limit()) {
    BLOCKYARD_ASSIGN_OR_RETURN(const DeviceInfo info,
                               DescribeHeap(driver_, device));
    counters.SetLimit(limit.Resolve(info.total_bytes));
  }
  return counters;
}

}  // namespace blockyard::internal
