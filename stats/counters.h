#ifndef BLOCKYARD_STATS_COUNTERS_H_
#define BLOCKYARD_STATS_COUNTERS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/base/optimization.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/ids.h"

namespace blockyard::internal {

// A quantity that rises and falls, by kind of block and in all.
class Gauge {
 public:
  struct Reading {
    uint64_t current = 0;
    uint64_t peak = 0;
    uint64_t added = 0;
    uint64_t removed = 0;
  };

  void Add(SizeKind kind, uint64_t amount) {
    Level& level = levels_[kind];
    level.current += amount;
    level.added += amount;
    if (ABSL_PREDICT_FALSE(level.current > level.peak))
      level.peak = level.current;
    if (ABSL_PREDICT_FALSE(current() > peak_)) peak_ = current();
  }
  void Remove(SizeKind kind, uint64_t amount) {
    levels_[kind].current -= amount;
  }

  uint64_t current() const {
    return levels_[kSmall].current + levels_[kLarge].current;
  }
  uint64_t peak() const { return peak_; }
  Reading Read(SizeKind kind) const;
  Reading ReadAll() const;

  void ResetPeak();
  void ResetTotals();

 private:
  struct Level {
    uint64_t current = 0;
    uint64_t peak = 0;
    uint64_t added = 0;
  };

  std::array<Level, 2> levels_;
  uint64_t peak_ = 0;
  // `current` when the totals were last reset.
  std::array<uint64_t, 2> carried_ = {};
};

// The stats of one device, or of pinned memory. docs/stats.md defines them.
struct Counters {
  struct Peaks {
    uint64_t requested_bytes = 0;
    uint64_t reserved_bytes = 0;
    uint64_t spilled_bytes = 0;
  };

  Gauge blocks;
  Gauge requested_bytes;
  Gauge allocated_bytes;
  Gauge active_bytes;  // Allocated or pending.
  Gauge pending_blocks;
  Gauge pending_bytes;
  Gauge reserved_bytes;
  Gauge spilled_bytes;  // Host pages.
  Gauge paused_bytes;
  Gauge segments;  // Segments and pages held from the driver.

  uint64_t device_allocations = 0;
  uint64_t device_frees = 0;
  uint64_t driver_calls = 0;
  uint64_t page_moves = 0;
  uint64_t view_reuses = 0;
  uint64_t stream_waits = 0;
  uint64_t device_waits = 0;
  uint64_t retries = 0;
  uint64_t failures = 0;
  uint64_t spills = 0;

  // The state of the moment, which no reset touches.
  uint64_t has_limit = 0;
  uint64_t limit_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t largest_free_bytes = 0;
  uint64_t spilled_live_bytes = 0;
  uint64_t backup_bytes = 0;
  uint64_t address_bytes = 0;
  uint64_t mappings = 0;
  uint64_t events = 0;
  uint64_t streams = 0;
  uint64_t pages_unavailable = 0;

  // Spent on getting, moving and giving back memory. No reset touches it.
  uint64_t mapping_nanoseconds = 0;
  Peaks peaks_before_reset;

  // SIZE_MAX means no limit.
  void SetLimit(size_t bytes) {
    has_limit = bytes == SIZE_MAX ? 0 : 1;
    limit_bytes = bytes == SIZE_MAX ? 0 : bytes;
  }
  // Those of the whole run, however often ResetPeaks was called.
  Peaks OverallPeaks() const;
  void ResetPeaks();
  void ResetTotals();

  // Names are those of torch.cuda.memory_stats, where it has the stat.
  void ForEach(absl::FunctionRef<void(std::string_view name, uint64_t value)>
                   visit) const;
  absl::StatusOr<uint64_t> Get(std::string_view name) const;
};

// The stats of one pool. Its blocks are counted on request, which keeps that
// work off the hit path, so only their current levels are known.
struct PoolCounters {
  Gauge reserved_bytes;
  Gauge blocks;
  Gauge requested_bytes;
  Gauge allocated_bytes;
  Gauge active_bytes;

  // Whether the stat `name` needs the blocks to be counted.
  static bool IsAboutBlocks(std::string_view name) {
    return !name.starts_with("reserved_bytes.");
  }

  void ForEach(absl::FunctionRef<void(std::string_view name, uint64_t value)>
                   visit) const;
  absl::StatusOr<uint64_t> Get(std::string_view name) const;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_COUNTERS_H_
