// The simulated driver's memory, pacing, faults and counters.

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "tests/driver/simulated_bench.h"

namespace blockyard::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::Not;
using ::testing::Pair;
using enum absl::StatusCode;

class SimulatedDriverTest : public testing::Test, protected SimulatedBench {};

TEST_F(SimulatedDriverTest, TheHostSeesThroughEveryAddressOfAPage) {
  if (!kHostHasAddressesToSpare) GTEST_SKIP() << "device memory is hidden";
  const PageHandle page = NewPage();
  const Range first = Map(page);
  const Range second = Map(page);
  *static_cast<char*>(ToPointer(first.begin + 9)) = 5;
  ASSERT_OK(driver.Fill({first.begin, 9}, 3, a));
  EXPECT_STREQ(static_cast<char*>(ToPointer(second.begin + 8)), "\3\5");
  EXPECT_EQ(driver.PhysicalRanges(first), driver.PhysicalRanges(second));
  EXPECT_NE(driver.PhysicalRanges(first),
            driver.PhysicalRanges(Map(NewPage())));
}

TEST_F(SimulatedDriverTest, RandomWorkLeavesTheSameBytesAsOnTheHost) {
  constexpr size_t kHalf = 16 * kKiB;
  std::vector<uint8_t> expected(2 * kHalf);
  std::vector<uint8_t> actual(expected.size());
  std::mt19937 random(1);
  for (int step = 0; step < 1000; ++step) {
    const size_t at = random() % kHalf;
    const size_t bytes = random() % (kHalf - at);
    const size_t to = at + random() % 2 * kHalf;
    const size_t from = (to < kHalf ? kHalf : 0) + random() % (kHalf - bytes);
    const uint32_t word = random() % 2 * random();
    if (step % 3 == 0) {
      ASSERT_OK(driver.Fill({block.begin + to, bytes}, word, a));
      std::memset(&expected[to], static_cast<uint8_t>(word), bytes);
    } else if (step % 3 == 1) {
      ASSERT_OK(driver.Copy(block.begin + to, block.begin + from, bytes,
                            CopyKind::kDeviceToDevice, a));
      std::memcpy(&expected[to], &expected[from], bytes);
    } else {
      ASSERT_OK(kernels.Stamp(a, {block.begin + to, bytes}, word));
      for (size_t i = RoundUp(to, 4); i + 4 <= to + bytes; i += 4) {
        std::memcpy(&expected[i], &word, 4);
      }
    }
    ASSERT_OK(driver.Copy(ToAddress(actual.data()), block.begin, actual.size(),
                          CopyKind::kDeviceToHost, a));
    ASSERT_TRUE(actual == expected) << "step " << step;

    uint64_t wrong = 0;
    for (size_t i = 0; i < expected.size(); i += 4) {
      wrong += std::memcmp(&expected[i], &word, 4) != 0 ? 1 : 0;
    }
    ASSERT_OK(kernels.Verify(a, {block.begin, expected.size()}, word));
    ASSERT_THAT(kernels.TakeWrongWords(0), IsOkAndHolds(wrong));
  }
}

// With real bytes behind them, these would need more memory than any host has.
TEST(HugeDeviceTest, StampsZeroFillsAndTheirCopiesTakeNoHostMemory) {
  constexpr size_t kBytes = 4096 * kGiB;
  SimulatedBench bench({.device_bytes = 3 * kBytes});
  const Range first = bench.NewSegment(kBytes);
  const Range second = bench.NewSegment(kBytes);
  bench.Write(bench.a, first);
  ASSERT_OK(bench.driver.Fill({first.begin + 4, kBytes / 2}, 0, bench.a));
  ASSERT_OK(bench.driver.Copy(second.begin, first.begin, kBytes,
                              CopyKind::kDeviceToDevice, bench.a));
  bench.Read(bench.a, second);
  EXPECT_THAT(bench.kernels.TakeWrongWords(0), IsOkAndHolds(kBytes / 2 / 4));
}

TEST_F(SimulatedDriverTest, AnotherDriverSharesAnExportedPage) {
  const PageHandle page = NewPage();
  const Range here = Map(page);
  Write(a, here);
  ASSERT_OK_AND_ASSIGN(const int fd, driver.ExportPage(0, page));
  SimulatedBench other;
  ASSERT_OK_AND_ASSIGN(const PageHandle imported,
                       other.driver.ImportPage(0, fd));
  close(fd);
  const Range there = other.Map(imported);
  other.Read(other.a, there);
  EXPECT_THAT(other.kernels.TakeWrongWords(0), IsOkAndHolds(0));
  ASSERT_OK(other.kernels.Stamp(other.a, {there.begin, 8}, 2));
  Read(a, here);
  EXPECT_THAT(kernels.TakeWrongWords(0), IsOkAndHolds(2));
  EXPECT_THAT(driver.ImportPage(0, -1), StatusIs(kInvalidArgument));
}

