#include "trace/reserved_history.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "base/status_macros.h"
#include "trace/read_limits.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

using Event = ReservedHistory::Event;
using Kind = Event::Kind;

// Adds to a running total, which stays far from overflow.
absl::Status AddTo(int64_t& total, uint64_t bytes, int sign) {
  if (bytes <= Row::kMaxBytes) {
    total += sign * static_cast<int64_t>(bytes);
    if (std::cmp_less_equal(std::max(total, -total), Row::kMaxBytes)) {
      return absl::OkStatus();
    }
  }
  return OverLimit(Row::kMaxBytes, "bytes in segments");
}

bool AreSimultaneous(const Event& one, const Event& other) {
  return one.microseconds != 0 && one.microseconds == other.microseconds;
}

// Whether `mapping` is of just that block, at just that time.
bool Matches(const Event& mapping, const Event& block) {
  constexpr uint64_t kBlockMultiple = 512;
  return AreSimultaneous(mapping, block) && mapping.address == block.address &&
         mapping.bytes - block.bytes < kBlockMultiple;
}

bool IsUnmapOfFreed(const Event& event, const Event& before) {
  return event.kind == Kind::kUnmap && before.kind == Kind::kFree &&
         Matches(event, before);
}

}  // namespace

absl::Status ReservedHistory::Add(const Event& event) {
  if (event.kind == Kind::kMap || event.kind == Kind::kUnmap) {
    const int sign = event.kind == Kind::kMap ? 1 : -1;
    BLOCKYARD_RETURN_IF_ERROR(AddTo(sum_of_changes_, event.bytes, sign));
    changes_.push_back(sign * static_cast<int64_t>(event.bytes));
  } else if (event.kind == Kind::kAlloc && changes_.empty()) {
    addresses_before_changes_.insert(event.address);
  }
  LookForMoves(event);
  latest_ = {event, latest_[0], latest_[1]};
  return absl::OkStatus();
}

void ReservedHistory::LookForMoves(const Event& event) {
  const Event& before = latest_[0];
  const bool is_unmap_of_freed = IsUnmapOfFreed(event, before);
  const bool is_other_unmap = event.kind == Kind::kUnmap && !is_unmap_of_freed;
  if (is_other_unmap && AreSimultaneous(event, before)) {
    closing_bytes_ += static_cast<int64_t>(event.bytes);
  } else {
    closing_bytes_ = 0;
    closing_follows_unmap_ = is_other_unmap;
  }

  if (is_unmap_of_freed) {
    invented_.push_back(changes_.size() - 1);
    if (map_of_last_freed_.has_value())
      invented_.push_back(*map_of_last_freed_);
  } else if (event.kind == Kind::kFree) {
    const auto map = maps_of_live_.extract(event.address);
    map_of_last_freed_ =
        map.empty() ? std::nullopt : std::optional(map.mapped());
  } else if (event.kind == Kind::kMap) {
    if (before.kind == Kind::kUnmap && AreSimultaneous(event, before)) {
      ++maps_with_unmaps_;
    }
  } else if (event.kind == Kind::kAlloc && before.kind == Kind::kMap &&
             Matches(before, event)) {
    maps_of_live_[event.address] = changes_.size() - 1;
    // One moved block came within a microsecond of another's going.
    if (IsUnmapOfFreed(latest_[1], latest_[2]) &&
        AreSimultaneous(before, latest_[1])) {
      --maps_with_unmaps_;
    }
  }
}

absl::Status ReservedHistory::AddSegmentAtEnd(uint64_t address,
                                              uint64_t bytes) {
  segments_[address] = bytes;
  return AddTo(bytes_at_end_, bytes, 1);
}

bool ReservedHistory::IsInSegmentAtEnd(uint64_t address) const {
  const auto after = segments_.upper_bound(address);
  return after != segments_.begin() &&
         address - std::prev(after)->first < std::prev(after)->second;
}

std::optional<int64_t> ReservedHistory::DropInventedChanges() {
  if (maps_with_unmaps_ > 0) return 0;
  for (const size_t index : invented_) changes_[index] = 0;
  if (closing_bytes_ == 0) return 0;
  int64_t moved_bytes = 0;
  for (const auto& [address, index] : maps_of_live_) {
    // A moved block is shown as a segment of its own.
    const auto segment = segments_.find(address);
    if (segment != segments_.end() &&
        std::cmp_equal(segment->second, changes_[index])) {
      moved_bytes += std::exchange(changes_[index], 0);
    }
  }
  if (moved_bytes > closing_bytes_) return std::nullopt;
  return closing_follows_unmap_ ? moved_bytes : closing_bytes_;
}

std::optional<ReservedHistory::Levels> ReservedHistory::Finish() && {
  // Memory has come and gone, in events that the history leaves out.
  if (changes_.empty() &&
      !absl::c_all_of(addresses_before_changes_, [&](uint64_t address) {
        return IsInSegmentAtEnd(address);
      })) {
    return std::nullopt;
  }
  const std::optional<int64_t> invented_bytes = DropInventedChanges();
  if (!invented_bytes.has_value()) return std::nullopt;

  int64_t growth = 0;
  int64_t most = 0;
  int64_t least = 0;
  for (const int64_t change : changes_) {
    // Without the invented changes, the sum may be any other.
    if (!AddTo(growth, std::abs(change), change < 0 ? -1 : 1).ok()) {
      return std::nullopt;
    }
    most = std::max(most, growth);
    least = std::min(least, growth);
  }
  const int64_t at_start =
      std::max(bytes_at_end_ - growth - *invented_bytes, -least);
  return Levels{.at_start = static_cast<uint64_t>(at_start),
                .peak = static_cast<uint64_t>(at_start + most)};
}

}  // namespace blockyard::internal
