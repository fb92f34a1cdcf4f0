#include <cstdint>
#include <thread>

#include "absl/time/time.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stream/capture_watch.h"
#include "stream/fences.h"
#include "stream/known_streams.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using Kind = Timeline::Kind;

// A stream table and what it stands on, with one known stream.
struct Streams {
  explicit Streams(const SimulatedOptions& options = {}) : driver(options) {
    known.Set({.stream = declared});
  }
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams() { EXPECT_THAT(driver.violations(), testing::IsEmpty()); }

  StreamRef NewStream(int device = 0) {
    return driver.CreateStream(device, {}).value();
  }
  StreamTable::Identity Identify(StreamRef stream) {
    return table.Identify(stream, /*device_is_right=*/true).value();
  }
  Timeline& TimelineOf(StreamRef stream) { return *Identify(stream).timeline; }

  // Queues one operation, which ends only when the stream is advanced. Gives
  // the tick of a free that follows it.
  Tick WorkAndFree(StreamRef stream) {
    EXPECT_OK(driver.kernels().Delay(stream, absl::Seconds(1)));
    return fences.NextTick();
  }
  bool HasPassed(Timeline& timeline, Tick tick) {
    return fences.Progress(timeline, tick) >= tick;
  }

  void BeginCapture(StreamRef stream) {
    EXPECT_OK(driver.kernels().BeginCapture(stream, CaptureMode::kGlobal));
  }
  // Fails the test if the capture has been ruined.
  GraphHandle EndCapture(StreamRef stream) {
    return driver.kernels().EndCapture(stream).value();
  }

  SimulatedDriver driver;
  const RelaxedCaptureScope relaxed{driver};
  uint64_t calls = 0;
  KnownStreams known;
  CaptureWatch captures{driver, known};
  Fences fences{{driver, calls}};
  StreamTable table{
      {driver, calls}, driver.Describe(0).value(), known, captures, fences};
  const StreamRef declared = NewStream();
  const StreamRef foreign = NewStream();
};

class FencesTest : public testing::Test, protected Streams {
 protected:
  Timeline& timeline_ = TimelineOf(declared);
};

TEST_F(FencesTest, OneEventCoversAllEarlierFrees) {
  const Tick first = WorkAndFree(declared);
  const Tick second = WorkAndFree(declared);
  EXPECT_FALSE(HasPassed(timeline_, first));
  EXPECT_FALSE(HasPassed(timeline_, second));
  driver.AdvanceAll();
  EXPECT_TRUE(HasPassed(timeline_, second));
  EXPECT_EQ(driver.call_count(SimulatedCall::kRecordEvent), 1);
}

TEST_F(FencesTest, APollStopsAtTheFirstFenceThatIsNotPassed) {
  Tick passed = 0;
  for (int i = 0; i < 8; ++i) {
    if (i == 5) {
      driver.AdvanceAll();
      passed = fences.now();
    }
    fences.Want(timeline_, WorkAndFree(declared));
  }
  ASSERT_OK(fences.Poll(timeline_));
  EXPECT_EQ(timeline_.completed, passed);
}

TEST_F(FencesTest, AStalledStreamNeedsFewEventsAndLosesNoFree) {
  for (int i = 0; i < 1000; ++i) fences.Want(timeline_, WorkAndFree(declared));
  EXPECT_LT(driver.resources().events, 100);
  EXPECT_EQ(timeline_.fenced(), fences.now());
}

TEST_F(FencesTest, AnEventThatIsDoneIsUsedAgain) {
  for (int i = 0; i < 10; ++i) {
    EXPECT_TRUE(HasPassed(timeline_, fences.NextTick()));
  }
  EXPECT_EQ(driver.resources().events, 1);
}

TEST_F(FencesTest, EventAfterIsTheEarliestThatCoversTheTick) {
  const Tick first = WorkAndFree(declared);
  fences.Want(timeline_, first);
  driver.AdvanceAll();
  const Tick second = WorkAndFree(declared);
  fences.Want(timeline_, second);
  EXPECT_TRUE(*driver.IsEventDone(0, Fences::EventAfter(timeline_, first)));
  EXPECT_FALSE(*driver.IsEventDone(0, Fences::EventAfter(timeline_, second)));
}

TEST_F(FencesTest, AFailedCallOnlyDelaysProgress) {
  for (const SimulatedCall call :
       {SimulatedCall::kCreateEvent, SimulatedCall::kRecordEvent,
        SimulatedCall::kIsEventDone}) {
    const Tick tick = fences.NextTick();
    driver.FailNextCall(call);
    EXPECT_FALSE(HasPassed(timeline_, tick));
    EXPECT_TRUE(HasPassed(timeline_, tick));
  }
}

TEST_F(FencesTest, ACapturingStreamIsFencedOnlyAfterwards) {
  const Tick tick = fences.NextTick();
  BeginCapture(declared);
  EXPECT_FALSE(HasPassed(timeline_, tick));
  EndCapture(declared);
  EXPECT_TRUE(HasPassed(timeline_, tick));
}

TEST_F(FencesTest, AForeignStreamIsSilentUntilItsHandleIsGivenAgain) {
  Timeline& timeline = TimelineOf(foreign);
  const Tick tick = fences.NextTick();
  EXPECT_FALSE(HasPassed(timeline, tick));
  EXPECT_TRUE(timeline.is_silent());
  Identify(foreign);
  EXPECT_TRUE(HasPassed(timeline, tick));
}

