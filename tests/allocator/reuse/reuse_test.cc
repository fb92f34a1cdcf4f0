#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/heap/invariants.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/options.h"
#include "allocator/reuse/borrower.h"
#include "allocator/reuse/device_wait.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/kernels.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stream/timeline.h"
#include "tests/allocator/rig/rig.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class PendingBlocksTest : public RigTest {
 protected:
  // A freed block of `a` that waits for `users`, which are stalled.
  Block* FreeUsedBy(std::initializer_list<StreamRef> users) {
    Block* block = Allocate(kPage, a);
    Allocate(kPage, a);  // This keeps the block from merging.
    for (const StreamRef user : users) {
      Stall(user);
      Record(block, user);
    }
    Free(block);
    return block;
  }

  Block::State StateAfterCollecting(const Block* block) {
    parts.pending.Collect();
    return block->state;
  }

  const StreamRef c_ = NewKnownStream();
};

TEST_F(PendingBlocksTest, ABlockWaitsForEveryRecordedStream) {
  const Block* block = FreeUsedBy({b, c_});
  Finish(b);
  EXPECT_EQ(StateAfterCollecting(block), Block::State::kPending);
  EXPECT_EQ(counters.pending_bytes.current(), kPage);
  Finish(c_);
  EXPECT_EQ(StateAfterCollecting(block), Block::State::kFree);
  EXPECT_OK(AuditHeap(parts));
}

TEST_F(PendingBlocksTest, ASlowStreamHoldsUpOnlyItsOwnBlocks) {
  const Block* slow = FreeUsedBy({b});
  const Block* quick = FreeUsedBy({c_});
  Finish(c_);
  EXPECT_EQ(StateAfterCollecting(quick), Block::State::kFree);
  EXPECT_EQ(slow->state, Block::State::kPending);
}

TEST_F(PendingBlocksTest, ACollectedBlockIsStillBusyOnItsOwnStream) {
  const Block* block = FreeUsedBy({b});
  Finish(b);
  ASSERT_EQ(StateAfterCollecting(block), Block::State::kFree);
  EXPECT_EQ(block->lane->timeline(), &TimelineOf(a));
  EXPECT_GT(block->freed_at, 0);
}

TEST_F(PendingBlocksTest, ARemovedBlockJoinsTheGivenLaneWithANewTick) {
  Block* block = FreeUsedBy({b});
  const Tick freed_at = block->freed_at;
  Lane& lane = *TargetOf(c_).lane;
  parts.pending.Remove(block, lane);
  EXPECT_TRUE(lane.HasFree(block));
  EXPECT_GT(block->freed_at, freed_at);
  EXPECT_FALSE(parts.pending.WaitWouldHelp());
}

TEST_F(PendingBlocksTest, AGraphHoldsABlockUntilItIsDestroyed) {
  Block* block = Allocate(kPage, a);
  BeginCapture(a);
  Record(block, a);
  const GraphHandle graph = EndCapture(a);
  Free(block);
  EXPECT_EQ(StateAfterCollecting(block), Block::State::kPending);
  EXPECT_FALSE(parts.pending.WaitWouldHelp());
  DestroyGraph(graph);
  EXPECT_EQ(StateAfterCollecting(block), Block::State::kFree);
}

class HorizonsTest : public RigTest {
 protected:
  bool HasPassed(StreamRef stream, Tick tick) {
    return parts.horizons(TimelineOf(stream), tick) >= tick;
  }
};

TEST_F(HorizonsTest, AFreePassesOnceItsOwnStreamHasFinished) {
  FreeBusyPage(b);
  const Tick tick = FreeBusyPage(a)->freed_at;
  EXPECT_FALSE(HasPassed(a, tick));
  Finish(a);
  EXPECT_TRUE(HasPassed(a, tick));
}

TEST_F(HorizonsTest, WithAllStreamsABystanderHoldsAFreeUp) {
  parts.horizons.set_handover(Handover::kAllStreams);
  Stall(TimelineOf(b).stream);
  const Tick tick = FreeBusyPage(a)->freed_at;
  Finish(a);
  EXPECT_FALSE(HasPassed(a, tick));
  Finish(b);
  EXPECT_TRUE(HasPassed(a, tick));
}

TEST_F(HorizonsTest, WithAllStreamsTheLegacyStreamCountsThoughNeverMet) {
  parts.horizons.set_handover(Handover::kAllStreams);
  Stall({});
  const Tick tick = FreeBusyPage(a)->freed_at;
  Finish(a);
  EXPECT_FALSE(HasPassed(a, tick));
}

