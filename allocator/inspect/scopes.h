#ifndef BLOCKYARD_ALLOCATOR_INSPECT_SCOPES_H_
#define BLOCKYARD_ALLOCATOR_INSPECT_SCOPES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/hash/hash.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/mutex.h"
#include "stats/snapshot.h"

namespace blockyard::internal {

// Counts requested bytes under the name that their thread last pushed. It
// observes the allocator only from the first push, so a program without scopes
// pays nothing. Thread-safe.
class Scopes {
 public:
  static constexpr size_t kMaxNameBytes = 1024;
  static constexpr size_t kMaxNames = 65536;
  static constexpr size_t kMaxDepth = 1024;

  // `allocator` must outlive this.
  explicit Scopes(Allocator& allocator);
  Scopes(const Scopes&) = delete;
  Scopes& operator=(const Scopes&) = delete;
  ~Scopes();

  absl::Status Push(std::string_view name);
  absl::Status Pop();
  // This thread's innermost scope, or null. The name lasts as long as this.
  const std::string* CurrentName() const;

  void ResetPeaks(int device);
  // The allocator's snapshot, with the scopes filled in.
  absl::StatusOr<Snapshot> TakeSnapshot() const;

 private:
  // The usage of a scope, by device. Nodes never move.
  using Scope = std::map<int, ScopeSnapshot>;
  using NamedScope = std::pair<const std::string, Scope>;
  using BlockKey = std::pair<int, uint64_t>;  // The device and the block's id.

  // What a thread knows without the lock. It has no destructor, as a thread
  // may allocate while it exits.
  struct ThreadState {
    uint64_t thread = 0;
    uint64_t owner = 0;  // The serial_ that `innermost` is valid for.
    NamedScope* innermost = nullptr;
  };

  static ThreadState& ThisThread();
  static void Notify(void* context, const Event& event);
  NamedScope* Innermost() const;
  void Charge(const Event& allocation);
  void Refund(const Event& free);
  std::vector<ScopeSnapshot> UsageOf(int device) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Allocator& allocator_;
  const uint64_t serial_;

  mutable Mutex mutex_;
  bool observing_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<std::string, Scope> scopes_ ABSL_GUARDED_BY(mutex_);
  // By thread. None is empty. Abseil's tables do not survive a failed growth.
  std::unordered_map<uint64_t, std::vector<NamedScope*>> stacks_
      ABSL_GUARDED_BY(mutex_);
  std::unordered_map<BlockKey, ScopeSnapshot*, absl::Hash<BlockKey>> blocks_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_INSPECT_SCOPES_H_
