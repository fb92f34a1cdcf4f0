#ifndef BLOCKYARD_TRACE_RESERVED_HISTORY_H_
#define BLOCKYARD_TRACE_RESERVED_HISTORY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"

namespace blockyard::internal {

// Works out what a device of a PyTorch snapshot had reserved, backwards from
// the segments at its end.
//
// blockyard 0.1.0 invented events for a block of moved pages, which reserve
// nothing: a map just before its allocation, an unmap just after its free, and
// at the very end an unmap for each of its parts if it is still live. Each has
// the time of its neighbour. They are left out here. Later releases also unmap
// the parts before that map and map them after that unmap, so theirs add up.
class ReservedHistory {
 public:
  struct Event {
    enum class Kind : uint8_t { kOther, kAlloc, kFree, kMap, kUnmap };

    Kind kind = Kind::kOther;
    uint64_t address = 0;
    uint64_t bytes = 0;
    uint64_t microseconds = 0;  // 0 if the snapshot does not say.
  };
  struct Levels {
    uint64_t at_start = 0;
    uint64_t peak = 0;
  };

  // Takes all of the device's events, in order.
  absl::Status Add(const Event& event);
  absl::Status AddSegmentAtEnd(uint64_t address, uint64_t bytes);
  // Nothing if the snapshot does not show them.
  std::optional<Levels> Finish() &&;

 private:
  void LookForMoves(const Event& event);
  bool IsInSegmentAtEnd(uint64_t address) const;
  // Zeroes the changes that 0.1.0 invented, but for those at the very end,
  // whose bytes it gives. Nothing if they cannot be told from true ones.
  std::optional<int64_t> DropInventedChanges();

  std::vector<int64_t> changes_;  // In reserved bytes, by each map and unmap.
  int64_t sum_of_changes_ = 0;
  std::array<Event, 3> latest_;  // The newest first.
  // Indexes in changes_: of the map just before each live block's allocation,
  // by its address; of that of the block freed last; of all that look invented.
  absl::flat_hash_map<uint64_t, size_t> maps_of_live_;
  std::optional<size_t> map_of_last_freed_;
  std::vector<size_t> invented_;
  size_t maps_with_unmaps_ = 0;  // Which only later releases write.
  // The latest unmaps that have the time of the event before them, and whether
  // that event is a true unmap, so that some of them may be true as well.
  int64_t closing_bytes_ = 0;
  bool closing_follows_unmap_ = false;
  absl::flat_hash_set<uint64_t> addresses_before_changes_;
  std::map<uint64_t, uint64_t> segments_;  // Their bytes, by address.
  int64_t bytes_at_end_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_RESERVED_HISTORY_H_
