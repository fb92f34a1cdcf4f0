#ifndef BLOCKYARD_TESTS_PROPERTIES_EVENT_CHECKER_H_
#define BLOCKYARD_TESTS_PROPERTIES_EVENT_CHECKER_H_

#include <cstddef>
#include <map>
#include <mutex>

#include "absl/status/status.h"
#include "allocator/types.h"
#include "base/range.h"

namespace blockyard::internal {

// Follows an allocator by its events alone, from its first call on, and checks
// that each makes sense after those before it. Thread-safe.
class EventChecker {
 public:
  absl::Status Hear(const Event& event);
  size_t live_blocks() const;

 private:
  using Ranges = std::map<Address, Address>;  // Ends, by beginning.

  // Gives what is wrong with the event, or null.
  const char* Apply(Event::Kind kind, Range range);

  mutable std::mutex mutex_;
  Ranges mapped_;  // Neighbours are merged.
  Ranges live_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_PROPERTIES_EVENT_CHECKER_H_
