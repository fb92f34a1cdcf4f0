#ifndef BLOCKYARD_BENCHMARKS_PLAN_H_
#define BLOCKYARD_BENCHMARKS_PLAN_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/measures/replay.h"
#include "benchmarks/measures/workload.h"

namespace blockyard::benchmarks {

// What the command line asks for.
struct Plan {
  std::string driver;
  std::string device;
  std::set<std::string> sections;
  std::vector<Entrant> entrants;
  std::vector<Workload> workloads;
  ReplaySettings replay;
  int rounds = 1;
  std::string json_path;  // Empty for none.
  unsigned timeout_seconds = 0;
};

// Finds the device, loads the traces and checks every flag.
absl::StatusOr<Plan> PlanFromCommandLine(int argc, char** argv);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_PLAN_H_
