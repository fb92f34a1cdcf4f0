#include "benchmarks/measures/stalls.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <latch>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/measures/replay.h"
#include "benchmarks/measures/statistics.h"
#include "benchmarks/results.h"
#include "benchmarks/workloads/job.h"
#include "driver/driver.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

using internal::kGiB;

constexpr int kRepetitions = 3;
constexpr size_t kGrowthBytes = 32 * kGiB;
constexpr size_t kGrowthStep = 4 * kGiB;

struct Hits {
  bool failed = false;
  size_t count = 0;
  Clock::duration total = {};
  Clock::duration slowest = {};
};

Hits HitUntil(const std::atomic<bool>& stop, const Trial& trial, void* stream,
              std::latch& warm) {
  Hits hits = {.failed = !trial.device->Select().ok()};
  const auto hit = [&] {
    void* const block = trial.allocator->Allocate(4 * internal::kKiB, stream);
    hits.failed |= block == nullptr;
    if (block != nullptr) trial.allocator->Free(block, stream);
  };
  hit();  // The miss.
  warm.count_down();
  for (Clock::time_point last = Clock::now(); hits.count == 0 || !stop;
       ++hits.count) {
    hit();
    const Clock::time_point now = Clock::now();
    const Clock::duration elapsed = now - std::exchange(last, now);
    hits.total += elapsed;
    hits.slowest = std::max(hits.slowest, elapsed);
  }
  return hits;
}

absl::StatusOr<Metrics> HitBesideGrowthOnce(const Entrant& entrant) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Trial trial, Trial::Start(entrant));
  BLOCKYARD_ASSIGN_OR_RETURN(void* const stream, trial.NewStream());
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::MemoryInfo memory,
                             trial.device->QueryMemory());
  const size_t bytes = std::min(kGrowthBytes, memory.free_bytes / 2);
  std::vector<void*> blocks(bytes / kGrowthStep);
  if (blocks.empty()) return absl::UnimplementedError("the device is small");

  Hits hits;
  std::atomic<bool> grown = false;
  std::latch warm(1);
  std::thread hitter([&] { hits = HitUntil(grown, trial, stream, warm); });
  warm.wait();
  const Clock::time_point start = Clock::now();
  for (void*& block : blocks) {
    block = trial.allocator->Allocate(kGrowthStep, nullptr);
  }
  const Clock::duration growth = Clock::now() - start;
  grown = true;
  hitter.join();

  hits.failed |= std::erase(blocks, nullptr) > 0;
  for (void* block : blocks) trial.allocator->Free(block, nullptr);
  BLOCKYARD_RETURN_IF_ERROR(trial.Check());
  if (hits.failed) return absl::ResourceExhaustedError("an allocation failed");
  return Metrics{{"slowest_ns", Nanoseconds(hits.slowest)},
                 {"hit_ns", Ratio(Nanoseconds(hits.total), hits.count)},
                 {"growth_ns", Nanoseconds(growth)}};
}

absl::StatusOr<Metrics> HitBesideGrowth(const Entrant& entrant) {
  std::map<std::string, std::vector<double>> samples;
  for (int i = 0; i < kRepetitions; ++i) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Metrics once,
                               HitBesideGrowthOnce(entrant));
    for (const auto& [name, value] : once) samples[name].push_back(value);
  }
  Metrics medians;
  for (const auto& [name, values] : samples) medians[name] = Median(values);
  return medians;
}

// Sizes that never repeat, a long spell of small requests, then large ones
// again. Whatever the first phase left behind has gone stale by the third.
internal::Trace ChangingPhases() {
  Job job(1);
  Job::Blocks live;
  const auto serve = [&](int requests) {
    for (int i = 0; i < requests; ++i) {
      const double mib = job.random().LogUniform(1, 256);
      while (job.live_mib() + mib > 3500) job.FreeAny(live);
      live.push_back(job.Allocate(mib));
    }
  };
  serve(5000);
  for (int i = 0; i < 300'000; ++i) job.Free(job.Allocate(0.004));
  serve(1000);
  return std::move(job).Finish();
}

absl::StatusOr<Metrics> SlowestAcrossPhases(const Entrant& entrant) {
  BLOCKYARD_ASSIGN_OR_RETURN(
      const double slowest,
      TimeSlowestCall(entrant, ChangingPhases(), kRepetitions));
  return Metrics{{"slowest_ns", slowest}};
}

}  // namespace

std::vector<Task> StallTasks(const Entrant& entrant) {
  return {{"stalls", "hit beside growth",
           [&entrant] { return HitBesideGrowth(entrant); }},
          {"stalls", "changing phases",
           [&entrant] { return SlowestAcrossPhases(entrant); }}};
}

}  // namespace blockyard::benchmarks
