// Blocks, streams and pools through the allocator's own interface.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/counters.h"
#include "stats/snapshot.h"
#include "tests/scenarios/scenario.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using absl::StatusCode;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr StreamRef kLegacy;

class Blocks : public Scenario {
 protected:
  uint64_t Stat(const char* name) { return Value(Stats().Get(name)); }
};
BLOCKYARD_RUN_SCENARIOS(Blocks, OnOldDriversToo());

TEST_P(Blocks, AreRoundedAndAlignedTo512Bytes) {
  for (const size_t bytes : {size_t{1}, size_t{513}, kMiB, kMiB + 1}) {
    const uint64_t before = Stat("allocated_bytes.all.current");
    EXPECT_EQ(Allocate(bytes, kLegacy).begin % 512, 0);
    EXPECT_EQ(Stat("allocated_bytes.all.current") - before,
              RoundUp(bytes, 512));
  }
  EXPECT_EQ(Stat("allocation.small_pool.current"), 3);
  EXPECT_EQ(Stat("requested_bytes.large_pool.current"), kMiB + 1);
}

TEST_P(Blocks, SplitAndMergeAgain) {
  const Range whole = Allocate(96 * kMiB, kLegacy);
  Free(whole);
  const std::vector<Range> parts = {Allocate(32 * kMiB, kLegacy),
                                    Allocate(32 * kMiB, kLegacy),
                                    Allocate(32 * kMiB, kLegacy)};
  for (const int index : {0, 2, 1}) Free(parts[index]);
  EXPECT_EQ(Allocate(96 * kMiB, kLegacy), whole);
  EXPECT_EQ(PeakReserved(), 96 * kMiB);
}

TEST_P(Blocks, ThatShrinkInPlaceLeaveTheirTailToTheirBusyStream) {
  const StreamRef busy = NewStream();
  Allocate(kKiB, busy);
  KeepBusy(busy);
  const Range longer = Allocate(64 * kKiB, busy);
  Stamp(longer, busy, 1);
  Free(longer);
  EXPECT_EQ(Allocate(4 * kKiB - 1, busy).begin, longer.begin);
  EXPECT_EQ(Stat("requested_bytes.all.current"), 5 * kKiB - 1);
  EXPECT_EQ(Stat("active_bytes.all.current"), 5 * kKiB);
  EXPECT_EQ(Stat("allocated_bytes.all.freed"), 64 * kKiB);

  EXPECT_FALSE(Overlap(Allocate(kKiB, NewStream()), longer));
  EXPECT_EQ(Allocate(kKiB, busy).begin, longer.begin + 4 * kKiB);
}

TEST_P(Blocks, AreReusedAtOnceOnTheirOwnBusyStream) {
  const StreamRef stream = NewStream();
  KeepBusy(stream);
  const Range block = Allocate(64 * kMiB, stream);
  Stamp(block, stream, 1);
  Free(block);
  EXPECT_EQ(Allocate(64 * kMiB, stream), block);
  EXPECT_EQ(Stats().events, 0);
}

TEST_P(Blocks, ChangeStreamOnlyAfterTheirWorkEnds) {
  const StreamRef first = NewStream();
  const StreamRef second = NewStream();
  const Range block = Allocate(64 * kMiB, first);
  KeepBusy(first);
  Stamp(block, first, 1);
  Free(block);
  EXPECT_FALSE(Overlap(Allocate(64 * kMiB, second), block));
  WaitFor(first);
  EXPECT_TRUE(Overlap(Allocate(64 * kMiB, second), block));
}

TEST_P(Blocks, WaitForWorkQueuedAfterTheRecord) {
  const StreamRef owner = NewStream();
  const StreamRef reader = NewStream();
  const Range block = Allocate(64 * kMiB, owner);
  Record(block, reader);
  KeepBusy(reader);
  Free(block);
  EXPECT_EQ(Stat("pending_bytes.all.current"), 64 * kMiB);
  EXPECT_EQ(Stat("allocated_bytes.all.current"), 0);
  EXPECT_FALSE(Overlap(Allocate(64 * kMiB, owner), block));
  WaitFor(reader);
  EXPECT_TRUE(Overlap(Allocate(64 * kMiB, owner), block));
  EXPECT_EQ(Stat("pending_bytes.all.current"), 0);
}

