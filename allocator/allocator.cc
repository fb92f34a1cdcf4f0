// The allocator's life and settings, and the calls that name a device.

#include "allocator/allocator.h"

#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/heap.h"
#include "allocator/options.h"
#include "allocator/types.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "stats/counters.h"
#include "stats/snapshot.h"
#include "stream/known_streams.h"

namespace blockyard::internal {
namespace {

// Pinned memory as a device: the host's RAM, with the streams of the GPUs.
absl::StatusOr<DeviceInfo> DescribeHeap(Driver& driver, int device) {
  if (device != kHostDevice) return driver.Describe(device);
  BLOCKYARD_ASSIGN_OR_RETURN(DeviceInfo info, driver.Describe(0));
  info.total_bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) *
                     static_cast<size_t>(sysconf(_SC_PAGESIZE));
  info.page_granularity = 0;
  return info;
}

}  // namespace

Allocator::Allocator(Driver& driver, Options options)
    : driver_(driver),
      device_count_(driver.device_count()),
      services_(std::make_unique<HeapServices>(driver)),
      heaps_(device_count_ + 1),
      options_(std::move(options)) {}

Allocator::~Allocator() {
  if (fork_.in_child()) {
    std::ignore = services_.release();  // The parent's, as are the heaps.
    return;
  }
  for (const std::atomic<Heap*>& heap : heaps_) delete heap.load();
  services_->known_streams.ForEach([this](const KnownStream& known) {
    if (known.owned) driver_.DestroyStream(known.stream).IgnoreError();
  });
}

Options Allocator::options() const {
  if (fork_.in_child()) return options_;
  const std::scoped_lock lock(mutex_);
  return options_;
}

absl::Status Allocator::Configure(std::string_view text) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  const std::scoped_lock lock(mutex_);
  BLOCKYARD_ASSIGN_OR_RETURN(Options changed, ParseOptions(text, options_));
  if (options_.driver.empty() && changed.driver == driver_.name()) {
    changed.driver.clear();
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckLiveChange(options_, changed));
  const std::vector<Heap*> heaps = Heaps();
  options_ = std::move(changed);
  for (Heap* heap : heaps) heap->Configure(options_);
  return absl::OkStatus();
}

absl::Status Allocator::CheckProcess() const {
  if (!fork_.in_child()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked after the GPU was first used, and cannot use "
      "it; start child processes with spawn or exec");
}

absl::Status Allocator::CheckDevice(int device,
                                    std::string_view argument) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  if (device >= 0 && device < device_count_) return absl::OkStatus();
  return absl::OutOfRangeError(
      SafeFormat("%s is %d, but the devices are numbered 0 to %d",
                 std::string(argument), device, device_count_ - 1));
}

absl::Status Allocator::CheckDeviceOrHost(int device) const {
  return device == kHostDevice ? CheckProcess() : CheckDevice(device);
}

int Allocator::AmbientDevice() const {
  if (const std::optional<int> current = driver_.CurrentDevice()) {
    return *current;
  }
  for (int device = 0; device < device_count_; ++device) {
    if (ExistingHeap(device) != nullptr) return device;
  }
  return 0;
}

absl::StatusOr<Heap*> Allocator::HeapFor(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  if (Heap* heap = ExistingHeap(device)) return heap;
  const std::scoped_lock lock(mutex_);
  if (Heap* heap = ExistingHeap(device)) return heap;
  BLOCKYARD_ASSIGN_OR_RETURN(const DeviceInfo info,
                             DescribeHeap(driver_, device));
  auto heap =
      std::make_unique<Heap>(driver_, device, info, options_, *services_);
  heaps_[device == kHostDevice ? device_count_ : device] = heap.get();
  return heap.release();
}

std::vector<Heap*> Allocator::Heaps() const {
  std::vector<Heap*> heaps;
  for (Heap* heap : heaps_) {
    if (heap != nullptr) heaps.push_back(heap);
  }
  return heaps;
}

absl::Status Allocator::SetLimit(int device, size_t bytes) {
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, HeapFor(device));
  heap->SetLimit(bytes);
  return absl::OkStatus();
}

absl::Status Allocator::EmptyCache(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  Heap* heap = ExistingHeap(device);
  if (heap == nullptr) return absl::OkStatus();
  services_->observers.Notify(
      {.kind = Event::Kind::kEmptyCache, .device = device});
  return heap->EmptyCache();
}

absl::StatusOr<Counters> Allocator::Stats(int device) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  if (Heap* heap = ExistingHeap(device)) return heap->Stats();
  const Options now = options();
  const Limit& limit = device == kHostDevice ? now.host_limit : now.limit;
  Counters counters;
  if (limit != Limit()) {
    BLOCKYARD_ASSIGN_OR_RETURN(const DeviceInfo info,
                               DescribeHeap(driver_, device));
    counters.limit_bytes = limit.Resolve(info.total_bytes);
  }
  return counters;
}

absl::Status Allocator::ResetPeaks(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  if (Heap* heap = ExistingHeap(device)) heap->ResetPeaks();
  return absl::OkStatus();
}

absl::Status Allocator::ResetTotals(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  if (Heap* heap = ExistingHeap(device)) heap->ResetTotals();
  return absl::OkStatus();
}

absl::StatusOr<DeviceSnapshot> Allocator::TakeSnapshot(int device) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckDeviceOrHost(device));
  if (Heap* heap = ExistingHeap(device)) return heap->TakeSnapshot();
  return DeviceSnapshot{.device = device};
}

absl::StatusOr<Snapshot> Allocator::TakeSnapshot() const {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  Snapshot snapshot = {.driver = std::string(driver_.name())};
  for (Heap* heap : Heaps()) snapshot.devices.push_back(heap->TakeSnapshot());
  return snapshot;
}

absl::StatusOr<PoolId> Allocator::CreatePool(int device, PoolOptions options) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, HeapFor(device));
  return heap->CreatePool(std::move(options));
}

absl::Status Allocator::ReleasePool(int device, PoolId pool) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, HeapFor(device));
  return heap->ReleasePool(pool);
}

absl::Status Allocator::SetPageAccess(int device, int accessor, bool allowed) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(accessor, "accessor"));
  if (accessor == device) {
    return absl::InvalidArgumentError("a device is not its own peer");
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Heap * heap, HeapFor(device));
  return heap->SetPageAccess(accessor, allowed);
}

void Allocator::SetOutOfMemoryCallback(OutOfMemoryCallback callback) {
  if (fork_.in_child()) return;
  const std::scoped_lock lock(mutex_);
  on_out_of_memory_.swap(callback);
}

absl::Status Allocator::AddObserver(Observer observer) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  return services_->observers.Add(observer);
}

absl::Status Allocator::RemoveObserver(Observer observer) {
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  return services_->observers.Remove(observer);
}

}  // namespace blockyard::internal
