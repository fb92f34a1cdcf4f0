#ifndef BLOCKYARD_TESTS_PROPERTIES_ORACLE_H_
#define BLOCKYARD_TESTS_PROPERTIES_ORACLE_H_

#include <cstddef>
#include <map>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "base/range.h"
#include "tests/properties/model.h"
#include "tests/properties/watched_driver.h"

namespace blockyard::internal {

// Judges the allocator by the program's model and the driver's ledger. Races
// and memory taken from under work are found by the simulated driver itself.
class Oracle {
 public:
  Oracle(const Model& model, WatchedDriver& driver)
      : model_(model), driver_(driver) {}

  // A new block is aligned, mapped, and shares no physical byte with another.
  absl::Status Admit(Range block);
  void Dismiss(Range block);

  // No device has grown past its limit since the last call.
  absl::Status CheckLimits();
  // The counters equal a recount.
  absl::Status CheckCounters(const Allocator& allocator, int device);
  // The snapshot's spans are tiled, sum to the counters and show each block.
  absl::Status CheckSnapshot(const Allocator& allocator, int device);
  // The allocator finds each block from an address inside it.
  absl::Status CheckLookups(const Allocator& allocator);

  // These two do not hold during a capture. Held memory is each page or segment
  // under a block that is live or that a graph keeps, and all that of a locked
  // or captured pool.
  // A request is refused only if, rounded up to 2 MiB, it does not fit beside
  // the held memory.
  absl::Status CheckRefusal(int device, size_t bytes);
  // Emptying the cache leaves only held memory.
  absl::Status CheckEmptied(int device);
  // No more than `keep_bytes` is unused, or nothing more could have gone.
  absl::Status CheckTrimmed(const Allocator& allocator, int device,
                            size_t keep_bytes);

 private:
  size_t HeldBytes(int device);
  // After a fault, memory may be half given back until the cache is emptied.
  bool IsExact() const { return driver_.faults_caused() == 0; }

  const Model& model_;
  WatchedDriver& driver_;
  std::map<Address, Address> physical_ends_;  // Of live blocks, by beginning.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_PROPERTIES_ORACLE_H_