TEST_P(Blocks, AreTakenWhilePendingIfTheOptionSaysSo) {
  Start("reuse_pending:true");
  const StreamRef owner = NewStream();
  const StreamRef reader = NewStream();
  const Range block = Allocate(64 * kMiB, owner);
  Stamp(block, owner, 1);
  WaitFor(owner);
  KeepBusy(reader);
  Verify(block, reader, 1);
  Record(block, reader);
  Free(block);
  EXPECT_EQ(Allocate(64 * kMiB, owner), block);
  Stamp(block, owner, 2);
  EXPECT_EQ(Stats().stream_waits, 1);
}

TEST_P(Blocks, WaitForUnrecordedStreamsIfTheOptionSaysSo) {
  Start("handover:all_streams");
  const StreamRef owner = NewStream();
  const StreamRef unrecorded = NewStream();
  const StreamRef next = NewStream();
  const Range block = Allocate(64 * kMiB, owner);
  KeepBusy(unrecorded);
  Free(block);
  EXPECT_FALSE(Overlap(Allocate(64 * kMiB, next), block));
  WaitFor(unrecorded);
  EXPECT_TRUE(Overlap(Allocate(64 * kMiB, next), block));
}

TEST_P(Blocks, LeaveAForeignStreamThatFreesThemItself) {
  const StreamRef foreign = NewForeignStream();
  const Range block = Allocate(64 * kMiB, foreign);
  Stamp(block, foreign, 1);
  ASSERT_OK(allocator().FreeOnStream(block.begin, foreign.handle));
  WaitFor(foreign);
  ASSERT_OK(driver().DestroyStream(foreign));
  Allocate(64 * kMiB, NewStream());
  EXPECT_EQ(PeakReserved(), 64 * kMiB);
  EXPECT_EQ(Stats().device_waits, 0);
}

TEST_P(Blocks, HaveABaseFromEveryInnerPointer) {
  for (const size_t bytes : {size_t{1024}, kMiB, 70 * kMiB}) {
    Allocate(bytes, kLegacy);
    const Range block = Allocate(bytes, kLegacy);
    const Range base = Value(allocator().BaseAllocation(block.begin));
    EXPECT_TRUE(base.Contains(block.begin) && base.Contains(block.end() - 1));
    for (const size_t offset : {size_t{1}, bytes / 2, bytes - 1}) {
      EXPECT_THAT(allocator().BaseAllocation(block.begin + offset),
                  IsOkAndHolds(base));
    }
    Free(block);
    EXPECT_THAT(allocator().BaseAllocation(block.begin + 1),
                StatusIs(StatusCode::kNotFound, HasSubstr("not in a live")));
  }
}

TEST_P(Blocks, AreCountedNowAtTheirPeakAndInTotal) {
  Free(Allocate(10 * kMiB, kLegacy));
  Allocate(1000, kLegacy);
  EXPECT_EQ(Stat("requested_bytes.all.current"), 1000);
  EXPECT_EQ(Stat("requested_bytes.all.peak"), 10 * kMiB);
  EXPECT_EQ(Stat("allocated_bytes.all.allocated"), (10 * kMiB) + 1024);
  EXPECT_EQ(Stat("allocated_bytes.all.freed"), 10 * kMiB);
  ASSERT_OK(allocator().ResetPeaks(0));
  EXPECT_EQ(Stat("requested_bytes.all.peak"), 1000);
  ASSERT_OK(allocator().ResetTotals(0));
  Free(Allocate(512, kLegacy));
  EXPECT_EQ(Stat("allocated_bytes.all.freed"), 512);
  EXPECT_EQ(Stat("allocated_bytes.all.current"), 1024);
  EXPECT_EQ(ReservedAfterEmptying(), 2 * kMiB);
}

TEST_P(Blocks, SayWhenPagesAreUnavailable) {
  Allocate(512, kLegacy);
  const bool has_pages = Value(driver().Describe(0)).page_granularity > 0;
  EXPECT_EQ(Stat("pages_unavailable"), on_pages() && !has_pages ? 1 : 0);
}

