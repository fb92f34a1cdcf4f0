#include "benchmarks/measures/calls.h"

#include <atomic>
#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "benchmark/benchmark.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/device.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/measures/timed_case.h"
#include "benchmarks/results.h"

namespace blockyard::benchmarks {
namespace {

// Each thread allocates and frees one block, over and over, on its own stream.
struct Case {
  const char* name;
  size_t bytes = 4 * internal::kKiB;
  bool foreign = false;
  bool records = false;  // On a second stream, before each free.
  int threads = 1;
  // Each request is larger than the last, or starts again from `bytes`.
  bool varies = false;
};

constexpr Case kCases[] = {
    {.name = "hit, 4 KiB"},
    {.name = "hit, 8 MiB", .bytes = 8 * internal::kMiB},
    {.name = "hit, changing sizes", .varies = true},
    {.name = "hit, foreign stream", .foreign = true},
    {.name = "recordStream", .records = true},
    {.name = "1 thread"},
    {.name = "2 threads", .threads = 2},
    {.name = "4 threads", .threads = 4},
    {.name = "8 threads", .threads = 8},
};

absl::StatusOr<Metrics> Measure(const Entrant& entrant, const Case& test) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Trial trial, Trial::Start(entrant));
  Device& device = *trial.device;
  Contender& allocator = *trial.allocator;
  std::vector<void*> streams(test.threads + (test.records ? 1 : 0));
  for (void*& stream : streams) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        stream, test.foreign ? device.NewForeignStream() : trial.NewStream());
  }
  std::atomic<bool> failed = false;
  const auto body = [&](benchmark::State& state) {
    void* const stream = streams[state.thread_index()];
    void* const reader = test.records ? streams.back() : nullptr;
    auto cycle = [&allocator, &failed, stream, reader, bytes = test.bytes,
                  step = test.varies ? test.bytes : 0,
                  turn = size_t{0}]() mutable {
      void* const block =
          allocator.Allocate(bytes + (turn++ % 64 * step), stream);
      if (block == nullptr) {
        failed = true;
        return;
      }
      if (reader != nullptr) allocator.Record(block, reader);
      allocator.Free(block, stream);
    };
    if (!device.Select().ok()) failed = true;
    cycle();  // The miss.
    for ([[maybe_unused]] const auto iteration : state) cycle();
  };
  absl::StatusOr<Metrics> metrics =
      TimeCase(body, test.records ? 3 : 2, test.threads);
  BLOCKYARD_RETURN_IF_ERROR(device.Synchronize());
  BLOCKYARD_RETURN_IF_ERROR(trial.Check());
  if (failed) return absl::ResourceExhaustedError("an allocation failed");
  return metrics;
}

}  // namespace

std::vector<Task> CallTasks(const Entrant& entrant) {
  std::vector<Task> tasks;
  for (const Case& test : kCases) {
    tasks.push_back({"calls", test.name,
                     [&entrant, &test] { return Measure(entrant, test); }});
  }
  return tasks;
}

}  // namespace blockyard::benchmarks