TEST_F(FencesTest, SealingCoversLaterFreesAndAbandoningDoesNot) {
  Timeline& abandoned = TimelineOf(foreign);
  fences.Abandon(abandoned);
  const Tick earlier = fences.now();
  fences.Seal(timeline_);
  const Tick later = fences.NextTick();
  EXPECT_TRUE(HasPassed(timeline_, later));
  EXPECT_TRUE(HasPassed(abandoned, earlier));
  EXPECT_FALSE(HasPassed(abandoned, later));
}

TEST_F(FencesTest, AGraphCompletesWhenDestroyedAndNotAtADeviceWait) {
  BeginCapture(declared);
  Timeline& timeline = *Identify(declared).graph;
  const GraphHandle graph = EndCapture(declared);
  const Tick tick = fences.NextTick();
  fences.Complete(timeline, tick);
  EXPECT_FALSE(HasPassed(timeline, tick));
  ASSERT_OK(driver.kernels().DestroyGraph(graph));
  EXPECT_TRUE(HasPassed(timeline, tick));
}

class StreamTableTest : public testing::Test, protected Streams {};

TEST_F(StreamTableTest, EachDeviceHasOneLegacyStreamUnderEitherHandle) {
  const Timeline* legacy = &TimelineOf({0, nullptr});
  EXPECT_EQ(&TimelineOf({0, ToPointer(StreamRef::kLegacyHandle)}), legacy);
  EXPECT_NE(&TimelineOf({1, nullptr}), legacy);
}

TEST_F(StreamTableTest, EachThreadHasAPerThreadStreamOfItsOwn) {
  const StreamRef stream = {0, ToPointer(StreamRef::kPerThreadHandle)};
  Timeline& mine = TimelineOf(stream);
  std::thread([&] {
    EXPECT_FALSE(table.Confirm(mine));
    EXPECT_NE(&TimelineOf(stream), &mine);
  }).join();
  EXPECT_TRUE(table.Confirm(mine));
}

TEST_F(StreamTableTest, AHandleThatComesBackIsANewStream) {
  Timeline& old = TimelineOf(foreign);
  EXPECT_TRUE(table.Confirm(old));
  ASSERT_OK(driver.DestroyStream(foreign));
  ASSERT_EQ(NewStream(), foreign);
  EXPECT_FALSE(table.Confirm(old));
  EXPECT_NE(&TimelineOf(foreign), &old);
}

TEST_F(StreamTableTest, FindsTheTrueDeviceOfAForeignStream) {
  const StreamRef stream = NewStream(1);
  ASSERT_OK_AND_ASSIGN(
      const StreamTable::Identity identity,
      table.Identify({0, stream.handle}, /*device_is_right=*/false));
  EXPECT_EQ(identity.timeline->stream, stream);
}

TEST_F(StreamTableTest, AStreamKeepsItsTimelineWhenDeclaredAndRetired) {
  const Timeline& timeline = TimelineOf(foreign);
  table.Declare({.stream = foreign});
  EXPECT_EQ(timeline.kind, Kind::kKnown);
  table.Retire(foreign);
  EXPECT_EQ(timeline.kind, Kind::kForeign);
  EXPECT_EQ(&TimelineOf(foreign), &timeline);
}

TEST_F(StreamTableTest, ADestroyedStreamMayBeBusyUntilItsWorkIsSeenToEnd) {
  Timeline& timeline = TimelineOf(declared);
  const Tick tick = WorkAndFree(declared);
  table.Destroy(declared);
  ASSERT_OK(driver.DestroyStream(declared));
  EXPECT_FALSE(HasPassed(timeline, tick));
  EXPECT_TRUE(table.MayBeBusy(timeline));
  driver.AdvanceAll();
  EXPECT_TRUE(HasPassed(timeline, tick));
  EXPECT_FALSE(table.MayBeBusy(timeline));
}

TEST_F(StreamTableTest, TrustsAnAnnouncingStreamOnlyBetweenCaptures) {
  const Timeline& timeline = TimelineOf(declared);
  EXPECT_FALSE(table.IsTrusted(timeline));
  table.Declare({.stream = declared, .announced = true});
  EXPECT_TRUE(table.IsTrusted(timeline));
  captures.AnnounceBegin(0);
  EXPECT_FALSE(table.IsTrusted(timeline));
}

TEST_F(StreamTableTest, SeesTheEndOfAForeignCaptureWithoutItsHandle) {
  BeginCapture(foreign);
  const StreamTable::Identity identity = Identify(foreign);
  ASSERT_NE(identity.graph, nullptr);
  EXPECT_TRUE(identity.timeline->is_anonymous());
  EXPECT_TRUE(table.IsCapturing(*identity.graph));
  EndCapture(foreign);
  ASSERT_OK(driver.DestroyStream(foreign));
  EXPECT_FALSE(table.IsCapturing(*identity.graph));
}

TEST_F(StreamTableTest, AMarkCoversAnAnonymousStreamsWorkSoFar) {
  Streams old({.has_stream_ids = false});
  Timeline& anonymous = old.TimelineOf(old.foreign);
  const Tick tick = old.WorkAndFree(old.foreign);
  Timeline& mark = *old.table.Mark(anonymous);
  EXPECT_FALSE(old.HasPassed(mark, tick));
  old.driver.AdvanceAll();
  old.WorkAndFree(old.foreign);
  EXPECT_TRUE(old.HasPassed(mark, tick));
  EXPECT_FALSE(old.HasPassed(anonymous, tick));
}

TEST_F(StreamTableTest, PruneSparesKnownStreams) {
  const Timeline* timeline = &TimelineOf(declared);
  Identify(foreign);
  table.Prune([](const Timeline&) { return true; });
  ASSERT_EQ(table.timelines().size(), 1);
  EXPECT_EQ(table.timelines().front().get(), timeline);
}

}  // namespace
}  // namespace blockyard::internal