TEST_F(HorizonsTest, ATakerNeedNotAwaitItselfOrAFinishedStream) {
  Block* block = Allocate(kPage, a);
  Record(block, b);
  Free(block);
  const Lane& taker = *TargetOf(b).lane;
  EXPECT_THAT(parts.horizons.StreamsToAwait(*block, taker),
              ElementsAre(&TimelineOf(a)));
  ASSERT_TRUE(HasPassed(a, block->freed_at));
  EXPECT_THAT(parts.horizons.StreamsToAwait(*block, taker), IsEmpty());
}

TEST_F(HorizonsTest, ADeviceIsInUseOnceOneOfItsStreamsIsRecorded) {
  Block* block = Allocate(kPage, a);
  EXPECT_THAT(parts.horizons.DevicesInUse(), ElementsAre(0));
  Record(block, NewKnownStream(1));
  EXPECT_THAT(parts.horizons.DevicesInUse(), ElementsAre(0, 1));
}

class BorrowerTest : public RigTest {
 protected:
  using Wanted = Borrower::Wanted;

  absl::StatusOr<Answer> BorrowForB(size_t bytes, Wanted wanted) {
    const Request request = {.lane = lane_,
                             .stream = b,
                             .options = parts.options,
                             .fit = {.bytes = bytes}};
    return borrower_.Borrow(request, parts.pools.ArenaOf(lane_).lanes, wanted);
  }

  Lane& lane_ = *TargetOf(b).lane;
  Borrower borrower_{memory, parts.fences, parts.horizons, parts.pending,
                     services.launch_hazard};
};

TEST_F(BorrowerTest, TheTakersStreamWaitsAndTheHostDoesNot) {
  const Range range = FreeBusyPage(a)->range();
  const Block* block = BorrowForB(kPage, Wanted::kFit).value().block;
  ASSERT_NE(block, nullptr);
  EXPECT_EQ(block->range(), range);
  Write(b, range);
  EXPECT_THAT(driver.violations(), IsEmpty());
  EXPECT_EQ(driver.call_count(SimulatedCall::kSynchronizeEvent), 0);
}

TEST_F(BorrowerTest, APendingBlockIsTakenBehindItsRecordedStreamToo) {
  const StreamRef user = NewKnownStream();
  Block* block = Allocate(kPage, a);
  Stall(user);
  Write(user, block->range());
  Record(block, user);
  const Range range = Free(block);
  ASSERT_NE(BorrowForB(kPage, Wanted::kFit).value().block, nullptr);
  Write(b, range);
  EXPECT_THAT(driver.violations(), IsEmpty());
}

TEST_F(BorrowerTest, TakesABlockThatIsTooSmallOnlyIfAllowedTo) {
  const Block* block = FreeBusyPage(a);
  const Tick freed_at = block->freed_at;
  EXPECT_TRUE(BorrowForB(kGiB, Wanted::kFit).value().is_nothing());
  EXPECT_TRUE(BorrowForB(kGiB, Wanted::kAnything).value().start_over);
  EXPECT_TRUE(lane_.HasFree(block));
  EXPECT_GT(block->freed_at, freed_at);
}

TEST_F(BorrowerTest, SplitsNoMuchLargerBlockForACloseFit) {
  FreeBusyPage(a);
  EXPECT_TRUE(
      BorrowForB(kPage * 3 / 4, Wanted::kCloseFit).value().is_nothing());
  EXPECT_NE(BorrowForB(kPage - kKiB, Wanted::kCloseFit).value().block, nullptr);
}

TEST_F(BorrowerTest, CannotTakeWhatNoFenceFollows) {
  FreeBusyPage(NewForeignStream());
  EXPECT_TRUE(BorrowForB(kPage, Wanted::kAnything).value().is_nothing());
}

TEST_F(BorrowerTest, QueuesNoWaitInACapture) {
  FreeBusyPage(a);
  BeginCapture(b);
  EXPECT_TRUE(BorrowForB(kPage, Wanted::kAnything).value().is_nothing());
  EndCapture(b);
}

TEST_F(BorrowerTest, TheHostWaitsInsteadIfAWaitCouldBeLost) {
  FreeBusyPage(a);
  services.launch_hazard.NoteCapture();
  std::thread([this] { services.launch_hazard.NoteThread(); }).join();
  ASSERT_OK(Perform(BorrowForB(kPage, Wanted::kFit).value().action));
  EXPECT_NE(BorrowForB(kPage, Wanted::kFit).value().block, nullptr);
  EXPECT_EQ(driver.call_count(SimulatedCall::kWaitForEvent), 0);
}

class DeviceWaitTest : public RigTest {
 protected:
  std::unique_ptr<UnlockedAction> PlanWait() {
    return std::make_unique<DeviceWait>(
        parts.horizons, parts.fences, services.captures, counters, &completed_);
  }

  bool completed_ = false;
};

