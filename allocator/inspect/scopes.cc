#include "allocator/inspect/scopes.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/format.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "stats/escape.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

// Unlike an address or a thread id, it never comes back.
uint64_t NewSerial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

Scopes::Scopes(Allocator& allocator)
    : allocator_(allocator), serial_(NewSerial()) {
  allocator_.SetScopeSource([this](int device) {
    const ScopedLock lock(mutex_);
    return UsageOf(device);
  });
}

Scopes::~Scopes() {
  allocator_.SetScopeSource(nullptr);
  if (observing_) allocator_.RemoveObserver({Notify, this}).IgnoreError();
}

Scopes::ThreadState& Scopes::ThisThread() {
  thread_local constinit ThreadState state;
  if (state.thread == 0) state.thread = NewSerial();
  return state;
}

absl::Status Scopes::Push(std::string_view name) {
  BLOCKYARD_RETURN_IF_ERROR(allocator_.CheckProcess());
  if (name.empty() || name.size() > kMaxNameBytes) {
    return absl::InvalidArgumentError(
        SafeFormat("a scope's name must have 1 to %d bytes, not %d",
                   kMaxNameBytes, name.size()));
  }
  const std::string text = EscapeInvalidUtf8(name);
  ThreadState& state = ThisThread();
  const ScopedLock lock(mutex_);
  if (scopes_.size() == kMaxNames && !scopes_.contains(text)) {
    return absl::InvalidArgumentError(
        SafeFormat("there are %d scope names already", kMaxNames));
  }
  if (!observing_) {
    BLOCKYARD_RETURN_IF_ERROR(allocator_.AddObserver({Notify, this}));
    observing_ = true;
  }
  const auto stack = stacks_.find(state.thread);
  if (stack != stacks_.end() && stack->second.size() == kMaxDepth) {
    return absl::InvalidArgumentError(SafeFormat(
        "scopes nest %d deep already; is a pop missing?", kMaxDepth));
  }
  NamedScope* const scope = &*scopes_.try_emplace(text).first;
  if (stack == stacks_.end()) {
    stacks_.emplace(state.thread, std::vector{scope});
  } else {
    stack->second.push_back(scope);
  }
  state.owner = 0;
  return absl::OkStatus();
}

absl::Status Scopes::Pop() {
  // A child may leave a scope that its parent entered.
  if (!allocator_.CheckProcess().ok()) return absl::OkStatus();
  ThreadState& state = ThisThread();
  const ScopedLock lock(mutex_);
  const auto stack = stacks_.find(state.thread);
  if (stack == stacks_.end()) {
    return absl::FailedPreconditionError("this thread has no scope to pop");
  }
  stack->second.pop_back();
  if (stack->second.empty()) stacks_.erase(stack);
  state.owner = 0;
  return absl::OkStatus();
}

Scopes::NamedScope* Scopes::Innermost() const {
  ThreadState& state = ThisThread();
  if (state.owner != serial_) {
    const ScopedLock lock(mutex_);
    const auto stack = stacks_.find(state.thread);
    state.innermost = stack == stacks_.end() ? nullptr : stack->second.back();
    state.owner = serial_;
  }
  return state.innermost;
}

const std::string* Scopes::CurrentName() const {
  const NamedScope* scope = Innermost();
  return scope == nullptr ? nullptr : &scope->first;
}

void Scopes::Notify(void* context, const Event& event) {
  auto& scopes = *static_cast<Scopes*>(context);
  if (event.kind == Event::Kind::kFree) scopes.Refund(event);
  try {
    if (event.kind == Event::Kind::kAllocate) scopes.Charge(event);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // The block is live already, so it goes without a scope.
  }
}

void Scopes::Charge(const Event& allocation) {
  NamedScope* scope = Innermost();
  if (scope == nullptr) return;
  const ScopedLock lock(mutex_);
  ScopeSnapshot& usage = scope->second[allocation.device];
  if (usage.name.empty()) usage.name = scope->first;
  blocks_[{allocation.device, allocation.id}] = &usage;
  usage.current_bytes += allocation.range.bytes;
  usage.peak_bytes = std::max(usage.peak_bytes, usage.current_bytes);
}

void Scopes::Refund(const Event& free) {
  const ScopedLock lock(mutex_);
  const auto block = blocks_.find({free.device, free.id});
  if (block == blocks_.end()) return;
  block->second->current_bytes -= free.range.bytes;
  blocks_.erase(block);
}

void Scopes::ResetPeaks(int device) {
  const ScopedLock lock(mutex_);
  for (auto& [name, scope] : scopes_) {
    if (const auto usage = scope.find(device); usage != scope.end()) {
      usage->second.peak_bytes = usage->second.current_bytes;
    }
  }
}

std::vector<ScopeSnapshot> Scopes::UsageOf(int device) const {
  std::vector<ScopeSnapshot> usages;
  for (const auto& [name, scope] : scopes_) {
    const auto usage = scope.find(device);
    if (usage != scope.end()) usages.push_back(usage->second);
  }
  return usages;
}

absl::StatusOr<Snapshot> Scopes::TakeSnapshot() const {
  BLOCKYARD_RETURN_IF_ERROR(allocator_.CheckProcess());
  // Held throughout, so that no block of the snapshot loses its scope.
  const ScopedLock lock(mutex_);
  BLOCKYARD_ASSIGN_OR_RETURN(Snapshot snapshot, allocator_.TakeSnapshot());
  for (DeviceSnapshot& device : snapshot.devices) {
    device.scopes = UsageOf(device.device);
    for (PoolSnapshot& pool : device.pools) {
      for (SpanSnapshot& span : pool.spans) {
        for (BlockSnapshot& block : span.blocks) {
          const auto usage = blocks_.find({device.device, block.id});
          if (usage != blocks_.end()) block.scope = usage->second->name;
        }
      }
    }
  }
  return snapshot;
}

}  // namespace blockyard::internal