TEST_P(Blocks, FailWithTheWhereaboutsOfTheMemory) {
  Start("limit:256MiB");
  Allocate(200 * kMiB, kLegacy);
  EXPECT_THAT(allocator().Allocate(100 * kMiB, kLegacy),
              StatusIs(StatusCode::kResourceExhausted,
                       AllOf(HasSubstr("asked for 100.00 MiB"),
                             HasSubstr("200.00 MiB live, 0 B pending"),
                             HasSubstr("outside blockyard"),
                             HasSubstr("raise the `limit`"))));
  EXPECT_EQ(Stat("num_ooms"), 1);
  Allocate(56 * kMiB, kLegacy);
}

TEST_P(Blocks, AreAskedForAgainAfterTheCallbackFreesSome) {
  Start("limit:256MiB");
  const Range held = Allocate(200 * kMiB, kLegacy);
  std::vector<size_t> asked;
  allocator().SetOutOfMemoryCallback([&](int, size_t bytes, int attempt) {
    asked.push_back(bytes);
    if (attempt == 1) Free(held);
    return true;
  });
  Allocate(100 * kMiB, kLegacy);
  EXPECT_THAT(asked, ElementsAre(100 * kMiB, 100 * kMiB));
  EXPECT_EQ(Stat("num_ooms"), 0);
}

TEST_P(Blocks, ObeyALimitSetForOneDevice) {
  Free(Allocate(200 * kMiB, kLegacy));
  ASSERT_OK(allocator().SetLimit(0, 300 * kMiB));
  ASSERT_OK(allocator().Configure("slack:2%"));
  EXPECT_THAT(allocator().Allocate(302 * kMiB, kLegacy), IsOutOfMemory());
  Allocate(300 * kMiB, kLegacy);
  if (driver().device_count() > 1) Allocate(400 * kMiB, {.device = 1});
  ASSERT_OK(allocator().Configure("limit:1GiB"));
  Allocate(400 * kMiB, kLegacy);
}

TEST_P(Blocks, NeedAValidDeviceAndPool) {
  for (const int device : {-1, kHostDevice, driver().device_count()}) {
    EXPECT_THAT(allocator().Allocate(512, {.device = device}),
                StatusIs(StatusCode::kOutOfRange, HasSubstr("device is")));
  }
  Allocate(512, kLegacy);
  for (const PoolId pool : {PoolId{77}, PoolId{UINT64_MAX}}) {
    EXPECT_THAT(allocator().Allocate(512, kLegacy, pool),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("no pool")));
  }
}

TEST_P(Blocks, OfOnePoolGoToNoOther) {
  const PoolId pool = Value(allocator().CreatePool(0));
  const Range block = Allocate(64 * kMiB, kLegacy, pool);
  Free(block);
  EXPECT_FALSE(Overlap(Allocate(64 * kMiB, kLegacy), block));
  EXPECT_EQ(Allocate(64 * kMiB, kLegacy, pool), block);
  ASSERT_OK(allocator().ReleasePool(0, pool));
  EXPECT_THAT(allocator().Allocate(512, kLegacy, pool),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("released")));
  Stamp(block, kLegacy, 1);
  Free(block);
  EXPECT_EQ(ReservedAfterEmptying(), 64 * kMiB);
}

TEST_P(Blocks, OfALockedPoolStayAndCanBeClaimed) {
  const PoolId pool = Value(allocator().CreatePool(0, {.locked = true}));
  const Range whole = Allocate(64 * kMiB, kLegacy, pool);
  Free(whole);
  EXPECT_EQ(ReservedAfterEmptying(), 64 * kMiB);
  const Range middle = {whole.begin + (8 * kMiB), 8 * kMiB};
  ASSERT_OK(allocator().Claim(middle, kLegacy, pool));
  EXPECT_THAT(allocator().Claim(middle, kLegacy, pool),
              StatusIs(StatusCode::kInvalidArgument, HasSubstr("not a free")));
  EXPECT_FALSE(Overlap(Allocate(48 * kMiB, kLegacy, pool), middle));
  EXPECT_EQ(Reserved(), 64 * kMiB);
}

