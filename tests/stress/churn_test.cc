// Streams, threads, pools and graphs come and go, and nothing piles up.

#include <malloc.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <thread>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "allocator/allocator.h"
#include "driver/simulated/simulated_driver.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

constexpr int kRoundsPerHalf = 1500;

size_t HostBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// The flag says whether the driver has stream ids and device events.
class Churn
    : public testing::TestWithParam<std::tuple<Backing, Handover, bool>> {
 protected:
  using Levels = std::map<std::string, uint64_t>;

  void TearDown() override {
    EXPECT_THAT(driver_.violations(), testing::IsEmpty());
  }

  // Steady growth would double a level in the second half, in which the
  // simulated driver itself takes `drivers_bytes` more host memory.
  void ExpectLevelsOff(absl::FunctionRef<void(int)> round,
                       size_t drivers_bytes = 0) {
    const Levels first = MostOver(0, round);
    Levels second = MostOver(kRoundsPerHalf, round);
    second["host bytes"] -= drivers_bytes;
    for (const auto& [name, level] : first)
      EXPECT_LE(second.at(name), (level * 5 / 4) + 2) << name;
  }

  // The simulated driver itself remembers every stream that has written memory,
  // so the blocks are not written.
  void UseBlocks(StreamRef stream, PoolId pool = kDefaultPool) {
    for (const size_t bytes : {kKiB, 4 * kMiB}) {
      ASSERT_OK_AND_ASSIGN(const Address block,
                           allocator_.Allocate(bytes, stream, pool));
      ASSERT_OK(allocator_.Free(block));
    }
  }

  void CaptureAndRun(StreamRef stream, PoolId pool) {
    Kernels& kernels = driver_.kernels();
    ASSERT_OK(kernels.BeginCapture(stream, CaptureMode::kGlobal));
    UseBlocks(stream, pool);
    ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels.EndCapture(stream));
    ASSERT_OK(kernels.Launch(graph, stream));
    ASSERT_OK(kernels.DestroyGraph(graph));
    ASSERT_OK(driver_.SynchronizeStream(stream));
  }

  SimulatedDriver driver_{{.has_stream_ids = std::get<bool>(GetParam()),
                           .has_device_events = std::get<bool>(GetParam()),
                           .host_visible = false}};
  Allocator allocator_{driver_,
                       {.backing = std::get<Backing>(GetParam()),
                        .handover = std::get<Handover>(GetParam())}};

 private:
  Levels MostOver(int first, absl::FunctionRef<void(int)> round) {
    Levels most;
    const uint64_t calls = driver_.call_count();
    for (int i = first; i < first + kRoundsPerHalf && !HasFailure(); ++i) {
      round(i);
      if (i % 7 != 0) continue;
      const Counters counters = allocator_.Stats(0).value_or(Counters());
      const DeviceSnapshot snapshot =
          allocator_.TakeSnapshot(0).value_or(DeviceSnapshot());
      // A miss walks the streams and pools, so they also bound its work.
      for (const auto& [name, level] :
           Levels{{"reserved bytes", counters.reserved_bytes.current()},
                  {"address bytes", counters.address_bytes},
                  {"events", counters.events},
                  {"streams", counters.streams},
                  {"pools", snapshot.pools.size()},
                  {"host bytes", HostBytes()}}) {
        most[name] = std::max(most[name], level);
      }
    }
    most["driver calls"] = driver_.call_count() - calls;
    return most;
  }
};
INSTANTIATE_TEST_SUITE_P(
    Settings, Churn,
    testing::Combine(testing::Values(Backing::kPages, Backing::kSegments),
                     testing::Values(Handover::kRecordedStreams,
                                     Handover::kAllStreams),
                     testing::Bool()));

TEST_P(Churn, OfKnownStreamsLevelsOff) {
  ExpectLevelsOff([&](int /*round*/) {
    ASSERT_OK_AND_ASSIGN(const StreamRef stream, allocator_.CreateStream(0));
    UseBlocks(stream);
    ASSERT_OK(allocator_.DestroyStream(stream.handle));
  });
}

TEST_P(Churn, OfForeignStreamsLevelsOff) {
  ExpectLevelsOff([&](int /*round*/) {
    ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver_.CreateStream(0, {}));
    UseBlocks(stream);
    ASSERT_OK(driver_.DestroyStream(stream));
  });
}

TEST_P(Churn, OfThreadsLevelsOff) {
  const StreamRef stream = {0, ToPointer(StreamRef::kPerThreadHandle)};
  // The simulated driver never forgets a thread's stream.
  const size_t before = HostBytes();
  for (int i = 0; i < kRoundsPerHalf / 10; ++i)
    std::thread([&] { EXPECT_OK(driver_.SynchronizeStream(stream)); }).join();
  ExpectLevelsOff(
      [&](int /*round*/) { std::thread([&] { UseBlocks(stream); }).join(); },
      10 * Excess(HostBytes(), before));
}

TEST_P(Churn, OfPoolsLevelsOff) {
  ExpectLevelsOff([&](int round) {
    ASSERT_OK_AND_ASSIGN(const PoolId pool,
                         allocator_.CreatePool(0, {.locked = round % 2 == 0}));
    UseBlocks({}, pool);
    ASSERT_OK(allocator_.ReleasePool(0, pool));
  });
}

TEST_P(Churn, OfGraphsLevelsOff) {
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, allocator_.CreateStream(0));
  ExpectLevelsOff([&](int /*round*/) { CaptureAndRun(stream, kDefaultPool); });
}

TEST_P(Churn, OfGraphsWithTheirPoolsAndStreamsLevelsOff) {
  ExpectLevelsOff([&](int /*round*/) {
    ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver_.CreateStream(0, {}));
    ASSERT_OK_AND_ASSIGN(const PoolId pool, allocator_.CreatePool(0));
    CaptureAndRun(stream, pool);
    ASSERT_OK(allocator_.ReleasePool(0, pool));
    ASSERT_OK(driver_.DestroyStream(stream));
  });
}

TEST_P(Churn, OfRisingPinnedSizesStaysWithinItsBound) {
  size_t bytes = 0;
  for (size_t round = 0; round < kRoundsPerHalf; ++round) {
    bytes = (2 * kMiB) + (round * 64 * kKiB);
    ASSERT_OK_AND_ASSIGN(const Address block, allocator_.AllocatePinned(bytes));
    ASSERT_OK(allocator_.FreeOnStream(block, nullptr));
    ASSERT_LE(driver_.resources().pinned_bytes, (2 * bytes) + (32 * kMiB));
  }
  // Each new segment leaves room for the sizes to rise further.
  EXPECT_LT(driver_.call_count(SimulatedCall::kAllocatePinned),
            kRoundsPerHalf / 10);
}

}  // namespace
}  // namespace blockyard::internal