TEST_F(SimulatedDriverTest, AddressesAndHandlesAreReusedAtOnce) {
  const EventHandle event = Record(a);
  ASSERT_OK(driver.DestroyEvent(0, event));
  EXPECT_EQ(Record(b), event);
  ASSERT_OK(driver.DestroyStream(a));
  EXPECT_EQ(NewStream(), a);
  ASSERT_OK(driver.FreeSegment(0, block.begin));
  EXPECT_EQ(NewSegment(block.bytes), block);
}

TEST_F(SimulatedDriverTest, AbsurdSizesAreOutOfMemory) {
  EXPECT_THAT(driver.AllocateSegment(0, SIZE_MAX),
              StatusIs(kResourceExhausted));
  EXPECT_THAT(driver.AllocatePinned(0, SIZE_MAX), StatusIs(kResourceExhausted));
  EXPECT_THAT(driver.ReserveAddresses(0, RoundDown(SIZE_MAX, kPage)),
              StatusIs(kResourceExhausted));
}

TEST_F(SimulatedDriverTest, AStreamStaysItsLagBehindUntilAdvanced) {
  ASSERT_OK(driver.SetLag(a, 2));
  std::vector<EventHandle> events;
  for (int i = 0; i < 3; ++i) {
    Write(a, block);
    events.push_back(Record(a));
  }
  Order(a, b);
  const EventHandle follower = Record(b);
  EXPECT_TRUE(IsDone(events[0]));
  EXPECT_FALSE(IsDone(events[1]));
  ASSERT_OK(driver.Advance(a, 1));
  EXPECT_TRUE(IsDone(events[1]));
  EXPECT_FALSE(IsDone(follower));
  ASSERT_OK(driver.SetLag(a, 0));
  EXPECT_TRUE(IsDone(follower));
}

TEST_F(SimulatedDriverTest, AHostWaitFinishesOnlyWhatItNeeds) {
  ASSERT_OK(kernels.Delay(b, absl::Hours(1)));
  ASSERT_OK(kernels.Delay(a, absl::Hours(1)));
  const EventHandle first = Record(a);
  ASSERT_OK(kernels.Delay(a, absl::Hours(1)));
  ASSERT_OK(driver.SynchronizeEvent(0, first));
  EXPECT_FALSE(IsDone(Record(a)));
  EXPECT_FALSE(IsDone(Record(b)));
}

TEST_F(SimulatedDriverTest, ARaceOnALaggingStreamGivesWrongWords) {
  ASSERT_OK(driver.SetLag(a, kLagUntilHostWaits));
  ASSERT_OK(kernels.Stamp(a, block, 2));
  Write(b, block);
  ASSERT_OK(driver.SynchronizeDevice(0));
  Read(b, block);
  EXPECT_THAT(kernels.TakeWrongWords(0), IsOkAndHolds(block.bytes / 4));
  EXPECT_EQ(driver.TakeViolations().size(), 1);
}

TEST(PatienceTest, AWaitLastsUntilAnotherThreadResumesTheStream) {
  SimulatedBench bench({.patience = absl::InfiniteDuration()});
  ASSERT_OK(bench.kernels.Hold(bench.a));
  std::thread waiter(
      [&] { EXPECT_OK(bench.driver.SynchronizeStream(bench.a)); });
  while (bench.driver.call_count(SimulatedCall::kSynchronizeStream) == 0) {
    std::this_thread::yield();
  }
  EXPECT_OK(bench.kernels.Resume(bench.a));
  waiter.join();
}

TEST(ManyStreamsTest, OrderPassesDownAChainOfTwoThousandLaggingStreams) {
  SimulatedBench bench({.lag = kLagUntilHostWaits});
  std::vector<StreamRef> streams(2000);
  for (StreamRef& stream : streams) stream = bench.NewStream();
  StreamRef previous = bench.a;
  for (uint32_t step = 0; step < 2500; ++step) {
    const StreamRef stream = streams[step % streams.size()];
    bench.Order(previous, stream);
    ASSERT_OK(bench.kernels.Verify(stream, bench.block, step));
    ASSERT_OK(bench.kernels.Stamp(stream, bench.block, step + 1));
    previous = stream;
  }
  ASSERT_OK(bench.driver.SynchronizeStream(previous));
  EXPECT_OK(bench.driver.FreeSegment(0, bench.block.begin));
  EXPECT_THAT(bench.kernels.TakeWrongWords(0), IsOkAndHolds(0));
}

TEST_F(SimulatedDriverTest, TheNthCallFailsOnceAndHasNoEffect) {
  const SimulatedResources before = driver.resources();
  driver.FailNthCall(2);
  EXPECT_OK(driver.QueryMemory(0));
  driver.CurrentDevice();
  EXPECT_TRUE(driver.failure_pending());
  EXPECT_THAT(driver.AllocateSegment(0, kMiB), StatusIs(kInternal));
  EXPECT_FALSE(driver.failure_pending());
  EXPECT_EQ(driver.resources(), before);
  EXPECT_OK(driver.AllocateSegment(0, kMiB));
}

