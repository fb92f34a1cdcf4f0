#ifndef BLOCKYARD_TRACE_CALL_QUEUE_H_
#define BLOCKYARD_TRACE_CALL_QUEUE_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <new>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/optimization.h"
#include "absl/base/thread_annotations.h"
#include "base/mutex.h"
#include "base/quiet_thread.h"
#include "base/range.h"
#include "base/spin_lock.h"

namespace blockyard::internal {

// Keeps the work of an observer off the threads that allocate. They only queue
// their calls, and a thread hands those to a sink moments later, in order.
//
// Thread-safe. Must not be used or destroyed in a forked child. Aligned, so
// that callers share no cache line with what the sink works on.
template <typename Call>
class alignas(ABSL_CACHELINE_SIZE) CallQueue {
 public:
  // Never runs twice at once. After it has returned false or run out of host
  // memory, calls are dropped.
  using Sink = std::function<bool(std::span<const Call>)>;

  // A caller that gets this far ahead of the sink drains the queue itself.
  static constexpr size_t kMaxQueued = size_t{1} << 18;

  // `activity`, such as "recording", is for the warning when memory runs out.
  CallQueue(const char* activity, std::chrono::milliseconds delay, Sink sink)
      : activity_(activity),
        delay_(delay),
        sink_(std::move(sink)),
        thread_(StartQuietThread([this] {
          while (AwaitCalls()) Drain();
        })) {}
  CallQueue(const CallQueue&) = delete;
  CallQueue& operator=(const CallQueue&) = delete;
  ~CallQueue() { Stop(); }

  bool has_failed() const { return failed_.load(std::memory_order_relaxed); }

  void Push(const Call& call) {
    if (has_failed()) return;
    size_t queued = 0;
    bool stopped = false;
    try {
      const ScopedLock lock(queue_lock_);
      queue_.push_back(call);
      queued = queue_.size();
      stopped = stopped_;
      // The sink's core had this memory last.
      PrefetchToWrite(ToPointer(ToAddress(&queue_.back()) + kPrefetchBytes));
    } catch (const std::bad_alloc&) {
      GiveUp();
    }
    if (stopped || queued >= kMaxQueued) {
      Drain();
    } else if (queued == 1) {
      changed_.notify_one();
    }
  }

  // Hands over all that is queued, on this thread.
  void Drain() {
    const ScopedLock sink_lock(sink_mutex_);
    {
      const ScopedLock lock(queue_lock_);
      batch_.swap(queue_);
    }
    try {
      if (!failed_ && !sink_(batch_)) failed_ = true;
    } catch (const std::bad_alloc&) {
      GiveUp();
    }
    batch_.clear();
  }

  // Ends the thread and drains the queue. Later calls are handed over at once.
  void Stop() {
    {
      const ScopedLock lock(queue_lock_);
      if (std::exchange(stopped_, true)) return;
    }
    changed_.notify_one();
    thread_.join();
    Drain();
  }

 private:
  static constexpr size_t kPrefetchBytes = 512;

  static void PrefetchToWrite(const void* address) {
#ifdef __x86_64__
    // Here the builtin only prefetches to read, which leaves the line shared.
    asm("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
  }

  void GiveUp() {
    if (failed_.exchange(true)) return;
    std::fprintf(stderr, "blockyard: stopped %s: out of host memory\n",
                 activity_);
  }

  // Waits until the queue has had calls for delay_. False once it is stopped.
  bool AwaitCalls() {
    const ScopedLock lock(queue_lock_);
    while (!stopped_ && queue_.empty()) changed_.wait(queue_lock_);
    const auto due = std::chrono::steady_clock::now() + delay_;
    while (!stopped_) {
      if (changed_.wait_until(queue_lock_, due) == std::cv_status::timeout) {
        break;
      }
    }
    return !stopped_;
  }

  const char* const activity_;
  const std::chrono::milliseconds delay_;
  std::atomic<bool> failed_ = false;

  Mutex sink_mutex_;  // Taken before queue_lock_.
  const Sink sink_;
  std::vector<Call> batch_ ABSL_GUARDED_BY(sink_mutex_);

  SpinLock queue_lock_;
  std::condition_variable_any changed_;
  std::vector<Call> queue_ ABSL_GUARDED_BY(queue_lock_);
  bool stopped_ ABSL_GUARDED_BY(queue_lock_) = false;

  std::thread thread_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_CALL_QUEUE_H_
