#ifndef BLOCKYARD_ALLOCATOR_HEAP_NAP_H_
#define BLOCKYARD_ALLOCATOR_HEAP_NAP_H_

#include <chrono>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/memory/unlocked_action.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// Lets other threads have the lock for a moment.
class Nap final : public UnlockedAction {
 public:
  absl::Status Run(CountedDriver /*driver*/) override {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    return absl::OkStatus();
  }
  absl::StatusOr<Block*> Commit(absl::Status /*result*/) override {
    return nullptr;
  }
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_NAP_H_
