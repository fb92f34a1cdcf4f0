// Running out of memory, and what a failure or a bad call leaves behind.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/dump.h"
#include "tests/scenarios/scenario.h"

namespace blockyard::internal {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Pressure : public Scenario {
 protected:
  void GrowUpToTheLimit(PoolId pool) {
    const StreamRef a = NewStream();
    for (const size_t bytes : {512 * kMiB, 768 * kMiB, kGiB}) {
      const Range block = Allocate(bytes, a, pool);
      Stamp(block, a, 1);
      Free(block);
    }
    EXPECT_EQ(PeakReserved(), kGiB);
  }

  void HandBlockToSlowReader(StreamRef owner, StreamRef reader) {
    const Range block = Allocate(256 * kMiB, owner);
    EXPECT_OK(kernels().Delay(reader, absl::Milliseconds(5)));
    Record(block, reader);
    Free(block);
  }
};
BLOCKYARD_RUN_SCENARIOS(Pressure, OnBothBackings());

TEST_P(Pressure, SmallSurvivorsDoNotStrandABigBlock) {
  Start(on_pages() ? "limit:8GiB" : "limit:8GiB,max_split_size:1GiB");
  const StreamRef a = NewStream();
  Free(Allocate(5 * kGiB, a));
  std::vector<Range> survivors;
  for (uint32_t i = 0; i < 30; ++i) {
    survivors.push_back(Allocate(16 * kMiB, a));
    Stamp(survivors.back(), a, i);
  }
  Stamp(Allocate(5 * kGiB, a), a, 99);

  EXPECT_LE(PeakReserved(), 6 * kGiB);
  for (uint32_t i = 0; i < 30; ++i) Verify(survivors[i], a, i);
}

TEST_P(Pressure, TheCacheGivesWayToTheLimit) {
  Start("limit:1GiB");
  GrowUpToTheLimit(kDefaultPool);
}

TEST_P(Pressure, TheCacheOfAPrivatePoolGivesWayToTheLimit) {
  Start("limit:1GiB");
  GrowUpToTheLimit(Value(allocator().CreatePool(0)));
}

TEST_P(Pressure, APendingBlockServesARequestAfterItsReader) {
  Start("limit:1GiB");
  const StreamRef a = NewStream();
  const StreamRef b = NewStream();
  Free(Allocate(kGiB, a));
  Allocate(64 * kMiB, a);
  const Range read = Allocate(900 * kMiB, a);
  Stamp(read, a, 1);
  WaitFor(a);

  KeepBusy(b);
  Verify(read, b, 1);
  Record(read, b);
  Free(read);
  const Range next = Allocate(900 * kMiB, a);
  Stamp(next, a, 2);
  Verify(next, a, 2);
  EXPECT_EQ(Stats().failures, 0);
}

TEST_P(Pressure, AHostThatRunsAheadDoesNotRunOutOfMemory) {
  Start("limit:2GiB");
  const StreamRef a = NewStream();
  const StreamRef b = NewStream();
  for (int round = 0; round < 200; ++round) HandBlockToSlowReader(a, b);
  EXPECT_EQ(Stats().failures, 0);
  EXPECT_LE(PeakReserved(), 2 * kGiB);
}

TEST_P(Pressure, ABlockedStreamHoldsUpOnlyItsOwnBlocks) {
  const StreamRef a = NewStream();
  const StreamRef b = NewStream();
  const StreamRef c = NewStream();
  const Range held = Allocate(kMiB, a);
  const EventHandle unblocked = Value(driver().CreateEvent(0));
  ASSERT_OK(kernels().Hold(c));
  EXPECT_OK(driver().RecordEvent(unblocked, c));
  Record(held, c);
  Free(held);

  for (int round = 0; round < 200; ++round) {
    HandBlockToSlowReader(a, b);
    WaitFor(b);
  }
  EXPECT_LE(PeakReserved(), 600 * kMiB);
  EXPECT_THAT(driver().IsEventDone(0, unblocked), IsOkAndHolds(false));
  EXPECT_OK(kernels().Resume(c));
  EXPECT_OK(driver().DestroyEvent(0, unblocked));
}

TEST_P(Pressure, MemoryIsNotLeftBehindOnStreams) {
  for (int i = 0; i < 32; ++i) {
    const StreamRef stream = NewStream();
    for (const Range block : {Allocate(kGiB, stream), Allocate(kGiB, stream)}) {
      Stamp(block, stream, i);
      Free(block);
    }
    WaitFor(stream);
  }
  EXPECT_LE(PeakReserved(), 4 * kGiB);
}

TEST_P(Pressure, ThousandsOfStreamsExhaustNeitherMemoryNorAddresses) {
  Start("limit:4GiB");
  for (int i = 0; i < 2000 && !HasFailure(); ++i) {
    const StreamRef stream = NewStream();
    const Range block = Allocate(kMiB, stream);
    Stamp(block, stream, i);
    Free(block);
  }
  EXPECT_EQ(Stats().failures, 0);
  EXPECT_LE(Stats().address_bytes, 8 * kGiB);
}

TEST_P(Pressure, AHopelessRequestLeavesTheCache) {
  Start("limit:1GiB");
  Allocate(256 * kMiB, {});
  Free(Allocate(256 * kMiB, {}));
  const size_t reserved = Reserved();
  for (const size_t bytes : {900 * kMiB, 1024 * kGiB})
    EXPECT_THAT(allocator().Allocate(bytes, {}), IsOutOfMemory());
  EXPECT_EQ(Reserved(), reserved);
  EXPECT_EQ(Stats().device_frees, 0);
  EXPECT_EQ(Stats().device_waits, 0);
}

TEST_P(Pressure, AFailedRequestDoesNotMakeLaterOnesReserveMore) {
  const auto peak_after_failing = [&](size_t bytes) {
    Start("limit:2GiB");
    Free(Allocate(512 * kMiB, {},
                  Value(allocator().CreatePool(0, {.locked = true}))));
    EXPECT_EQ(allocator().Allocate(bytes, {}).ok(), bytes == 0);
    std::vector<Range> blocks(8);
    for (Range& block : blocks) block = Allocate(96 * kMiB, {});
    for (size_t i = 0; i < blocks.size(); i += 2) Free(blocks[i]);
    Allocate(300 * kMiB, {});
    return PeakReserved();
  };
  const size_t usual = peak_after_failing(0);
  EXPECT_EQ(peak_after_failing(4 * kGiB), usual);
  // This one would fit but for the locked pool, so every step is tried.
  EXPECT_EQ(peak_after_failing(1800 * kMiB), usual);
}

TEST_P(Pressure, ALimitOfZeroIsNotTakenForNone) {
  Free(Allocate(kKiB, {}));
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  for (const bool limited : {true, false}) {
    ASSERT_OK(allocator().Configure(limited ? "limit:0" : "limit:none"));
    EXPECT_EQ(allocator().Allocate(1, {}).ok(), !limited);
    EXPECT_EQ(Stats().has_limit, limited);
    EXPECT_EQ(Stats().limit_bytes, 0);
    const Snapshot snapshot = Value(allocator().TakeSnapshot());
    const std::string flag = limited ? "1" : "0";
    EXPECT_THAT(DumpJson(snapshot), ContainsRegex("has_limit\": ?" + flag));
    EXPECT_THAT(DumpPrometheus(snapshot),
                ContainsRegex("has_limit[^ ]* " + flag));
    EXPECT_EQ(absl::StrContains(DumpText(snapshot), "limit_bytes"), limited);
  }
}

// On a real GPU, the test could not tell when a block has been found idle.
class IdleMemory : public Scenario {};
BLOCKYARD_RUN_SCENARIOS(IdleMemory,
                        (std::vector<Setting>{
                            {SimulatedSpec(), Backing::kPages},
                            {SimulatedSpec(), Backing::kSegments}}));

TEST_P(IdleMemory, IsNotTrappedBetweenTheFreesOfAHeldStream) {
  constexpr size_t kRanges = 3;
  const StreamRef slow = NewStream();
  const StreamRef fast = NewStream();
  Free(Allocate(kGiB, slow));
  std::vector<Range> edges = {Allocate(8 * kMiB, slow)};
  std::vector<Range> middles;
  for (size_t i = 0; i < kRanges; ++i) {
    middles.push_back(Allocate(320 * kMiB, slow));
    edges.push_back(Allocate(8 * kMiB, slow));
  }
  for (const Range middle : middles) Free(middle);
  Allocate(8 * kMiB, fast);  // This miss finds the middles idle.

  ASSERT_OK(kernels().Hold(slow));
  for (const Range edge : edges) {
    Stamp(edge, slow, 1);
    Free(edge);
  }
  const size_t reserved = Reserved();
  for (size_t i = 0; i < kRanges; ++i)
    Stamp(Allocate(300 * kMiB, fast), fast, 2);
  EXPECT_EQ(Reserved(), reserved);
  EXPECT_EQ(Stats().stream_waits, 0);
  EXPECT_OK(kernels().Resume(slow));
}

class PinnedMemory : public Scenario {};
BLOCKYARD_RUN_SCENARIOS(PinnedMemory, OnBacking(Backing::kPages));

TEST_P(PinnedMemory, IsNotRoundedUpToAPowerOfTwo) {
  for (int i = 0; i < 20; ++i) AllocatePinned(129 * kMiB + 512 * kKiB);
  EXPECT_LE(PeakReserved(kHostDevice), 2720 * kMiB);
}

TEST_P(PinnedMemory, IsNotStrandedByASmallBlock) {
  Free(AllocatePinned(kGiB));
  AllocatePinned(10 * kKiB);
  AllocatePinned(kGiB);
  EXPECT_LE(PeakReserved(kHostDevice), 1100 * kMiB);
}

TEST_P(PinnedMemory, StaysWithinTwiceItsPeakInAnyOrderOfSizes) {
  std::vector<size_t> rising;
  for (size_t mib = 2; mib <= 65; ++mib) rising.push_back(mib * kMiB);
  std::vector<size_t> shuffled(rising.size());
  for (size_t i = 0; i < rising.size(); ++i)
    shuffled[i] = rising[i * 5 % rising.size()];
  for (const auto& sizes :
       {rising, std::vector(rising.rbegin(), rising.rend()), shuffled}) {
    Start();
    const StreamRef stream = NewStream();
    size_t peak = 0;
    for (const size_t bytes : sizes) {
      peak = std::max(peak, bytes);
      const Range block = AllocatePinned(bytes);
      Stamp({block.begin, kKiB}, stream, 1);
      Record(block, stream);
      Free(block);
      WaitFor(stream);
      ASSERT_LE(PeakReserved(kHostDevice), (2 * peak) + (32 * kMiB));
    }
  }
}

class BadInput : public Scenario {
 protected:
  std::map<std::string, uint64_t> AllStats() {
    std::map<std::string, uint64_t> stats;
    Stats().ForEach([&](std::string_view name, uint64_t value) {
      stats.emplace(name, value);
    });
    return stats;
  }

