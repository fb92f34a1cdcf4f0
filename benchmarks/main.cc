// Measures blockyard and its peers, each in a process of its own. See
// benchmarks/README.md.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/isolation.h"
#include "benchmarks/measures/calls.h"
#include "benchmarks/measures/lag.h"
#include "benchmarks/measures/model.h"
#include "benchmarks/measures/replay.h"
#include "benchmarks/measures/scale.h"
#include "benchmarks/measures/stalls.h"
#include "benchmarks/measures/statistics.h"
#include "benchmarks/measures/workload.h"
#include "benchmarks/plan.h"
#include "benchmarks/report/report.h"
#include "benchmarks/report/summary.h"
#include "benchmarks/results.h"
#include "benchmarks/transfers/transfers.h"

namespace blockyard::benchmarks {
namespace {

// A new section goes here and in --sections; FormatTables shows its "call_ns".
std::vector<Task> TasksFor(const Entrant& entrant, const Plan& plan) {
  std::vector<Task> tasks;
  tasks.reserve(plan.workloads.size());
  for (const Workload& workload : plan.workloads) {
    tasks.push_back({"replay", workload.name, [&] {
                       return MeasureReplay(entrant, workload, plan.replay);
                     }});
  }
  for (Task& task : CallTasks(entrant)) tasks.push_back(std::move(task));
  // cudaFree waits for the device, so it cannot fall behind.
  if (!entrant.sampled && !entrant.is_floor) {
    for (const Workload& workload : plan.workloads) {
      tasks.push_back({"lag", workload.name, [&] {
                         return MeasureLag(entrant, workload, plan.replay);
                       }});
    }
    for (Task& task : StallTasks(entrant)) tasks.push_back(std::move(task));
  }
  if (entrant.model.has_value()) {
    for (const Workload& workload : plan.workloads) {
      tasks.push_back({"model", workload.name,
                       [&] { return CheckModel(entrant, workload.calls); }});
    }
  }
  std::erase_if(tasks, [&](const Task& task) {
    return !plan.sections.contains(task.section);
  });
  return tasks;
}

// Keeps the cost of starting the GPU runtime out of the first cold pass.
absl::Status WarmUp(const Entrant& entrant) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Trial trial, Trial::Start(entrant));
  BLOCKYARD_ASSIGN_OR_RETURN(void* const reader, trial.NewStream());
  for (const size_t bytes : {internal::kKiB, 32 * internal::kMiB}) {
    void* const block = trial.allocator->Allocate(bytes, nullptr);
    if (block == nullptr) break;
    trial.allocator->Record(block, reader);
    trial.allocator->Free(block, nullptr);
  }
  BLOCKYARD_RETURN_IF_ERROR(trial.device->Synchronize());
  return trial.Check();
}

absl::StatusOr<std::vector<Result>> RunEntrant(const Entrant& entrant,
                                               const std::vector<Task>& tasks,
                                               const Plan& plan) {
  BLOCKYARD_RETURN_IF_ERROR(entrant.prepare());
  std::vector<Result> results;
  for (auto rest = absl::MakeConstSpan(tasks); !rest.empty();) {
    // An emptied allocator may remember the last trace, so each gets a process.
    const bool alone = entrant.is_process_wide && rest[0].section == "replay";
    const size_t count = alone ? 1 : rest.size();
    BLOCKYARD_ASSIGN_OR_RETURN(
        const std::vector<Result> some,
        RunIsolated(
            entrant.name, [&] { return WarmUp(entrant); }, rest.first(count),
            plan.timeout_seconds));
    results.insert(results.end(), some.begin(), some.end());
    rest.remove_prefix(count);
  }
  return results;
}

// The rest return whether all of blockyard's measurements succeeded.

bool Keep(const std::vector<Result>& rows, Results& results) {
  results.rows.insert(results.rows.end(), rows.begin(), rows.end());
  return absl::c_all_of(rows,
                        [](const Result& row) { return row.error.empty(); });
}

