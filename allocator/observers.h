#ifndef BLOCKYARD_ALLOCATOR_OBSERVERS_H_
#define BLOCKYARD_ALLOCATOR_OBSERVERS_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "allocator/types.h"
#include "base/mutex.h"

namespace blockyard::internal {

// Those who are told of events. Thread-safe, and telling them takes no lock.
//
// An exception cannot undo what an observer is being told, so it never keeps
// the others from hearing.
class Observers {
 public:
  bool empty() const { return in_use_.load(std::memory_order_relaxed) == 0; }

  absl::Status Add(Observer observer);
  absl::Status Remove(Observer observer);
  // Gives the first exception that an observer threw, if any.
  std::exception_ptr Notify(const Event& event) const noexcept;
  // Tells each observer of each event once, however many threads or nested
  // calls pass the same `progress`, which starts at 0.
  void NotifyOnce(absl::Span<const Event> events,
                  std::atomic<size_t>& progress) const noexcept;

 private:
  static constexpr size_t kMaxObservers = 16;

  std::exception_ptr NotifySlot(size_t slot, const Event& event) const noexcept;

  std::atomic<uint32_t> in_use_ = 0;  // A bit for each slot.
  std::array<std::atomic<const Observer*>, kMaxObservers> slots_ = {};

  Mutex mutex_;
  // All there have ever been, as Notify may still be reading a removed one.
  std::list<Observer> observers_ ABSL_GUARDED_BY(mutex_);
};

inline std::exception_ptr Observers::Notify(const Event& event) const noexcept {
  std::exception_ptr first;
  for (uint32_t left = in_use_; left != 0; left &= left - 1) {
    std::exception_ptr thrown = NotifySlot(std::countr_zero(left), event);
    if (thrown != nullptr && first == nullptr) first = std::move(thrown);
  }
  return first;
}

inline std::exception_ptr Observers::NotifySlot(
    size_t slot, const Event& event) const noexcept {
  const Observer& observer = *slots_[slot];
  try {
    observer.notify(observer.context, event);
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_OBSERVERS_H_
