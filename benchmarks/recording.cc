// What recording, scopes and the summary add to a call that hits the cache. An
// iteration is one call. CPU time is the caller's; "process" rows add that of
// the thread that writes or models. The time on the clock includes rests.

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/types.h"
#include "base/range.h"
#include "benchmark/benchmark.h"
#include "driver/simulated/simulated_driver.h"
#include "trace/recorder.h"
#include "trace/summary.h"

namespace blockyard::internal {
namespace {

enum Watcher : uint8_t {
  kNobody = 0,
  kIdle = 1,
  kRecorder = 2,
  kScope = 4,
  kSummary = 8,
};

// Like a job, the caller does more than allocate: it makes a million calls a
// second at most. Otherwise it would outrun the thread, and do that one's work.
constexpr int64_t kCallsBetweenRests = 16'384;
constexpr std::chrono::microseconds kRest(kCallsBetweenRests);

// A hit on the default stream calls no driver, so the simulated one will do.
void Calls(benchmark::State& state, int watchers) {
  const std::string path =
      std::filesystem::temp_directory_path() /
      absl::StrCat("blockyard-benchmark-", getpid(), ".csv");
  SimulatedDriver driver;
  Allocator allocator(driver);
  Scopes scopes(allocator);
  std::unique_ptr<Recorder> recorder;
  if ((watchers & kIdle) != 0) {
    allocator.AddObserver({.notify = [](void*, const Event&) {}}).IgnoreError();
  }
  if ((watchers & kScope) != 0) scopes.Push("benchmark").IgnoreError();
  if ((watchers & kRecorder) != 0) {
    recorder = Recorder::Start(path, allocator, scopes).value();
  }
  std::unique_ptr<Summary> summary;
  if ((watchers & kSummary) != 0) summary = Summary::Start(allocator).value();

  int64_t calls = 0;
  std::array<Address, 32> blocks = {};
  while (state.KeepRunningBatch(2 * blocks.size())) {
    size_t bytes = 0;
    for (Address& block : blocks) {
      block = allocator.Allocate(bytes += 1000, {}).value();
    }
    for (const Address block : blocks) allocator.Free(block).IgnoreError();
    calls += 2 * blocks.size();
    if (calls % kCallsBetweenRests == 0) std::this_thread::sleep_for(kRest);
  }
  recorder.reset();
  std::filesystem::remove(path);
}

// A fixed count bounds the size of the file.
void Configure(benchmark::internal::Benchmark* run) {
  run->Iterations(1 << 20)->Repetitions(5)->DisplayAggregatesOnly();
}

BENCHMARK_CAPTURE(Calls, off, kNobody)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, idle_observer, kIdle)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, recording, kRecorder)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, recording, kRecorder)
    ->Apply(Configure)
    ->MeasureProcessCPUTime();
BENCHMARK_CAPTURE(Calls, summary, kSummary)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, summary, kSummary)
    ->Apply(Configure)
    ->MeasureProcessCPUTime();
BENCHMARK_CAPTURE(Calls, scope, kScope)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, recording_in_scope, kRecorder | kScope)
    ->Apply(Configure);

}  // namespace
}  // namespace blockyard::internal

BENCHMARK_MAIN();
