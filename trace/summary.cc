#include "trace/summary.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stats/counters.h"
#include "trace/pytorch_model/shadow.h"
#include "trace/summary_text.h"

namespace blockyard::internal {
namespace {

// Waking the thread is a system call, so that should be rare.
constexpr std::chrono::milliseconds kDelay(50);

// PyTorch keeps the blocks of each stream in each private pool apart.
uint64_t StreamAndPool(const Event& event) {
  constexpr int kAddressBits = 48;
  const uint64_t stream = StreamRef{.handle = event.stream}.is_legacy()
                              ? 0
                              : ToAddress(event.stream);
  const uint64_t pool = event.pool <= kLegacyPool ? 0 : event.pool;
  return stream ^ (pool << kAddressBits);
}

Estimate EstimateOf(const pytorch_model::Shadow& shadow) {
  return {.peak_reserved_bytes = shadow.usage().peak_reserved_bytes,
          .ran_out_under = shadow.ran_out_under()};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Summary>> Summary::Start(Allocator& allocator) {
  std::vector<size_t> device_bytes;
  for (int device = 0; device < allocator.driver().device_count(); ++device) {
    BLOCKYARD_ASSIGN_OR_RETURN(const DeviceInfo info,
                               allocator.driver().Describe(device));
    device_bytes.push_back(info.total_bytes);
  }
  std::unique_ptr<Summary> summary(
      new Summary(allocator, std::move(device_bytes)));
  BLOCKYARD_RETURN_IF_ERROR(allocator.AddObserver({Notify, summary.get()}));
  return summary;
}

Summary::Summary(Allocator& allocator, std::vector<size_t> device_bytes)
    : allocator_(allocator),
      device_bytes_(std::move(device_bytes)),
      start_(std::chrono::steady_clock::now()),
      devices_(device_bytes_.size()),
      queue_("estimating for the summary", kDelay,
             [this](std::span<const Call> calls) {
               Follow(calls);
               return true;
             }) {}

Summary::~Summary() { allocator_.RemoveObserver({Notify, this}).IgnoreError(); }

void Summary::Notify(void* context, const Event& event) {
  if (event.device == kHostDevice) return;
  auto& summary = *static_cast<Summary*>(context);
  const auto queue = [&](Call::Kind kind) {
    summary.queue_.Push({kind, event.device, event.id, event.range.bytes,
                         StreamAndPool(event)});
  };
  switch (event.kind) {
    case Event::Kind::kAllocate:
      queue(Call::Kind::kAllocate);
      break;
    case Event::Kind::kFree:
      queue(Call::Kind::kFree);
      break;
    case Event::Kind::kEmptyCache:
      queue(Call::Kind::kEmptyCache);
      break;
    case Event::Kind::kOutOfMemory:
      queue(Call::Kind::kFail);
      break;
    // Observers do not hear of a new limit, so look whenever memory is mapped.
    case Event::Kind::kReserve:
    case Event::Kind::kAlias:
      summary.QueueLimit(event.device);
      break;
    default:
      break;
  }
}

void Summary::QueueLimit(int device) {
  const absl::StatusOr<Counters> stats = allocator_.Stats(device);
  uint64_t limit = device_bytes_[device];
  if (stats.ok() && stats->has_limit != 0) {
    limit = std::min(limit, stats->limit_bytes);
  }
  queue_.Push({.kind = Call::Kind::kLimit, .device = device, .bytes = limit});
}

void Summary::Follow(std::span<const Call> calls) {
  const ScopedLock lock(mutex_);
  for (const Call& call : calls) {
    Device& device = devices_[call.device];
    if (call.kind == Call::Kind::kFail) ++device.failures;
    for (pytorch_model::Shadow& shadow : device.shadows) {
      switch (call.kind) {
        case Call::Kind::kAllocate:
          shadow.Allocate(call.id, call.bytes, call.stream);
          break;
        case Call::Kind::kFree:
          shadow.Free(call.id);
          break;
        case Call::Kind::kEmptyCache:
        case Call::Kind::kFail:  // PyTorch empties its cache before it fails.
          shadow.EmptyCache();
          break;
        case Call::Kind::kLimit:
          shadow.set_limit(call.bytes);
          break;
      }
    }
  }
}

absl::StatusOr<std::string> Summary::Finish() {
  allocator_.RemoveObserver({Notify, this}).IgnoreError();
  queue_.Stop();
  std::string text;
  const ScopedLock lock(mutex_);
  for (int number = 0; std::cmp_less(number, devices_.size()); ++number) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Counters stats, allocator_.Stats(number));
    const Device& device = devices_[number];
    DeviceSummary summary = {
        .device = number,
        .peaks = stats.OverallPeaks(),
        .failures = device.failures,
        .mapping_time = std::chrono::nanoseconds(stats.mapping_nanoseconds),
        .whole_time = std::chrono::steady_clock::now() - start_};
    if (summary.peaks.requested_bytes == 0 && summary.failures == 0) continue;
    if (!queue_.has_failed()) {
      summary.pytorch = {EstimateOf(device.shadows[0]),
                         EstimateOf(device.shadows[1])};
    }
    text += SummaryText(summary);
  }
  return text;
}

}  // namespace blockyard::internal
