// What recording and scopes add to a call that hits the cache. An iteration is
// one call. CPU time is the caller's; "process" rows add the writing thread's.

#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/types.h"
#include "base/range.h"
#include "benchmark/benchmark.h"
#include "driver/simulated/simulated_driver.h"
#include "trace/recorder.h"

namespace blockyard::internal {
namespace {

enum Watcher : uint8_t { kNobody = 0, kIdle = 1, kRecorder = 2, kScope = 4 };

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

  std::array<Address, 32> blocks = {};
  while (state.KeepRunningBatch(2 * blocks.size())) {
    size_t bytes = 0;
    for (Address& block : blocks) {
      block = allocator.Allocate(bytes += 1000, {}).value();
    }
    for (const Address block : blocks) allocator.Free(block).IgnoreError();
  }
  recorder.reset();
  std::filesystem::remove(path);
}

// A fixed count bounds the size of the file.
void Configure(benchmark::internal::Benchmark* run) {
  run->Iterations(2'000'000)->Repetitions(9)->DisplayAggregatesOnly();
}

BENCHMARK_CAPTURE(Calls, off, kNobody)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, idle_observer, kIdle)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, recording, kRecorder)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, recording, kRecorder)
    ->Apply(Configure)
    ->MeasureProcessCPUTime();
BENCHMARK_CAPTURE(Calls, scope, kScope)->Apply(Configure);
BENCHMARK_CAPTURE(Calls, recording_in_scope, kRecorder | kScope)
    ->Apply(Configure);

}  // namespace
}  // namespace blockyard::internal

BENCHMARK_MAIN();
