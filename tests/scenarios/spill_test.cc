// Host memory that stands in for the device's.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/dump.h"
#include "tests/properties/event_checker.h"
#include "tests/scenarios/scenario.h"
#include "transfer/copy.h"
#include "transfer/sharing/exporter.h"

namespace blockyard::internal {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using enum absl::StatusCode;

class Spilling : public Scenario {
 protected:
  void SetUp() override {
    if (Open(GetParam().spec)) Start("limit:512MiB,spill:512MiB");
  }
  size_t Spilled() { return Stats().spilled_bytes.current(); }
  size_t OnHost(Range block) {
    return allocator()
        .FindBlock(block.begin)
        .value_or(BlockInfo())
        .spilled_bytes;
  }
};
BLOCKYARD_RUN_SCENARIOS(Spilling, OnBacking(Backing::kPages));

TEST_P(Spilling, IsOffByDefaultAndTheErrorOffersIt) {
  Start("limit:512MiB");
  EXPECT_THAT(
      allocator().Allocate(600 * kMiB, {}),
      StatusIs(kResourceExhausted, HasSubstr("set the `spill` option")));
}

TEST_P(Spilling, LittleMoreThanTheMissingPartGoesToTheHost) {
  const Range first = Allocate(212 * kMiB, {});
  const Range second = Allocate(400 * kMiB, {});
  EXPECT_EQ(OnHost(first), 0);
  EXPECT_THAT(OnHost(second),
              AllOf(testing::Ge(100 * kMiB), testing::Le(170 * kMiB)));
  EXPECT_EQ(Stats().spilled_live_bytes, OnHost(second));
  EXPECT_LE(PeakReserved(), 512 * kMiB);
  Stamp(first, {}, 1);
  Stamp(second, {}, 2);
  Verify(first, {}, 1);
  Verify(second, {}, 2);
}

TEST_P(Spilling, SmallerBlocksStayOnTheDeviceAfterALargeOneSpills) {
  Allocate(700 * kMiB, {});
  EXPECT_EQ(OnHost(Allocate(16 * kMiB, {})), 0);
  EXPECT_EQ(OnHost(Allocate(kKiB, {})), 0);
}

TEST_P(Spilling, SmallBlocksShareAHostPage) {
  Allocate(512 * kMiB, {});
  for (uint32_t i = 0; i < 100; ++i) {
    const Range block = Allocate(4 * kKiB, {});
    Stamp(block, {}, i);
    Verify(block, {}, i);
  }
  EXPECT_EQ(Spilled(), 2 * kMiB);
}

TEST_P(Spilling, AnAllocatorWithOnlyHostPagesWaitsForWorkBeforeItEnds) {
  Start("limit:0,spill:64MiB");
  const Range block = Allocate(4 * kKiB, {});
  ASSERT_EQ(Reserved(), 0);
  Stamp(block, {}, 1);
  KeepBusy({});
  Verify(block, {}, 1);
  Free(block);
  Stop();
}

TEST_P(Spilling, WhatCanBeFreedOnTheDeviceComesFirst) {
  const StreamRef other = NewStream();
  const Range busy = Allocate(250 * kMiB, other);
  KeepBusy(other);
  Free(busy);
  Range held = Allocate(250 * kMiB, {});
  struct Context {
    Allocator& allocator;
    Range& held;
  } context = {allocator(), held};
  ASSERT_OK(allocator().AddOutOfMemoryHook(
      {[](void* given, int /*device*/, size_t /*bytes*/, int attempt) {
         auto& [allocator, block] = *static_cast<Context*>(given);
         return attempt == 0 && allocator.Free(block.begin).ok() ? 1 : 0;
       },
       &context}));
  Allocate(480 * kMiB, {});
  EXPECT_EQ(Stats().spilled_bytes.peak(), 0);
}

TEST_P(Spilling, AfterThePeakNewBlocksAreOnTheDevice) {
  Free(Allocate(900 * kMiB, {}));
  ASSERT_GT(Spilled(), 0);
  for (int i = 0; i < 15; ++i) EXPECT_EQ(OnHost(Allocate(30 * kMiB, {})), 0);
  EXPECT_EQ(Stats().spilled_live_bytes, 0);
}

TEST_P(Spilling, APeakThatRepeatsMapsNothingMore) {
  const auto step = [this] {
    const std::vector<Range> blocks = {
        Allocate(kKiB, {}), Allocate(300 * kMiB, {}), Allocate(300 * kMiB, {}),
        Allocate(200 * kMiB, {})};
    for (const Range block : blocks) Free(block);
  };
  for (int i = 0; i < 3; ++i) step();
  const Counters before = Stats();
  for (int i = 0; i < 3; ++i) step();
  EXPECT_EQ(Stats().page_moves, before.page_moves);
  EXPECT_EQ(Stats().spilled_bytes.ReadAll().added,
            before.spilled_bytes.ReadAll().added);
  EXPECT_GT(Stats().spills, before.spills);
}

TEST_P(Spilling, IdleHostPagesGoBackThoughEveryRequestIsAHit) {
  Options options = Value(ParseOptions("limit:512MiB,spill:512MiB"));
  for (const int hours : {1, 0}) {
    options.spill_idle_time = std::chrono::hours(hours);
    Allocator own(driver(), options);
    ASSERT_OK(own.Free(Value(own.Allocate(900 * kMiB, {}))));
    const size_t peak = Value(own.Stats(0)).spilled_bytes.current();
    for (int i = 0; i < 20; ++i) {
      for (int j = 0; j < 500; ++j)
        ASSERT_OK(own.Free(Value(own.Allocate(2 * kMiB, {}))));
      WaitFor({});
    }
    EXPECT_EQ(Value(own.Stats(0)).spilled_bytes.current(),
              hours == 0 ? 0 : peak);
  }
}

TEST_P(Spilling, PastTheCapTheRequestFailsAndNothingIsLost) {
  const Range block = Allocate(900 * kMiB, {});
  Stamp(block, {}, 1);
  EXPECT_THAT(
      allocator().Allocate(200 * kMiB, {}),
      StatusIs(kResourceExhausted, HasSubstr("raise the `spill` option")));
  EXPECT_EQ(Stats().failures, 1);
  EXPECT_LE(Stats().spilled_bytes.peak(), 512 * kMiB);
  Verify(block, {}, 1);
  EXPECT_NE(Allocate(96 * kMiB, {}).begin, 0);
}

TEST_P(Spilling, TheLimitAndTheCapCanBeUsedUp) {
  Stamp(Allocate(kGiB, {}), {}, 1);
  EXPECT_EQ(Spilled(), 512 * kMiB);
}

TEST_P(Spilling, AnotherStreamGetsHostPagesOnlyAfterTheirWork) {
  const StreamRef a = NewStream();
  const StreamRef b = NewStream();
  const Range first = Allocate(kGiB, a);
  Stamp(first, a, 1);
  KeepBusy(a);
  Verify(first, a, 1);
  Free(first);
  Stamp(Allocate(kGiB, b), b, 2);
}

TEST_P(Spilling, ThreadsSpillAtOnce) {
  Start("limit:128MiB,spill:1GiB");
  std::vector<std::jthread> threads;
  for (uint32_t word = 1; word <= 4; ++word) {
    threads.emplace_back([this, word, stream = NewStream()] {
      for (size_t i = 0; i < 12; ++i) {
        const Range block = Allocate((60 + (7 * i)) * kMiB, stream);
        Stamp(block, stream, word);
        Verify(block, stream, word);
        Free(block);
      }
    });
  }
  threads.clear();
  EXPECT_GT(Stats().spills, 0);
  EXPECT_OK(allocator().CheckInvariants());
}

TEST_P(Spilling, BlocksComeBackAtTheSameAddresses) {
  const Range peak = Allocate(400 * kMiB, {});
  const Range mixed = Allocate(200 * kMiB, {});
  const Range rest = Allocate(512 * kMiB - Reserved(), {});
  const Range small = Allocate(kKiB, {});
  ASSERT_GT(OnHost(mixed), 0);
  ASSERT_GT(OnHost(small), 0);
  KeepBusy({});
  Stamp(mixed, {}, 1);
  Stamp(small, {}, 2);
  ASSERT_OK(allocator().Unspill(0));
  EXPECT_GT(Stats().spilled_live_bytes, 0) << "there was no room";

  Free(peak);
  Free(rest);
  ASSERT_OK(allocator().Unspill(0));
  EXPECT_EQ(Spilled(), 0);
  EXPECT_LE(PeakReserved(), 512 * kMiB);
  Verify(mixed, {}, 1);
  Verify(small, {}, 2);
  Free(mixed);
  Free(small);
  EXPECT_EQ(OnHost(Allocate(512 * kMiB, {})), 0);
}

TEST_P(Spilling, AGraphMayUseASpilledBlockAndOutliveItsReturn) {
  const StreamRef a = NewStream();
  const Range peak = Allocate(500 * kMiB, a);
  const Range block = Allocate(100 * kMiB, a);
  ASSERT_OK(kernels().BeginCapture(a, CaptureMode::kGlobal));
  Stamp(block, a, 1);
  EXPECT_THAT(
      allocator().Allocate(100 * kMiB, a),
      StatusIs(kResourceExhausted, HasSubstr("does not serve graph captures")));
  EXPECT_THAT(allocator().Unspill(0),
              StatusIs(kFailedPrecondition, HasSubstr("capture")));
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a));
  for (int i = 0; i < 2; ++i) {
    Stamp(block, a, 2);
    ASSERT_OK(kernels().Launch(graph, a));
    Verify(block, a, 1);
    if (i == 0) Free(peak);
    ASSERT_OK(allocator().Unspill(0));
  }
  EXPECT_EQ(OnHost(block), 0);
  EXPECT_OK(kernels().DestroyGraph(graph));
}

