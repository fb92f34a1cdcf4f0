#ifndef BLOCKYARD_TESTS_PROPERTIES_LEDGER_H_
#define BLOCKYARD_TESTS_PROPERTIES_LEDGER_H_

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "base/range.h"
#include "driver/types.h"
#include "tests/properties/model.h"

namespace blockyard::internal {

// To the ledger, a device's host pages are another device's pages.
inline int SpillOf(int device) { return -2 - device; }

// What the driver has handed out, by the driver's own account.
class Ledger {
 public:
  // Charges later pages and segments to `pool`.
  void ChargeTo(const ModelPool* pool) { pool_ = pool; }
  // A segment may pass from a pool that has ended to the one under `block`.
  void ChargeUnder(Address block) {
    const auto after = mappings_.upper_bound(block);
    if (after != mappings_.begin()) std::prev(after)->second->pool = pool_;
  }

  void AddSegment(int device, Range range) {
    mappings_[range.begin] = Add(device, range.bytes);
  }
  void RemoveSegment(Address address) {
    Remove(*mappings_.extract(address).mapped());
  }
  void AddPage(int device, PageHandle page, size_t bytes) {
    pages_[page] = Add(device, bytes);
  }
  void RemovePage(PageHandle page) { Remove(*pages_.extract(page).mapped()); }
  // A page that is swapped for another stays with its pool.
  void Map(Address at, PageHandle page) {
    mappings_[at] = pages_.at(page);
    if (at == unmapped_.first) mappings_[at]->pool = unmapped_.second;
  }
  void Unmap(Address at) {
    const auto mapping = mappings_.extract(at);
    if (swapping_) unmapped_ = {at, mapping.mapped()->pool};
  }
  void SetSwapping(bool swapping) {
    swapping_ = swapping;
    unmapped_ = {};
  }

  size_t bytes(int device) { return bytes_[device]; }
  // The most that `device` has grown to since the last call; 0 if it has not.
  size_t TakeGrowth(int device) { return std::exchange(grown_to_[device], 0); }

  // The bytes of the pages and segments of `device` that lie under `ranges`, or
  // whose pool keeps all its memory.
  size_t HeldBytes(int device, const std::vector<Range>& ranges) const {
    std::set<const Unit*> held;
    for (const auto& [address, unit] : mappings_) {
      if (unit->pool != nullptr && unit->pool->keeps_memory()) {
        held.insert(unit.get());
      }
    }
    for (const Range range : ranges) {
      for (auto at =
               std::make_reverse_iterator(mappings_.lower_bound(range.end()));
           at != mappings_.rend() &&
           at->first + at->second->bytes > range.begin;
           ++at) {
        held.insert(at->second.get());
      }
    }
    size_t total = 0;
    for (const Unit* unit : held) {
      total += unit->device == device ? unit->bytes : 0;
    }
    return total;
  }

 private:
  // A page or a segment.
  struct Unit {
    int device = 0;
    size_t bytes = 0;
    const ModelPool* pool = nullptr;
  };

  std::shared_ptr<Unit> Add(int device, size_t bytes) {
    grown_to_[device] = std::max(grown_to_[device], bytes_[device] += bytes);
    return std::make_shared<Unit>(Unit{device, bytes, pool_});
  }
  void Remove(const Unit& unit) { bytes_[unit.device] -= unit.bytes; }

  const ModelPool* pool_ = nullptr;
  bool swapping_ = false;
  std::pair<Address, const ModelPool*> unmapped_;
  std::map<PageHandle, std::shared_ptr<Unit>> pages_;
  std::map<Address, std::shared_ptr<Unit>> mappings_;
  std::map<int, size_t> bytes_;
  std::map<int, size_t> grown_to_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_PROPERTIES_LEDGER_H_
