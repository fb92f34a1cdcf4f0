#include "allocator/observers.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "allocator/types.h"
#include "base/mutex.h"

namespace blockyard::internal {

absl::Status Observers::Add(Observer observer) {
  const ScopedLock lock(mutex_);
  const auto slot = static_cast<size_t>(std::countr_one(in_use_.load()));
  if (slot == kMaxObservers) {
    return absl::InvalidArgumentError(
        absl::StrCat("there are ", kMaxObservers, " observers already"));
  }
  auto kept = std::ranges::find(observers_, observer);
  if (kept == observers_.end()) kept = observers_.insert(kept, observer);
  slots_[slot] = &*kept;
  in_use_ |= uint32_t{1} << slot;
  return absl::OkStatus();
}

absl::Status Observers::Remove(Observer observer) {
  const ScopedLock lock(mutex_);
  for (uint32_t left = in_use_; left != 0; left &= left - 1) {
    const int slot = std::countr_zero(left);
    if (*slots_[slot] == observer) {
      in_use_ &= ~(uint32_t{1} << slot);
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError("no such observer has been added");
}

void Observers::NotifyOnce(absl::Span<const Event> events,
                           std::atomic<size_t>& progress) const noexcept {
  for (size_t turn = progress++; turn < events.size() * kMaxObservers;
       turn = progress++) {
    const size_t slot = turn % kMaxObservers;
    if ((in_use_ >> slot & 1) != 0)
      NotifySlot(slot, events[turn / kMaxObservers]);
  }
}

}  // namespace blockyard::internal