TEST_P(Spilling, LockedPoolsAndSegmentsNeverSpill) {
  for (const PoolOptions& options :
       {PoolOptions{.locked = true},
        PoolOptions{.backing = Backing::kSegments}}) {
    EXPECT_THAT(allocator().Allocate(600 * kMiB, {},
                                     Value(allocator().CreatePool(0, options))),
                StatusIs(kResourceExhausted, HasSubstr("does not serve")));
  }
  EXPECT_GT(OnHost(Allocate(600 * kMiB, {}, Value(allocator().CreatePool(0)))),
            0);
}

TEST_P(Spilling, SendingASpilledBlockIsRefusedByName) {
  Exporter exporter(allocator(), std::chrono::minutes(1));
  const Range peak = Allocate(500 * kMiB, {});
  const Range block = Allocate(100 * kMiB, {});
  EXPECT_THAT(exporter.Issue(block.begin),
              StatusIs(kFailedPrecondition, HasSubstr("spilled")));
  Free(peak);
  ASSERT_OK(allocator().Unspill(0));
  EXPECT_OK(exporter.Issue(block.begin));
}

TEST_P(Spilling, CopiesAndFillsWorkInEveryDirection) {
  Allocate(512 * kMiB, {});
  const Range block = Allocate(4 * kMiB, {});
  const Range other = Allocate(4 * kMiB, {});
  const std::vector<char> given(block.bytes, 5);
  std::vector<char> taken(block.bytes);
  ASSERT_OK(Copy(allocator(), block.begin, ToAddress(given.data()), block.bytes,
                 CopyKind::kHostToDevice, {}));
  ASSERT_OK(Copy(allocator(), other.begin, block.begin, block.bytes,
                 CopyKind::kDeviceToDevice, {}));
  ASSERT_OK(Copy(allocator(), ToAddress(taken.data()), other.begin, block.bytes,
                 CopyKind::kDeviceToHost, {}));
  EXPECT_TRUE(taken == given);
  ASSERT_OK(Fill(allocator(), block, 1, {}));
  Verify(block, {}, 0x01010101);
}