TEST_F(DeviceWaitTest, CoversTheFreesBeforeItWasPlannedAndNoLaterOne) {
  const Block* before = FreeBusyPage(a);
  std::unique_ptr<UnlockedAction> wait = PlanWait();
  const Block* after = FreeBusyPage(b);
  ASSERT_OK(Perform(std::move(wait)));
  EXPECT_TRUE(completed_);
  EXPECT_FALSE(parts.horizons.WaitWouldHelp(*before));
  EXPECT_TRUE(parts.horizons.WaitWouldHelp(*after));
}

TEST_F(DeviceWaitTest, PassesOverOnlyTheDeviceThatIsCapturing) {
  const Timeline& elsewhere = TimelineOf(NewKnownStream(1));
  const Block* block = FreeBusyPage(a);
  BeginCapture(b);
  ASSERT_OK(Perform(PlanWait()));
  EndCapture(b);
  EXPECT_FALSE(completed_);
  EXPECT_TRUE(parts.horizons.WaitWouldHelp(*block));
  EXPECT_GE(elsewhere.completed, block->freed_at);
}

TEST_F(DeviceWaitTest, AWaitThatFailsProvesNothing) {
  const Block* block = FreeBusyPage(a);
  driver.FailNextCall(SimulatedCall::kSynchronizeDevice);
  EXPECT_FALSE(Perform(PlanWait()).ok());
  EXPECT_TRUE(parts.horizons.WaitWouldHelp(*block));
}

// Adds silent streams until a fence is due, and gives its action. The last of
// them is busy, and has not answered for the latest tick.
std::unique_ptr<UnlockedAction> SilenceUntilDue(Rig& rig) {
  for (int i = 0; i < 10000; ++i) {
    Timeline& timeline = rig.TimelineOf(rig.NewForeignStream());
    rig.Stall(timeline.stream);
    rig.parts.fences.Want(timeline, rig.parts.fences.NextTick());
    if (auto action = rig.parts.device_fence.SetIfDue()) return action;
  }
  return nullptr;
}

bool HasSilentStream(const Rig& rig) {
  return std::ranges::any_of(rig.parts.streams.timelines(),
                             &Timeline::is_silent);
}

TEST(DeviceFenceTest, IsNotDueWhileNoStreamIsSilent) {
  Rig rig;
  rig.Free(rig.Allocate(kGiB, rig.a));
  EXPECT_EQ(rig.parts.device_fence.SetIfDue(), nullptr);
}

TEST(DeviceFenceTest, TakesNoSpilledOrPausedBlockForStrandedMemory) {
  for (Gauge Counters::* elsewhere :
       {&Counters::spilled_bytes, &Counters::paused_bytes}) {
    Rig rig;
    Timeline& silent = rig.TimelineOf(rig.NewForeignStream());
    rig.parts.fences.Want(silent, rig.parts.fences.NextTick());
    ASSERT_TRUE(HasSilentStream(rig));
    Counters& counters = rig.parts.memory.counters;
    counters.allocated_bytes.Add(kLarge, kGiB);
    (counters.*elsewhere).Add(kLarge, kGiB);
    EXPECT_EQ(rig.parts.device_fence.SetIfDue(), nullptr);
    counters.allocated_bytes.Remove(kLarge, kGiB);
    (counters.*elsewhere).Remove(kLarge, kGiB);
  }
}

TEST(DeviceFenceTest, AnswersForSilentStreamsOnceTheirWorkHasEnded) {
  Rig rig;
  ASSERT_OK(rig.Perform(SilenceUntilDue(rig)));
  rig.parts.device_fence.Poll();
  EXPECT_TRUE(HasSilentStream(rig));
  EXPECT_EQ(rig.parts.device_fence.SetIfDue(), nullptr);
  rig.driver.AdvanceAll();
  rig.parts.device_fence.Poll();
  EXPECT_FALSE(HasSilentStream(rig));
  EXPECT_EQ(rig.driver.call_count(SimulatedCall::kSynchronizeDevice), 0);
  EXPECT_EQ(rig.driver.resources().events, 0);
}

TEST(DeviceFenceTest, TheHostWaitsOnADriverWithoutDeviceEvents) {
  Rig rig({.has_device_events = false});
  ASSERT_OK(rig.Perform(SilenceUntilDue(rig)));
  EXPECT_FALSE(HasSilentStream(rig));
}

TEST(DeviceFenceTest, IsNotSetDuringACapture) {
  Rig rig;
  std::unique_ptr<UnlockedAction> action = SilenceUntilDue(rig);
  rig.BeginCapture(rig.a);
  ASSERT_OK(rig.Perform(std::move(action)));
  rig.EndCapture(rig.a);
  EXPECT_NE(rig.parts.device_fence.SetIfDue(), nullptr);
}

}  // namespace
}  // namespace blockyard::internal
