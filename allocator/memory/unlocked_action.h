#ifndef BLOCKYARD_ALLOCATOR_MEMORY_UNLOCKED_ACTION_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_UNLOCKED_ACTION_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// Work that may be slow or may run the caller's code, so that it must not hold
// the heap's lock. An action is planned under the lock, run without it, and
// committed under it. It is also destroyed under the lock, and then undoes
// whatever it has not committed.
class UnlockedAction {
 public:
  UnlockedAction() = default;
  UnlockedAction(const UnlockedAction&) = delete;
  UnlockedAction& operator=(const UnlockedAction&) = delete;
  virtual ~UnlockedAction() = default;

  // May touch only the action's own members, and what is thread-safe.
  virtual absl::Status Run(CountedDriver driver) = 0;
  // Takes what Run returned. Gives a block if the action has served a request,
  // and otherwise null.
  virtual absl::StatusOr<Block*> Commit(absl::Status result) = 0;

  // The time since BeginMapping, or 0 if Run has not called it.
  uint64_t MappingNanoseconds() const {
    if (!mapping_since_.has_value()) return 0;
    return std::chrono::nanoseconds(Clock::now() - *mapping_since_).count();
  }

 protected:
  // Says that the rest of Run gets memory, moves it or gives it back.
  void BeginMapping() { mapping_since_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<Clock::time_point> mapping_since_;
};

// What a step of a miss answers with. The default says that the step can do
// nothing for the request.
struct Answer {
  static Answer Found(Block* block) { return {.block = block}; }
  static Answer Do(std::unique_ptr<UnlockedAction> action) {
    return {.action = std::move(action)};
  }
  static Answer StartOver() { return {.start_over = true}; }

  bool is_nothing() const {
    return block == nullptr && action == nullptr && !start_over;
  }

  Block* block = nullptr;  // It serves the request, and is on no list.
  std::unique_ptr<UnlockedAction> action;
  // The step has changed something, so the earlier steps may now succeed.
  bool start_over = false;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_UNLOCKED_ACTION_H_
