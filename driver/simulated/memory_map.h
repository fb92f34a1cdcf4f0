#ifndef BLOCKYARD_DRIVER_SIMULATED_MEMORY_MAP_H_
#define BLOCKYARD_DRIVER_SIMULATED_MEMORY_MAP_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/range.h"
#include "driver/simulated/scheduler.h"
#include "driver/simulated/violations.h"
#include "driver/types.h"

namespace blockyard::internal::simulated {

struct Mapping {
  enum class Kind : uint8_t { kSegment, kPage, kPinned, kRegistered };

  Kind kind = Kind::kSegment;
  Range range;
  Address physical = 0;
  int device = 0;
  PageHandle page = {};        // Pages only.
  std::vector<int> accessors;  // Pages only.
  // Each timeline's last step that uses these addresses.
  absl::flat_hash_map<TimelineId, uint64_t> users;

  bool on_host() const {
    return kind == Kind::kPinned || kind == Kind::kRegistered;
  }
  Range physical_range() const { return {physical, range.bytes}; }
  // The physical bytes behind this mapping's share of `addresses`.
  Range Translate(Range addresses) const;
};

// What lies behind each address that the driver knows.
class MemoryMap {
 public:
  MemoryMap(const Scheduler& scheduler, Violations& violations)
      : scheduler_(scheduler), violations_(violations) {}

  // Requires that it overlaps no other.
  void Insert(Mapping mapping);
  void Erase(Address begin) { mappings_.erase(begin); }

  // These two give null if there is none.
  Mapping* Containing(Address address);
  Mapping* StartingAt(Address address, Mapping::Kind kind);
  std::vector<Mapping*> Overlapping(Range range);
  // The mappings that hold all of `range`: one, or a run of pages. Otherwise
  // none.
  std::vector<Mapping*> Covering(Range range);

  void AddUser(Mapping& mapping, Epoch epoch) const;
  // Reports `action` unless the host has seen the end of all work that uses
  // `mapping`, or of that on `device`.
  void ExpectIdle(const Mapping& mapping, std::string_view action,
                  std::optional<int> device = std::nullopt);

 private:
  const Scheduler& scheduler_;
  Violations& violations_;
  std::map<Address, Mapping> mappings_;
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_MEMORY_MAP_H_