  void ExpectRefusedFree(Address address, const std::string& cause) {
    const auto before = AllStats();
    EXPECT_THAT(allocator().Free(address),
                StatusIs(absl::StatusCode::kNotFound, HasSubstr(cause)));
    EXPECT_EQ(AllStats(), before);
  }
};
BLOCKYARD_RUN_SCENARIOS(BadInput, OnBothBackings());

TEST_P(BadInput, ZeroBytesGiveNullAndChangeNothing) {
  const StreamRef a = NewStream();
  const StreamRef b = NewStream();
  Free(Allocate(512, a));
  const auto before = AllStats();
  for (const Range block : {Allocate(0, a), Allocate(0, a)}) {
    EXPECT_EQ(block.begin, 0);
    Record(block, b);
    Free(block);
  }
  EXPECT_EQ(AllStats(), before);
}

TEST_P(BadInput, SizesThatOverflowAreOutOfMemory) {
  Free(Allocate(512, {}));
  Free(AllocatePinned(512));
  for (const size_t bytes : {SIZE_MAX, SIZE_MAX - 3, SIZE_MAX / 2 + 1}) {
    EXPECT_THAT(allocator().Allocate(bytes, {}), IsOutOfMemory());
    EXPECT_THAT(allocator().AllocatePinned(bytes), IsOutOfMemory());
  }
}

TEST_P(BadInput, BadFreesAreReportedAndChangeNothing) {
  const StreamRef a = NewStream();
  const Range live = Allocate(512, a);
  const Range freed = Allocate(512, a);
  Free(freed);
  const int foreign = 0;

  ExpectRefusedFree(freed.begin, "double free");
  ExpectRefusedFree(live.begin + 256, "256 bytes into the live block");
  ExpectRefusedFree(ToAddress(&foreign), "foreign pointer");

  const Range first = Allocate(512, a);
  const Range second = Allocate(512, a);
  EXPECT_NE(first.begin, second.begin);
  EXPECT_FALSE(Overlap(first, live) || Overlap(second, live));
}

class FailingDriver : public Scenario {};
BLOCKYARD_RUN_SCENARIOS(FailingDriver,
                        (std::vector<Setting>{
                            {SimulatedSpec(), Backing::kPages},
                            {SimulatedSpec(), Backing::kSegments}}));

TEST_P(FailingDriver, AFailedRequestLeavesNothingBehind) {
  int failures = 0;
  for (uint64_t n = 1;; ++n) {
    SCOPED_TRACE(n);
    Start();
    const StreamRef a = NewStream();
    simulated()->FailNthCall(n);
    const bool served = allocator().Allocate(256 * kMiB, a).ok();
    if (simulated()->failure_pending()) break;
    failures += served ? 0 : 1;

    EXPECT_EQ(Stats().allocated_bytes.current(), served ? 256 * kMiB : 0);
    EXPECT_EQ(simulated()->resources().device_bytes, Reserved());
    Stamp(Allocate(256 * kMiB, a), a, 1);
    Stop();
    ASSERT_EQ(simulated()->resources(), SimulatedResources{});
  }
  simulated()->ClearFailures();
  EXPECT_GE(failures, 2);
}

}  // namespace
}  // namespace blockyard::internal
