#ifndef BLOCKYARD_DRIVER_SIMULATED_ADDRESS_SPACE_H_
#define BLOCKYARD_DRIVER_SIMULATED_ADDRESS_SPACE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"

namespace blockyard::internal::simulated {

// Hands out addresses in multiples of 2 MiB, and freed ones again at once. It
// keeps all that it takes from the host, so a stale pointer is recognised.
class AddressSpace {
 public:
  enum class Kind : uint8_t {
    kInvented,  // Above the host's own addresses.
    kReserved,  // The host's, with nothing behind them.
    kUsable,    // The host's, and readable and writable.
  };

  explicit AddressSpace(Kind kind) : kind_(kind) {}
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;
  ~AddressSpace();

  absl::StatusOr<Address> Allocate(size_t bytes);
  void Free(Range range);
  // Drops whatever has been mapped or written in `range`.
  absl::Status Reset(Range range) const;
  // Whether `address` is one of this space's, in use or not.
  bool Owns(Address address) const;

 private:
  absl::StatusOr<Range> TakeChunk(size_t bytes);
  void* MapBlank(Range range, int flags) const;
  void AddHole(Range hole);
  void RemoveHole(Range hole);

  const Kind kind_;
  std::map<Address, size_t> chunks_;
  std::map<Address, size_t> holes_;  // No two are neighbours.
  std::set<std::pair<size_t, Address>> holes_by_size_;
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_ADDRESS_SPACE_H_
