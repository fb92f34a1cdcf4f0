#ifndef BLOCKYARD_DRIVER_SIMULATED_INTERVAL_MAP_H_
#define BLOCKYARD_DRIVER_SIMULATED_INTERVAL_MAP_H_

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include "base/range.h"

namespace blockyard::internal::simulated {

// Gives values to disjoint ranges of addresses.
template <typename Value>
class IntervalMap {
 public:
  void Erase(Range range) {
    if (range.bytes == 0) return;
    const auto first = SplitAt(range.begin);
    entries_.erase(first, SplitAt(range.end()));
  }

  void Assign(Range range, Value value) {
    if (range.bytes == 0) return;
    const auto first = SplitAt(range.begin);
    entries_.emplace_hint(entries_.erase(first, SplitAt(range.end())),
                          range.begin, Entry{range.end(), std::move(value)});
  }

  // The lowest part of `range` that has a value.
  std::optional<std::pair<Range, Value>> First(Range range) const {
    auto it = entries_.upper_bound(range.begin);
    if (it != entries_.begin() && std::prev(it)->second.end > range.begin) --it;
    if (it == entries_.end() || it->first >= range.end()) return std::nullopt;
    const Address begin = std::max(it->first, range.begin);
    const Address end = std::min(it->second.end, range.end());
    return std::pair(Range{begin, end - begin}, it->second.value);
  }

  // Calls `update(Value&)` on each part of `range`, giving gaps the default.
  template <typename Function>
  void Update(Range range, Function update) {
    SplitAt(range.end());
    auto it = SplitAt(range.begin);
    for (Address at = range.begin; at < range.end(); at = it++->second.end) {
      if (it == entries_.end() || it->first != at) {
        const Address end = it == entries_.end()
                                ? range.end()
                                : std::min(it->first, range.end());
        it = entries_.emplace_hint(it, at, Entry{end, Value{}});
      }
      update(it->second.value);
    }
  }

 private:
  struct Entry {
    Address end;
    Value value;
  };

  // Returns the first entry from `address` on, after splitting any across it.
  auto SplitAt(Address address) {
    const auto next = entries_.lower_bound(address);
    if (next == entries_.begin()) return next;
    Entry& before = std::prev(next)->second;
    if (before.end <= address) return next;
    const auto tail = entries_.emplace_hint(next, address, before);
    before.end = address;
    return tail;
  }

  std::map<Address, Entry> entries_;
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_INTERVAL_MAP_H_
