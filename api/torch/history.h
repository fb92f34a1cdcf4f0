#ifndef BLOCKYARD_API_TORCH_HISTORY_H_
#define BLOCKYARD_API_TORCH_HISTORY_H_

#include <atomic>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "api/torch/core.h"

namespace blockyard::shim {

// Memory history, and the trackers that follow it as it happens. Thread-safe.
// Taking a stack needs Python's lock, so it is never done under mutex_.
class History {
 public:
  struct Options {
    bool enabled = false;
    caching::CreateContextFn take_stack = nullptr;
    size_t max_entries = 1;
    caching::RecordContext when = caching::RecordContext::NEVER;
    std::vector<TraceEntry::Action> skipped;
  };

  struct Home {
    void* ptr = nullptr;
    size_t bytes = 0;
  };
  struct Entry {
    TraceEntry shown;
    // For the allocation or free of a moved block: where its memory comes from.
    std::vector<Home> homes;
  };

  // What this thread adds to each of its entries.
  struct Labels {
    std::vector<std::string> compile_contexts;
    std::string user_metadata;
    Stack call;  // That of the call under way; see CallStack.
  };

  // Whether there is a history or a tracker to tell.
  static bool is_wanted() { return wanted_.load(std::memory_order_relaxed); }
  static Labels& labels();

  void Configure(Options options, bool clear);
  bool is_enabled();
  bool has_trackers();
  void AddTracker(caching::AllocatorTraceTracker tracker);

  // This thread's stack, if the options ask for stacks at `level`.
  Stack TakeStack(caching::RecordContext level);
  void NoteAllocated(const BlockInfo& block, const Stack& stack);
  // Call before the block is freed.
  void NoteFreed(const BlockInfo& block);
  // For any other entry. Times are in microseconds since 1970.
  void Note(TraceEntry entry, std::vector<Home> homes = {});
  void Annotate(const std::vector<std::pair<std::string, std::string>>& fields);

  Stack StackOfBlock(const void* ptr);
  Stack StackOfSegment(const void* base);
  std::vector<Entry> Trace(c10::DeviceIndex device);
  std::vector<Annotation> Annotations();

 private:
  using Trackers = std::vector<caching::AllocatorTraceTracker>;
  using Stacks = std::unordered_map<const void*, Stack>;

  static void Observe(void* self, const blockyard_event* event);
  void NoteMapping(const blockyard_event& event);
  void TellTrackers(const TraceEntry& entry);
  // Requires mutex_.
  void SetWanted(bool wanted);
  Stack Find(const Stacks& stacks, const void* ptr);

  static inline std::atomic<bool> wanted_ = false;

  std::mutex mutex_;
  Options options_;
  // Replaced, never changed, so that trackers can run outside the lock.
  std::shared_ptr<const Trackers> trackers_ = std::make_shared<Trackers>();
  std::map<c10::DeviceIndex, std::deque<Entry>> traces_;
  std::deque<Annotation> annotations_;
  Stacks block_stacks_;
  Stacks segment_stacks_;
};

// While it lives, the memory that this thread gets from the driver or gives
// back is entered in the history with this thread's present stack.
class CallStack {
 public:
  // Takes a stack only if the options ask for stacks at `level`.
  explicit CallStack(caching::RecordContext level)
      : outer_(std::exchange(History::labels().call,
                             The<History>().TakeStack(level))) {}
  CallStack(const CallStack&) = delete;
  CallStack& operator=(const CallStack&) = delete;
  ~CallStack() { History::labels().call = std::move(outer_); }

 private:
  Stack outer_;
};

// An entry for this thread, now.
TraceEntry MakeEntry(TraceEntry::Action action, int device, const void* ptr,
                     size_t bytes, void* stream = nullptr,
                     blockyard_pool pool = BLOCKYARD_POOL_DEFAULT,
                     Stack stack = nullptr);
TraceEntry BlockEntry(TraceEntry::Action action, const BlockInfo& block,
                      Stack stack);

}  // namespace blockyard::shim

#endif  // BLOCKYARD_API_TORCH_HISTORY_H_
