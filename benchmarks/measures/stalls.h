#ifndef BLOCKYARD_BENCHMARKS_MEASURES_STALLS_H_
#define BLOCKYARD_BENCHMARKS_MEASURES_STALLS_H_

#include <vector>

#include "benchmarks/allocators/entrant.h"
#include "benchmarks/results.h"

namespace blockyard::benchmarks {

// Cases in which a call may wait for work that is not its own. `entrant` must
// outlive the tasks.
std::vector<Task> StallTasks(const Entrant& entrant);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_MEASURES_STALLS_H_