TEST_P(Blocks, MayComeFromTheCallersOwnFunctions) {
  size_t held = 0;
  const PoolId pool = Value(allocator().CreatePool(
      0, {.allocate =
              [&](size_t bytes, StreamRef) {
                held += bytes;
                EXPECT_EQ(Reserved(), 0);  // Would hang under the lock.
                return Value(driver().AllocateSegment(0, bytes));
              },
          .deallocate =
              [&](Range segment, int) {
                held -= segment.bytes;
                EXPECT_OK(driver().FreeSegment(0, segment.begin));
              }}));
  const Range block = Allocate(64 * kMiB, kLegacy, pool);
  Stamp(block, kLegacy, 1);
  EXPECT_EQ(held, 64 * kMiB);
  Free(block);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  EXPECT_EQ(held, 0);
}

// Leaves 128 MiB free as two holes, around a block that is kept.
class Pages : public Scenario {
 protected:
  Range MakeHoles() {
    const Range before = Allocate(64 * kMiB, kLegacy);
    const Range kept = Allocate(64 * kMiB, kLegacy);
    const Range after = Allocate(64 * kMiB, kLegacy);
    Stamp(kept, kLegacy, 7);
    Free(before);
    Free(after);
    return kept;
  }
};
BLOCKYARD_RUN_SCENARIOS(Pages, OnBacking(Backing::kPages));

TEST_P(Pages, MoveRatherThanGrow) {
  const Range kept = MakeHoles();
  const Range moved = Allocate(128 * kMiB, kLegacy);
  Stamp(moved, kLegacy, 8);
  Verify(kept, kLegacy, 7);
  Verify(moved, kLegacy, 8);
  EXPECT_EQ(PeakReserved(), 192 * kMiB);
  EXPECT_GT(Stats().page_moves, 0);
  EXPECT_THAT(allocator().BaseAllocation(moved.end() - 1), IsOkAndHolds(moved));
}

TEST_P(Pages, AreLargerUnderAHugeBlock) {
  Allocate(kGiB, kLegacy);
  EXPECT_EQ(Stats().segments.current(), 16);
}

TEST_P(Pages, StayMappedForTheNextMoveOfAnySizeThatFits) {
  MakeHoles();
  Free(Allocate(128 * kMiB, kLegacy));
  const Counters before = Stats();
  Free(Allocate(128 * kMiB, kLegacy));
  Free(Allocate(100 * kMiB, kLegacy));
  EXPECT_EQ(Stats().driver_calls, before.driver_calls);
  EXPECT_EQ(Stats().view_reuses, 2);
}

TEST_P(Pages, LeaveAViewThatALiveBlockUsesOnlyInPart) {
  Start("page_size:8MiB");
  const Range kept = MakeHoles();
  Free(Allocate(128 * kMiB, kLegacy));
  const Range moved = Allocate(72 * kMiB, kLegacy);
  Stamp(moved, kLegacy, 8);
  EXPECT_EQ(ReservedAfterEmptying(), 136 * kMiB);
  Verify(moved, kLegacy, 8);
  Free(moved);
  Free(kept);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  EXPECT_EQ(Stats().mappings, 0);
  EXPECT_EQ(Stats().address_bytes, 0);
}

TEST_P(Pages, MoveWithBothEndsOfAPageThatIsPartlyInUse) {
  Start("page_size:16MiB,slack:0%");
  Free(Allocate(48 * kMiB, kLegacy));
  const Range before = Allocate(22 * kMiB, kLegacy);
  const Range kept = Allocate(4 * kMiB, kLegacy);
  Stamp(kept, kLegacy, 7);
  Free(before);
  const Range moved = Allocate(44 * kMiB, kLegacy);
  Stamp(moved, kLegacy, 8);
  Verify(kept, kLegacy, 7);
  EXPECT_EQ(PeakReserved(), 48 * kMiB);

  // That page is in the view twice, and must not serve one block twice.
  Free(moved);
  Free(kept);
  const Range larger = Allocate(60 * kMiB, kLegacy);
  Stamp({larger.begin, 30 * kMiB}, kLegacy, 1);
  Stamp({larger.begin + (30 * kMiB), 30 * kMiB}, kLegacy, 2);
  Verify({larger.begin, 30 * kMiB}, kLegacy, 1);
  EXPECT_GE(Reserved(), 60 * kMiB);
}

