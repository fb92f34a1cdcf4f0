#ifndef BLOCKYARD_DRIVER_SIMULATED_ACCESS_HISTORY_H_
#define BLOCKYARD_DRIVER_SIMULATED_ACCESS_HISTORY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "base/range.h"
#include "driver/simulated/interval_map.h"
#include "driver/simulated/scheduler.h"

namespace blockyard::internal::simulated {

enum class Access : uint8_t { kRead, kWrite };

// Finds races. For each physical byte it keeps the last write, and the reads
// since then that no later read stands in for.
class AccessHistory {
 public:
  struct Conflict {
    TimelineId timeline;
    Access access;
  };

  explicit AccessHistory(const Scheduler& scheduler) : scheduler_(scheduler) {}

  // Notes an access by `epoch`, which its timeline is about to queue, and gives
  // an earlier one that it races with. The default epoch stands for the CPU.
  std::optional<Conflict> Add(Range range, Access access, Epoch epoch) {
    const auto ordered = [&](Epoch earlier) {
      return scheduler_.Precedes(earlier, epoch.timeline);
    };
    std::optional<Conflict> conflict;
    uses_.Update(range, [&](Uses& uses) {
      if (!ordered(uses.write))
        conflict = {uses.write.timeline, Access::kWrite};
      std::erase_if(uses.reads, ordered);
      if (access == Access::kRead) {
        uses.reads.push_back(epoch);
      } else if (!uses.reads.empty()) {
        conflict = {uses.reads.front().timeline, Access::kRead};
      }
    });
    if (access == Access::kWrite) uses_.Assign(range, {.write = epoch});
    return conflict;
  }

  void Forget(Range range) { uses_.Erase(range); }

 private:
  struct Uses {
    Epoch write;
    std::vector<Epoch> reads;
  };

  const Scheduler& scheduler_;
  IntervalMap<Uses> uses_;
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_ACCESS_HISTORY_H_
