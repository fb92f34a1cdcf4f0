// Other processes, threads, fork and exit.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "driver/shared_library.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenario.h"

namespace blockyard::internal {
namespace {

using testing::Pair;

class Process : public Scenario {
 protected:
  uint64_t DriverCalls() {
    return simulated() == nullptr ? 0 : simulated()->call_count();
  }
};
BLOCKYARD_RUN_SCENARIOS(Process, OnBothBackings());

TEST_P(Process, AForkedChildFreesAndExitsWithoutTheDriver) {
  const StreamRef a = NewStream();
  const StreamRef b = NewStream();
  const std::array blocks = {Allocate(16 * kMiB, a), AllocatePinned(16 * kMiB)};
  for (const Range block : blocks) {
    Record(block, b);
    Stamp(block, b, 7);
  }
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Free(Allocate(kMiB, a));
  });

  // CUDA's own exit handlers may crash in a child, even one that uses the
  // simulated driver. Only without them can we show that blockyard's do not.
  const bool has_cuda =
      dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr;

  for (int i = 0; i < 100; ++i) {
    static_cast<void>(std::fflush(nullptr));
    const pid_t child = fork();
    if (child == 0) {
      alarm(5);
      const uint64_t calls = DriverCalls();
      const bool as_promised =
          allocator().Free(blocks[0].begin).ok() &&
          allocator().Free(blocks[1].begin).ok() &&
          absl::IsFailedPrecondition(allocator().Allocate(kMiB, a).status()) &&
          DriverCalls() == calls;
      if (has_cuda) _exit(as_promised ? 0 : 1);
      std::exit(as_promised ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_EQ(status, 0) << "child " << i;
  }
  for (const Range block : blocks) {
    EXPECT_TRUE(allocator().FindBlock(block.begin).has_value());
    Verify(block, b, 7);
  }
}

TEST_P(Process, ExitsCleanlyWithBlocksInEveryState) {
  // On a GPU each run makes a context, which takes about half a second.
  const int runs = simulated() == nullptr ? 2 : 50;
  for (int i = 0; i < runs; ++i) ASSERT_THAT(RunChild("exit"), Pair(0, ""));
}

TEST_P(Process, HooksMayFreeBlocksAndReadStatsUnderContention) {
  Start("limit:256MiB");
  struct Garbage {
    void Collect() {
      EXPECT_OK(allocator.Free(block.exchange(0)));
      EXPECT_OK(allocator.Stats(0));
    }
    Allocator& allocator;
    std::atomic<Address> block = 0;
  } garbage = {allocator()};
  allocator().SetOutOfMemoryCallback([&](int, size_t, int attempt) {
    garbage.Collect();
    return attempt == 0;
  });
  const Observer observer = {[](void* context, const Event& /*event*/) {
                               static_cast<Garbage*>(context)->Collect();
                             },
                             &garbage};
  ASSERT_OK(allocator().AddObserver(observer));

  std::vector<std::jthread> threads(6);
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed, stream = NewStream()] {
      std::mt19937 random(seed);
      for (int i = 0; i < 500; ++i) {
        const auto block =
            allocator().Allocate((1 + random() % 128) * kMiB, stream);
        if (block.ok()) {
          EXPECT_OK(allocator().Free(garbage.block.exchange(*block)));
        } else {
          EXPECT_THAT(block, IsOutOfMemory());
        }
      }
    });
  }
  threads.clear();
  garbage.Collect();
  EXPECT_EQ(Stats().allocated_bytes.current(), 0);
  EXPECT_LE(PeakReserved(), 256 * kMiB);
  EXPECT_OK(allocator().RemoveObserver(observer));
}

TEST_P(Process, ReadingTheStatsMakesNoContext) {
  EXPECT_THAT(RunChild("stats"), Pair(0, ""));
}

TEST_P(Process, WorkOnOneDeviceMakesNoContextOnAnother) {
  if (simulated() == nullptr) GTEST_SKIP() << "The kernels use every GPU.";
  const Range block = Allocate(4 * kMiB, {.device = 1});
  std::thread([&] {
    Free(block);
    Free(AllocatePinned(kMiB));
    for (const int device : {0, 1, kHostDevice}) {
      EXPECT_EQ(ReservedAfterEmptying(device), 0);
    }
    EXPECT_EQ(driver().CurrentDevice(), std::nullopt);
  }).join();
  EXPECT_FALSE(simulated()->IsActive(0));
}

class SharedMemory : public Scenario {};
BLOCKYARD_RUN_SCENARIOS(SharedMemory, OnBacking(Backing::kPages));

TEST_P(SharedMemory, AnotherProcessReadsASegmentThroughLegacyIpc) {
  if (simulated() != nullptr) GTEST_SKIP() << "Legacy IPC is not simulated.";
  const PoolId pool =
      Value(allocator().CreatePool(0, {.backing = Backing::kSegments}));
  const Range block = Allocate(64 * kMiB, {}, pool);
  Stamp(block, {}, 7);
  WaitFor({});
  ASSERT_THAT(allocator().BaseAllocation(block.begin), IsOkAndHolds(block));

  ASSERT_OK_AND_ASSIGN(auto cuda, SharedLibrary::Open({"libcuda.so.1"}));
  const LibraryFunction<int (*)(char*, Address)> get(cuda, "cuIpcGetMemHandle");
  ASSERT_OK(cuda.CheckComplete());
  ASSERT_OK(driver().SetCurrentDevice(0));
  std::string handle(64, '\0');
  ASSERT_EQ(get(handle.data(), block.begin), 0);
  EXPECT_THAT(RunChild("read " + absl::BytesToHexString(handle)), Pair(0, ""));
}

TEST_P(SharedMemory, ALiveBlocksAddressesAreNeverRemapped) {
  Start("limit:2GiB");
  const StreamRef a = NewStream();
  struct Watch {
    void Note(Range range) { touches += Overlap(range, kept) ? 1 : 0; }
    Range kept;
    int touches = 0;
  } watch = {Allocate(512 * kMiB, a)};
  Stamp(watch.kept, a, 7);
  const Observer observer = {[](void* context, const Event& event) {
                               static_cast<Watch*>(context)->Note(event.range);
                             },
                             &watch};
  ASSERT_OK(allocator().AddObserver(observer));
  if (simulated() != nullptr) {
    simulated()->SetMappingHook(
        [&](SimulatedCall, Range range) { watch.Note(range); });
  }

  std::mt19937 random(1);
  for (int i = 1; i <= 1000 && !HasFailure(); ++i) {
    const Range block = Allocate((1 + random() % 900) * kMiB, a);
    Stamp(block, a, 8);
    Free(block);
    if (i % 100 != 0) continue;
    EXPECT_LT(ReservedAfterEmptying(), 600 * kMiB);
  }
  EXPECT_EQ(watch.touches, 0);
  Verify(watch.kept, a, 7);
  EXPECT_OK(allocator().RemoveObserver(observer));
  if (simulated() != nullptr) simulated()->SetMappingHook(nullptr);
}

}  // namespace
}  // namespace blockyard::internal
