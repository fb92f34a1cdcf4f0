// Time per call among very many blocks or streams, and among a tenth as many.
// It runs on the simulated driver, as it measures only the host's bookkeeping.

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "allocator/allocator.h"
#include "base/range.h"
#include "benchmark/benchmark.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

constexpr int kTurns = 500'000;

// A function of its own, so that Callgrind can count just its instructions.
template <typename Turn>
[[gnu::noinline]] void TimeTurns(benchmark::State& state, const Turn& turn) {
  for ([[maybe_unused]] auto iteration : state) turn();
}

// Frees a block and allocates another in its place, on streams taken in turn.
// The victims are among `active` of the `live` blocks.
void Churn(benchmark::State& state, size_t live, size_t active,
           size_t stream_count) {
  SimulatedDriver driver({.host_visible = false});
  Allocator allocator(driver);
  std::vector<StreamRef> streams(stream_count);
  for (StreamRef& stream : streams) {
    stream = allocator.CreateStream(0, {}, /*announced=*/true).value();
  }
  std::minstd_rand random(1);
  const auto allocate = [&](size_t slot) {
    const size_t bytes = 512 * (1 + (random() % 16));
    return allocator.Allocate(bytes, streams[slot % stream_count]).value();
  };
  std::vector<Address> blocks(live);
  for (size_t slot = 0; slot < live; ++slot) blocks[slot] = allocate(slot);

  const auto turn = [&] {
    const size_t slot = random() % active;
    if (!allocator.Free(blocks[slot]).ok()) state.SkipWithError("a bad free");
    blocks[slot] = allocate(slot);
  };
  for (int i = 0; i < kTurns; ++i) turn();

  const uint64_t calls_before = driver.call_count();
  TimeTurns(state, turn);
  state.counters["driver_calls"] = benchmark::Counter(
      static_cast<double>(driver.call_count() - calls_before),
      benchmark::Counter::kAvgIterations);
}

void AnyOfManyBlocks(benchmark::State& state) {
  Churn(state, state.range(0), state.range(0), 1);
}
BENCHMARK(AnyOfManyBlocks)->Arg(100'000)->Arg(1'000'000)->Iterations(kTurns);

// These stay in the CPU's cache, so any growth here is not from cache misses.
void AFewOfManyBlocks(benchmark::State& state) {
  Churn(state, state.range(0), 1000, 1);
}
BENCHMARK(AFewOfManyBlocks)->Arg(100'000)->Arg(1'000'000)->Iterations(kTurns);

void ManyStreams(benchmark::State& state) {
  Churn(state, 20'000, 20'000, state.range(0));
}
BENCHMARK(ManyStreams)->Arg(1)->Arg(200)->Arg(2000)->Iterations(kTurns);

}  // namespace
}  // namespace blockyard::internal

BENCHMARK_MAIN();
