#ifndef BLOCKYARD_DRIVER_SIMULATED_EXECUTOR_H_
#define BLOCKYARD_DRIVER_SIMULATED_EXECUTOR_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/simulated/access_history.h"
#include "driver/simulated/memory.h"
#include "driver/simulated/memory_map.h"
#include "driver/simulated/physical_memory.h"
#include "driver/simulated/scheduler.h"
#include "driver/simulated/violations.h"
#include "driver/simulated/work.h"

namespace blockyard::internal::simulated {

// Checks work as it is queued, and moves the bytes when its turn comes.
class Executor {
 public:
  Executor(Scheduler& scheduler, PhysicalMemory& physical, MemoryMap& map,
           AccessHistory& history, const Memory& memory, Violations& violations)
      : scheduler_(scheduler),
        physical_(physical),
        map_(map),
        history_(history),
        memory_(memory),
        violations_(violations) {}

  absl::Status Queue(TimelineId timeline, const Work& work);
  void TouchFromHost(Range range);
  uint64_t TakeWrongWords(int device) {
    return std::exchange(wrong_words_[device], 0);
  }

 private:
  using Pieces = std::vector<Range>;  // Physical.

  absl::Status QueueCopy(TimelineId timeline, Range to, Range from);
  // The mappings behind `range`. A copy may also use pageable memory, which has
  // none, and memory that only its own device can reach.
  absl::StatusOr<std::vector<Mapping*>> Resolve(TimelineId timeline,
                                                Range range, bool for_copy);
  // Notes the access, and reports it if it races.
  Pieces Use(const std::vector<Mapping*>& mappings, Range range, Access access,
             Epoch epoch);
  absl::Status Run(const Work& work, const Pieces& pieces, int device);
  absl::Status RunCopy(const Pieces& to, const Pieces& from);
  void ReportFailure(const absl::Status& status);

  Scheduler& scheduler_;
  PhysicalMemory& physical_;
  MemoryMap& map_;
  AccessHistory& history_;
  const Memory& memory_;
  Violations& violations_;
  std::map<int, uint64_t> wrong_words_;  // By device.
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_EXECUTOR_H_
