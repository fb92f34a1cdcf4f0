#include "api/torch/history.h"

#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/ApproximateClock.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "api/torch/pool_table.h"
#include "api/torch/support.h"

namespace blockyard::shim {
namespace {

time_t MicrosecondsNow() { return c10::getTime() / 1000; }

template <typename Entry>
void Append(std::deque<Entry>& entries, Entry entry, size_t max_entries) {
  entries.push_back(std::move(entry));
  while (entries.size() > std::max<size_t>(max_entries, 1)) entries.pop_front();
}

std::vector<History::Home> HomesOf(const BlockInfo& block) {
  std::vector<History::Home> homes;
  Check(blockyard_internal_torch_visit_parts(
      block.ptr,
      [](void* all, void* ptr, size_t bytes) {
        static_cast<std::vector<History::Home>*>(all)->push_back({ptr, bytes});
      },
      &homes));
  return homes;
}

}  // namespace

TraceEntry MakeEntry(TraceEntry::Action action, int device, const void* ptr,
                     size_t bytes, void* stream, blockyard_pool pool,
                     Stack stack) {
  const History::Labels& labels = History::labels();
  TraceEntry entry(
      action, static_cast<c10::DeviceIndex>(device),
      reinterpret_cast<size_t>(ptr), bytes, static_cast<cudaStream_t>(stream),
      The<PoolTable>().NameOf(device, pool), c10::getApproximateTime(),
      std::move(stack),
      labels.compile_contexts.empty() ? "N/A" : labels.compile_contexts.back());
  release::SetUserMetadata(entry, labels.user_metadata);
  return entry;
}

TraceEntry BlockEntry(TraceEntry::Action action, const BlockInfo& block,
                      Stack stack) {
  return MakeEntry(action, block.device, block.ptr, block.requested_bytes,
                   block.stream, block.pool, std::move(stack));
}

History::Labels& History::labels() {
  // Tensors are also freed after a thread's own objects have been destroyed.
  static thread_local bool exiting = false;
  struct Owned : Labels {
    ~Owned() { exiting = true; }
  };
  if (exiting) return The<Labels>();
  static thread_local Owned labels;
  return labels;
}

void History::Configure(Options options, bool clear) {
  const std::lock_guard lock(mutex_);
  SetWanted(options.enabled || !trackers_->empty());
  options_ = options.enabled ? std::move(options) : Options();
  if (clear || !options_.enabled) {
    traces_.clear();
    annotations_.clear();
  }
  if (!options_.enabled) {
    block_stacks_.clear();
    segment_stacks_.clear();
  }
}

bool History::is_enabled() {
  if (!is_wanted()) return false;
  const std::lock_guard lock(mutex_);
  return options_.enabled;
}

bool History::has_trackers() {
  const std::lock_guard lock(mutex_);
  return !trackers_->empty();
}

void History::AddTracker(caching::AllocatorTraceTracker tracker) {
  const std::lock_guard lock(mutex_);
  SetWanted(true);
  auto more = std::make_shared<Trackers>(*trackers_);
  more->push_back(std::move(tracker));
  trackers_ = std::move(more);
}

Stack History::TakeStack(caching::RecordContext level) {
  std::unique_lock lock(mutex_);
  const caching::CreateContextFn take =
      options_.when >= level ? options_.take_stack : nullptr;
  lock.unlock();
  return take == nullptr ? nullptr : take();
}

void History::NoteAllocated(const BlockInfo& block, const Stack& stack) {
  if (stack != nullptr) {
    const std::lock_guard lock(mutex_);
    if (options_.enabled) block_stacks_[block.ptr] = stack;
  }
  Note(BlockEntry(TraceEntry::ALLOC, block, stack), HomesOf(block));
}

void History::NoteFreed(const BlockInfo& block) {
  Stack stack = TakeStack(caching::RecordContext::ALL);
  {
    const std::lock_guard lock(mutex_);
    auto allocation = block_stacks_.extract(block.ptr);
    if (stack == nullptr && !allocation.empty()) stack = allocation.mapped();
  }
  // blockyard does not say when recorded streams have finished with a block.
  Note(BlockEntry(TraceEntry::FREE_REQUESTED, block, stack));
  Note(BlockEntry(TraceEntry::FREE_COMPLETED, block, stack), HomesOf(block));
}

void History::Note(TraceEntry entry, std::vector<Home> homes) {
  TellTrackers(entry);
  const std::lock_guard lock(mutex_);
  if (!options_.enabled ||
      std::ranges::count(options_.skipped, entry.action_) != 0) {
    return;
  }
  if (options_.when < caching::RecordContext::ALLOC) entry.context_ = nullptr;
  auto& trace = traces_[entry.device_];
  entry.time_.t_ = MicrosecondsNow();
  Append(trace, Entry{std::move(entry), std::move(homes)},
         options_.max_entries);
}

void History::Annotate(
    const std::vector<std::pair<std::string, std::string>>& fields) {
  if (!is_enabled()) return;
  Annotation annotation(c10::cuda::current_device(), /*time=*/0);
  for (const auto& [name, value] : fields) {
    annotation.recordUserMetadata(name, value);
  }
  const std::lock_guard lock(mutex_);
  annotation.time_.t_ = MicrosecondsNow();
  Append(annotations_, std::move(annotation), options_.max_entries);
}

Stack History::StackOfBlock(const void* ptr) {
  return Find(block_stacks_, ptr);
}

Stack History::StackOfSegment(const void* base) {
  return Find(segment_stacks_, base);
}

std::vector<History::Entry> History::Trace(c10::DeviceIndex device) {
  const std::lock_guard lock(mutex_);
  return {traces_[device].begin(), traces_[device].end()};
}

std::vector<Annotation> History::Annotations() {
  const std::lock_guard lock(mutex_);
  return {annotations_.begin(), annotations_.end()};
}

void History::Observe(void* self, const blockyard_event* event) {
  if (event->device == BLOCKYARD_HOST) return;
  try {
    static_cast<History*>(self)->NoteMapping(*event);
  } catch (const std::exception& error) {
    TORCH_WARN("blockyard: a trace tracker failed: ", error.what());
  }
}

void History::NoteMapping(const blockyard_event& event) {
  const bool is_alias = event.kind == BLOCKYARD_EVENT_ALIAS ||
                        event.kind == BLOCKYARD_EVENT_UNALIAS;
  if (!is_alias && event.kind != BLOCKYARD_EVENT_RESERVE &&
      event.kind != BLOCKYARD_EVENT_RELEASE) {
    return;
  }
  const bool arrives = event.kind == BLOCKYARD_EVENT_RESERVE ||
                       event.kind == BLOCKYARD_EVENT_ALIAS;
  TraceEntry entry =
      MakeEntry(arrives ? TraceEntry::SEGMENT_ALLOC : TraceEntry::SEGMENT_FREE,
                event.device, event.ptr, event.bytes, event.stream, event.pool,
                labels().call);
  if (event.backing == BLOCKYARD_BACKING_PAGES) {
    entry.action_ =
        arrives ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_UNMAP;
    entry.stream_ = nullptr;  // A run of pages serves any number of streams.
  }
  // An alias reserves nothing, so it has no place in the history.
  if (is_alias) {
    TellTrackers(entry);
    return;
  }
  // The level STATE is only for the stacks of live blocks.
  if (const std::lock_guard lock(mutex_);
      arrives && options_.when >= caching::RecordContext::ALLOC) {
    segment_stacks_[event.ptr] = entry.context_;
  } else {
    segment_stacks_.erase(event.ptr);
  }
  Note(std::move(entry));
}

void History::TellTrackers(const TraceEntry& entry) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Trackers> trackers = trackers_;
  lock.unlock();
  for (const auto& tracker : *trackers) tracker(entry);
}

void History::SetWanted(bool wanted) {
  if (wanted == wanted_) return;
  Check(wanted ? blockyard_add_observer(nullptr, Observe, this)
               : blockyard_remove_observer(nullptr, Observe, this));
  wanted_ = wanted;
}

Stack History::Find(const Stacks& stacks, const void* ptr) {
  const std::lock_guard lock(mutex_);
  const auto found = stacks.find(ptr);
  return found == stacks.end() ? nullptr : found->second;
}

}  // namespace blockyard::shim
