#ifndef BLOCKYARD_ALLOCATOR_MEMORY_BUDGET_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_BUDGET_H_

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "stats/counters.h"

namespace blockyard::internal {

// Decides whether a heap may take more memory from the driver. Memory counts
// from when a thread sets out to get it until the driver has it back.
class Budget {
 public:
  // Counts bytes that a thread is getting, for as long as it lives.
  class Promise {
   public:
    Promise(Budget& budget, size_t bytes) : budget_(budget), bytes_(bytes) {
      assert(bytes <= budget.Room());
      budget_.promised_bytes_ += bytes_;
    }
    Promise(const Promise&) = delete;
    Promise& operator=(const Promise&) = delete;
    ~Promise() { budget_.promised_bytes_ -= bytes_; }

   private:
    Budget& budget_;
    const size_t bytes_;
  };

  // `reserved_bytes` counts what the heap holds, and must outlive this.
  Budget(size_t total_bytes, const Gauge& reserved_bytes)
      : total_bytes_(total_bytes), reserved_bytes_(reserved_bytes) {}

  // SIZE_MAX means no limit.
  size_t limit() const { return limit_; }
  void set_limit(size_t bytes) { limit_ = bytes; }
  // The most that the heap can ever hold.
  size_t capacity() const {
    return std::min(limit_, total_bytes_ + callers_bytes_);
  }
  // Segments from a caller's own function count against the limit, but not
  // against the device: the caller may take their memory away and keep the
  // addresses, as inference engines do while they sleep.
  void AddCallersBytes(size_t bytes) { callers_bytes_ += bytes; }
  void RemoveCallersBytes(size_t bytes) { callers_bytes_ -= bytes; }
  size_t promised_bytes() const { return promised_bytes_; }

  size_t Room() const {
    return Excess(capacity(), reserved_bytes_.current() + promised_bytes_);
  }
  // How far the heap is above a limit that has been lowered.
  size_t Overdraft() const { return Excess(reserved_bytes_.current(), limit_); }

  // Notes what the driver says is free on the device.
  void NoteDeviceRoom(size_t free_bytes) {
    seen_bytes_ = reserved_bytes_.current() + free_bytes;
  }
  // What is free on the device, if others have not changed since.
  size_t SeenRoom() const {
    return Excess(seen_bytes_, reserved_bytes_.current());
  }
  // Like capacity, but less what others were last seen to hold. They may let go
  // of it, so this only guides the policy and refuses nothing.
  size_t expected_capacity() const { return std::min(capacity(), seen_bytes_); }

 private:
  const size_t total_bytes_;
  const Gauge& reserved_bytes_;
  size_t limit_ = SIZE_MAX;
  size_t promised_bytes_ = 0;
  size_t callers_bytes_ = 0;
  size_t seen_bytes_ = SIZE_MAX;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_BUDGET_H_