TEST_P(Pages, AppearInASnapshotAtHomeWithTheirOwner) {
  MakeHoles();
  const Range moved = Allocate((128 * kMiB) - 100, kLegacy);
  const DeviceSnapshot snapshot = Value(allocator().TakeSnapshot(0));
  ASSERT_EQ(snapshot.pools.size(), 1);
  ASSERT_EQ(snapshot.pools[0].spans.size(), 1);
  size_t bytes = 0;
  size_t requested = 0;
  for (const BlockSnapshot& block : snapshot.pools[0].spans[0].blocks) {
    bytes += block.range.bytes;
    if (block.owner == moved.begin) requested += block.requested_bytes;
  }
  EXPECT_EQ(bytes, Reserved());
  EXPECT_EQ(requested, (128 * kMiB) - 100);
}

TEST_P(Blocks, AreAlignedAsAskedAndTakeNoMoreThanTheirSize) {
  for (const size_t alignment : {size_t{1024}, 64 * kKiB, kMaxAlignment}) {
    for (const size_t bytes : {size_t{1}, kMiB, 3 * kMiB + 1, 40 * kMiB}) {
      Allocate(bytes + 512, kLegacy);  // Puts the next free range off the grid.
      const Address begin = Value(allocator().Allocate(
          bytes, kLegacy, kDefaultPool, {.alignment = alignment}));
      EXPECT_EQ(begin % alignment, 0) << bytes;
      const size_t usable = Value(allocator().UsableBytes(begin));
      EXPECT_GE(usable, bytes);
      if (bytes > kMiB) {
        EXPECT_EQ(usable, RoundUp(bytes, 512));
      }
      Stamp({begin, usable}, kLegacy, 7);
      Verify({begin, usable}, kLegacy, 7);
    }
  }
  EXPECT_OK(allocator().CheckInvariants());
}

TEST_P(Blocks, ThatAreAlignedReuseTheHoleOfTheirLike) {
  const auto aligned = [&] {
    return Value(
        allocator().Allocate(4096, kLegacy, kDefaultPool, {.alignment = 4096}));
  };
  const std::vector<Address> row = {aligned(), aligned(), aligned()};
  ASSERT_EQ(row[2] - row[0], 8192);
  Free({row[1], 4096});
  EXPECT_EQ(aligned(), row[1]);
}

TEST_P(Blocks, AreAlignedWhenTheyAreStitched) {
  if (!on_pages() || Value(driver().Describe(0)).page_granularity == 0) return;
  Start("limit:260MiB");
  std::vector<Range> row(4);
  for (Range& block : row) block = Allocate(64 * kMiB + 512, kLegacy);
  for (const int kept : {0, 2}) Stamp(row[kept], kLegacy, 1);
  for (const int freed : {1, 3}) Free(row[freed]);

  const Range moved = {
      Value(allocator().Allocate(110 * kMiB, kLegacy, kDefaultPool,
                                 {.alignment = kMaxAlignment})),
      110 * kMiB};
  EXPECT_EQ(moved.begin % kMaxAlignment, 0);
  EXPECT_GT(Value(allocator().PartsOf(moved.begin)).size(), 1);
  Stamp({moved.begin, Value(allocator().UsableBytes(moved.begin))}, kLegacy, 2);
  for (const int kept : {0, 2}) Verify(row[kept], kLegacy, 1);
  EXPECT_OK(allocator().CheckInvariants());
}

TEST_P(Blocks, LeaveACacheThatCanBeTrimmedToASize) {
  const StreamRef busy = NewStream();
  const Range live = Allocate(32 * kMiB, kLegacy);
  std::vector<Range> freed(8);
  for (Range& block : freed) block = Allocate(32 * kMiB, busy);
  KeepBusy(busy);
  for (const Range block : freed) {
    Stamp(block, busy, 1);
    Free(block);
  }

  EXPECT_OK(allocator().TrimCache(0, 256 * kMiB));
  EXPECT_EQ(Reserved(), 288 * kMiB);
  EXPECT_EQ(Stats().device_waits, 0);
  EXPECT_OK(allocator().TrimCache(0, 100 * kMiB));
  EXPECT_EQ(Reserved(), live.bytes + (96 * kMiB));
  EXPECT_OK(allocator().TrimCache(0, 1));
  EXPECT_EQ(Reserved(), live.bytes);
}

}  // namespace
}  // namespace blockyard::internal