bool RunEntrants(const Plan& plan, Results& results) {
  bool succeeded = true;
  for (const Entrant& entrant : plan.entrants) {
    const std::vector<Task> tasks = TasksFor(entrant, plan);
    if (tasks.empty()) continue;
    std::cerr << "Measuring " << entrant.name << "..." << std::flush;
    const Clock::time_point start = Clock::now();
    const auto rows = RunEntrant(entrant, tasks, plan);
    std::cerr << absl::StrFormat(" %.1f s\n",
                                 Nanoseconds(Clock::now() - start) / 1e9);
    results.notes.push_back(
        rows.ok() ? absl::StrCat(entrant.name, ": ", entrant.note)
                  : absl::StrCat(entrant.name,
                                 " did not run: ", rows.status().message()));
    const bool kept = rows.ok() && Keep(*rows, results);
    const bool lacks_torch = absl::IsUnavailable(rows.status());
    succeeded &= kept || lacks_torch || !entrant.is_blockyard;
  }
  return succeeded;
}

bool RunScale(const Plan& plan, Results& results) {
  const Workload& workload = plan.workloads[0];
  bool succeeded = true;
  for (const double millions : {2.5, 5.0, 10.0}) {
    const Task task = {
        "scale", absl::StrCat(workload.name, ", ", millions, "M rows"), [&] {
          return MeasureScale(workload.calls,
                              static_cast<size_t>(millions * 1e6));
        }};
    const auto rows =
        RunIsolated("blockyard", absl::OkStatus, {task}, plan.timeout_seconds);
    succeeded &= rows.ok() && Keep(*rows, results);
  }
  return succeeded;
}

bool RunTransfers(const Plan& plan, Results& results) {
  const auto rows =
      RunIsolated("blockyard", absl::OkStatus, TransferTasks(plan.driver),
                  plan.timeout_seconds);
  return rows.ok() && Keep(*rows, results);
}

// How far blockyard's reserved bytes were from what the driver saw it take.
void CheckAgainstDriver(const Plan& plan, Results& results) {
  std::optional<double> worst;
  for (const Result& row : results.rows) {
    const auto gap = row.metrics.find("driver_bytes_beyond_reserved");
    const auto ran_it = [&](const Entrant& entrant) {
      return entrant.is_blockyard && entrant.name == row.allocator;
    };
    if (gap == row.metrics.end() || absl::c_none_of(plan.entrants, ran_it))
      continue;
    worst = std::max(worst.value_or(0), std::abs(gap->second));
  }
  if (!worst.has_value()) return;
  results.notes.push_back(absl::StrFormat(
      "Uncounted is the drop in the driver's free memory over the first pass, "
      "less the allocator's reserved bytes. For blockyard it is within %.0f "
      "MiB.",
      *worst / internal::kMiB));
}

int Run(const Plan& plan) {
  Results results{.driver = plan.driver, .device = plan.device};
  bool succeeded = true;
  for (int round = 0; round < plan.rounds; ++round) {
    results.notes.clear();
    succeeded &= RunEntrants(plan, results);
  }
  results.rows = MergeRounds(results.rows);
  if (plan.sections.contains("scale")) succeeded &= RunScale(plan, results);
  if (plan.sections.contains("transfers")) {
    succeeded &= RunTransfers(plan, results);
  }
  CheckAgainstDriver(plan, results);
  AddMeans(results.rows, "replay");
  AddMeans(results.rows, "lag");
  AddComparisons(results.rows, kBaselineName);
  std::cout << FormatTables(results);
  if (!plan.json_path.empty() &&
      !(std::ofstream(plan.json_path) << FormatJson(results) << std::flush)) {
    std::cerr << "benchmarks: cannot write " << plan.json_path << "\n";
    return 1;
  }
  return succeeded ? 0 : 1;
}

}  // namespace
}  // namespace blockyard::benchmarks

int main(int argc, char** argv) {
  const auto plan = blockyard::benchmarks::PlanFromCommandLine(argc, argv);
  if (plan.ok()) return blockyard::benchmarks::Run(*plan);
  std::cerr << "benchmarks: " << plan.status().message() << "\n";
  return 2;
}