TEST_F(SimulatedDriverTest, TheNextCallOfAKindFailsWithTheChosenError) {
  driver.FailNextCall(SimulatedCall::kCreatePage,
                      absl::ResourceExhaustedError("full"));
  EXPECT_OK(driver.AllocateSegment(0, kMiB));
  EXPECT_THAT(driver.CreatePage(0, kPage),
              StatusIs(kResourceExhausted, "full"));
  EXPECT_OK(driver.CreatePage(0, kPage));
}

TEST_F(SimulatedDriverTest, AStickyErrorFailsEveryCallUntilCleared) {
  driver.FailEveryCall();
  EXPECT_THAT(driver.SynchronizeStream(a), Not(IsOk()));
  EXPECT_THAT(driver.FreeSegment(0, block.begin), Not(IsOk()));
  driver.ClearFailures();
  EXPECT_OK(driver.FreeSegment(0, block.begin));
}

TEST_F(SimulatedDriverTest, AnotherProcessCanTakeTheFreeMemory) {
  driver.SetOutsideBytes(0, SIZE_MAX);
  EXPECT_EQ(driver.QueryMemory(0).value().free_bytes, 0);
  EXPECT_THAT(driver.CreatePage(0, kPage), StatusIs(kResourceExhausted));
  EXPECT_OK(driver.CreatePage(1, kPage));
  driver.SetOutsideBytes(0, 0);
  EXPECT_OK(driver.CreatePage(0, kPage));
}

TEST_F(SimulatedDriverTest, AFreeBreaksEvenARelaxedCapture) {
  const RelaxedCaptureScope relaxed(driver);
  ASSERT_OK(kernels.BeginCapture(a, CaptureMode::kRelaxed));
  EXPECT_THAT(driver.FreeSegment(0, block.begin), Not(IsOk()));
  EXPECT_THAT(kernels.EndCapture(a),
              StatusIs(kInternal, testing::HasSubstr("FreeSegment")));
}

TEST_F(SimulatedDriverTest, CountsDriverCallsButNotKernels) {
  const uint64_t before = driver.call_count();
  Write(a, block);
  Record(a);
  EXPECT_EQ(driver.call_count(), before + 2);
  EXPECT_EQ(driver.call_count(SimulatedCall::kRecordEvent), 1);
}

TEST_F(SimulatedDriverTest, CountsResourcesAndAnnouncesMappings) {
  std::vector<std::pair<SimulatedCall, Range>> log;
  driver.SetMappingHook(
      [&](SimulatedCall call, Range range) { log.emplace_back(call, range); });
  const PageHandle page = NewPage();
  const Range mapped = Map(page);
  const Range pinned = NewPinned(10);
  const EventHandle event = Record(a);
  EXPECT_EQ(driver.resources(),
            (SimulatedResources{.device_bytes = kMiB + kPage,
                                .segments = 1,
                                .pages = 1,
                                .mappings = 1,
                                .address_bytes = kPage,
                                .pinned_blocks = 1,
                                .pinned_bytes = 10,
                                .streams = 2,
                                .events = 1}));
  ASSERT_OK(driver.ReleasePage(0, page));
  ASSERT_OK(driver.UnmapPage(0, mapped));
  ASSERT_OK(driver.FreeAddresses(0, mapped));
  ASSERT_OK(driver.FreeSegment(0, block.begin));
  ASSERT_OK(driver.FreePinned(0, pinned.begin));
  ASSERT_OK(driver.DestroyEvent(0, event));
  EXPECT_EQ(driver.resources(), SimulatedResources{.streams = 2});
  EXPECT_THAT(log, ElementsAre(Pair(SimulatedCall::kMapPage, mapped),
                               Pair(SimulatedCall::kUnmapPage, mapped),
                               Pair(SimulatedCall::kFreeSegment, block)));
}

TEST(ActivationTest, OnlyACallThatNeedsADeviceActivatesIt) {
  SimulatedDriver driver;
  ASSERT_OK(driver.Describe(0));
  ASSERT_OK(driver.CanAccessPeer(0, 1));
  ASSERT_OK(driver.DescribePointer(driver.AllocatePinned(1, kMiB).value()));
  ASSERT_OK(driver.SetProfiling(1, true));
  EXPECT_FALSE(driver.IsActive(0));
  EXPECT_TRUE(driver.IsActive(1));
  EXPECT_TRUE(driver.is_profiling(1));
}

TEST(NoPeerAccessTest, NeitherSegmentsNorPagesOpenToAPeer) {
  SimulatedBench bench({.has_peer_access = false});
  EXPECT_THAT(bench.driver.CanAccessPeer(1, 0), IsOkAndHolds(false));
  EXPECT_THAT(bench.driver.SetPeerAccess(1, 0, true), StatusIs(kUnimplemented));
  EXPECT_THAT(bench.driver.SetAccess(0, bench.Map(bench.NewPage()), 1, true),
              StatusIs(kUnimplemented));
}

}  // namespace
}  // namespace blockyard::internal
