#include "allocator/memory/release_queue.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

namespace {

bool GoesToCaller(const Scrap& scrap) {
  return scrap.supplier != nullptr && scrap.supplier->runs_callers_code();
}

bool IsHeard(const Scrap& scrap) {
  return !scrap.event.has_value() &&
         (scrap.notice == nullptr || scrap.notice->heard);
}

bool WouldRuinCapture(const Scrap& scrap) {
  return scrap.supplier != nullptr || scrap.after_device_wait;
}

}  // namespace

// Gives back a batch of scrap in order, and stops at the first that must stay.
class ReleaseQueue::Disposal final : public UnlockedAction {
 public:
  explicit Disposal(ReleaseQueue& queue) : queue_(queue) {}
  ~Disposal() override {
    if (counted_) --queue_.disposals_;
    queue_.queue_.splice(queue_.queue_.begin(), batch_);
  }

  // Gives false if there is nothing to do.
  absl::StatusOr<bool> Plan() {
    BLOCKYARD_RETURN_IF_ERROR(queue_.TakeReady(batch_));
    if (batch_.empty()) return false;
    if (GoesToCaller(batch_.front())) {
      // The caller's function may ask for memory or wait for a thread that
      // does. So no request waits for it, and its segment stops counting now.
      queue_.TakeOffCounters(batch_.front());
    } else {
      counted_ = true;
      ++queue_.disposals_;
    }
    return true;
  }

  absl::Status Run(CountedDriver driver) override {
    if (std::ranges::any_of(batch_, &Scrap::after_device_wait)) {
      BLOCKYARD_ASSIGN_OR_RETURN(
          waited_, queue_.captures_.RunOutsideCaptures(queue_.device_, [&] {
            return driver->SynchronizeDevice(queue_.device_);
          }));
      if (!waited_) return absl::OkStatus();
    }
    BeginMapping();
    for (Scrap& scrap : batch_) {
      const auto dispose = [&] {
        return scrap.Dispose(driver, queue_.device_);
      };
      if (scrap.supplier == nullptr || GoesToCaller(scrap)) {
        BLOCKYARD_RETURN_IF_ERROR(dispose());
      } else {
        BLOCKYARD_ASSIGN_OR_RETURN(const bool ran,
                                   queue_.captures_.RunOutsideCaptures(
                                       queue_.CaptureScope(), dispose));
        if (!ran) break;
      }
      ++done_;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    if (waited_) ++queue_.counters_.device_waits;
    for (; done_ > 0; --done_) {
      queue_.TakeOffCounters(batch_.front());
      const std::function<void()> on_gone = std::move(batch_.front().on_gone);
      batch_.pop_front();
      if (on_gone) on_gone();
    }
    BLOCKYARD_RETURN_IF_ERROR(result);
    return nullptr;
  }

 private:
  ReleaseQueue& queue_;
  std::list<Scrap> batch_;
  size_t done_ = 0;
  bool counted_ = false;
  bool waited_ = false;
};

Scrap& ReleaseQueue::Add(Scrap scrap) {
  Scrap& added = queue_.emplace_back(std::move(scrap));
  leaving_bytes_ += added.reserved_bytes;
  return added;
}

void ReleaseQueue::Add(std::list<Scrap>& scrap) noexcept {
  for (const Scrap& added : scrap) leaving_bytes_ += added.reserved_bytes;
  queue_.splice(queue_.end(), scrap);
}

void ReleaseQueue::RequireDeviceWait() {
  for (Scrap& scrap : queue_) scrap.after_device_wait = !scrap.mappings.empty();
}

Scrap* ReleaseQueue::Salvage(const SegmentSupplier& supplier, size_t least,
                             size_t most) {
  for (Scrap& scrap : queue_) {
    if (scrap.supplier.get() == &supplier && IsHeard(scrap) &&
        least <= scrap.segment.bytes && scrap.segment.bytes <= most) {
      TakeOffCounters(scrap);
      return &scrap;
    }
  }
  return nullptr;
}

absl::StatusOr<std::unique_ptr<UnlockedAction>> ReleaseQueue::Next() {
  if (std::unique_ptr<UnlockedAction> telling = notifier_.Next())
    return telling;
  if (queue_.empty()) return nullptr;
  PostNewScrap();
  if (std::unique_ptr<UnlockedAction> telling = notifier_.Next())
    return telling;
  auto disposal = std::make_unique<Disposal>(*this);
  BLOCKYARD_ASSIGN_OR_RETURN(const bool planned, disposal->Plan());
  return planned ? std::move(disposal) : nullptr;
}

void ReleaseQueue::DisposeOfAll(CountedDriver driver) {
  for (Scrap& scrap : queue_) scrap.Dispose(driver, device_).IgnoreError();
  queue_.clear();
}

std::optional<int> ReleaseQueue::CaptureScope() const {
  if (device_ == kHostDevice) return std::nullopt;
  return device_;
}

void ReleaseQueue::PostNewScrap() {
  std::vector<Event> events;
  for (const Scrap& scrap : queue_) {
    if (scrap.event.has_value() && notifier_.has_observers()) {
      events.push_back(*scrap.event);
    }
  }
  Notifier::Draft draft = notifier_.DraftDeparture(std::move(events));
  for (Scrap& scrap : queue_) {
    if (scrap.event.has_value() && !draft.empty()) {
      scrap.notice = draft.front().notice;
    }
    scrap.event.reset();
  }
  notifier_.Post(std::move(draft));
}

absl::Status ReleaseQueue::TakeReady(std::list<Scrap>& batch) {
  std::optional<bool> capturing;
  // Addresses are freed only after all that was mapped at them has gone.
  bool mappings_remain = is_disposing();
  for (auto next = queue_.begin(); next != queue_.end();) {
    const auto scrap = next++;
    if (WouldRuinCapture(*scrap) && !capturing.has_value()) {
      BLOCKYARD_ASSIGN_OR_RETURN(capturing, IsCaptureUnderWay());
    }
    if (!IsHeard(*scrap) || (WouldRuinCapture(*scrap) && *capturing) ||
        (scrap->addresses.has_value() && mappings_remain)) {
      mappings_remain = mappings_remain || !scrap->mappings.empty();
      continue;
    }
    // A segment for the caller's function makes a batch of its own.
    if (GoesToCaller(*scrap) && !batch.empty()) break;
    batch.splice(batch.end(), queue_, scrap);
    if (GoesToCaller(*scrap)) break;
  }
  return absl::OkStatus();
}

void ReleaseQueue::TakeOffCounters(Scrap& scrap) {
  leaving_bytes_ -= scrap.reserved_bytes;
  counters_.reserved_bytes.Remove(scrap.kind,
                                  std::exchange(scrap.reserved_bytes, 0));
  counters_.spilled_bytes.Remove(scrap.kind,
                                 std::exchange(scrap.spilled_bytes, 0));
  counters_.segments.Remove(scrap.kind, scrap.units);
  counters_.device_frees += std::exchange(scrap.units, 0);
}

}  // namespace blockyard::internal