TEST_P(Spilling, DumpsAndObserversSeeIt) {
  EventChecker checker;
  Observe([&checker](const Event& event) { EXPECT_OK(checker.Hear(event)); });
  const Range block = Allocate(600 * kMiB, {});
  const Snapshot snapshot = Value(allocator().TakeSnapshot());
  EXPECT_THAT(DumpText(snapshot), HasSubstr("live, spilled"));
  EXPECT_THAT(DumpJson(snapshot), AllOf(HasSubstr("\"spilled_bytes.all.peak\""),
                                        HasSubstr("\"spilled_bytes\"")));
  EXPECT_THAT(
      DumpPrometheus(snapshot),
      testing::ContainsRegex("blockyard_spilled_bytes.device=\"0\". [1-9]"));
  Free(block);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  EXPECT_EQ(Spilled(), 0);
  EXPECT_EQ(Stats().address_bytes, 0);
}

TEST(TheSpillOption, IsAnErrorWhereHostPagesAreNotToBeHad) {
  for (const char* text :
       {"backing:segments,spill:1GiB", "spill:10%,backing:segments"})
    EXPECT_THAT(ParseOptions(text),
                StatusIs(kInvalidArgument, HasSubstr("needs pages")));
  EXPECT_OK(ParseOptions("backing:segments,spill:none"));
  SimulatedDriver old({.has_host_pages = false});
  EXPECT_THAT(Allocator(old).Configure("spill:1GiB"),
              StatusIs(kUnimplemented, HasSubstr("spill")));
}

TEST(TheSpillOption, NeverFailsWhatTheDeviceCouldServe) {
  SimulatedDriver driver({.device_bytes = kGiB, .pinnable_bytes = 0});
  Allocator allocator(driver, ParseOptions("spill:1GiB").value());
  EXPECT_OK(allocator.Allocate(kGiB, {}));
  EXPECT_THAT(allocator.Allocate(kKiB, {}), StatusIs(kResourceExhausted));
  EXPECT_OK(allocator.CheckInvariants());
}

}  // namespace
}  // namespace blockyard::internal
