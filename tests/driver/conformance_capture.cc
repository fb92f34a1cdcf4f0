// Graph capture.

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tests/driver/conformance.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::Ne;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;
using enum CaptureMode;
using enum CaptureState::Kind;

auto IsState(CaptureState::Kind kind,
             const testing::Matcher<uint64_t>& id = 0) {
  return IsOkAndHolds(FieldsAre(kind, id));
}

// Counts the calls of a callback that may outlive the test.
class CallCounter {
 public:
  std::function<void()> Callback() const {
    return [calls = calls_] { ++*calls; };
  }
  int calls() const { return *calls_; }
  // A real driver calls back on a thread of its own, some time after.
  int AwaitCalls(Driver& driver) const {
    const absl::Time deadline = absl::Now() + absl::Seconds(2);
    while (driver.SynchronizeDevice(0).ok() && calls() == 0 &&
           absl::Now() < deadline) {
      absl::SleepFor(absl::Milliseconds(1));
    }
    return calls();
  }

 private:
  std::shared_ptr<std::atomic<int>> calls_ =
      std::make_shared<std::atomic<int>>(0);
};

TEST_P(ConformanceTest, EachCaptureHasAnIdOfItsOwn) {
  EXPECT_THAT(driver().QueryCapture(a_), IsState(kNone));
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  ASSERT_OK_AND_ASSIGN(const CaptureState first, driver().QueryCapture(a_));
  EXPECT_THAT(first, FieldsAre(kCapturing, Ne(0)));
  EXPECT_THAT(driver().QueryCapture(b_), IsState(kNone));
  EXPECT_THAT(driver().QueryCapture(kLegacy), IsState(kNone));
  ASSERT_OK(EndCapture(a_));
  EXPECT_THAT(driver().QueryCapture(a_), IsState(kNone));
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  EXPECT_THAT(driver().QueryCapture(a_), IsState(kCapturing, Ne(first.id)));
}

TEST_P(ConformanceTest, AStreamIsConfirmedOnlyAsItselfAndOutsideACapture) {
  const uint64_t id = driver().StreamId(a_).value_or(0);
  EXPECT_TRUE(driver().ConfirmStream(a_, nullptr));
  EXPECT_EQ(driver().ConfirmStream(a_, &id), info_.has_stream_ids);
  EXPECT_FALSE(driver().ConfirmStream(b_, &id));

  ASSERT_OK(kernels().BeginCapture(a_, CaptureMode::kGlobal));
  EXPECT_FALSE(driver().ConfirmStream(a_, &id));
  EXPECT_FALSE(driver().ConfirmStream(a_, nullptr));
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a_));
  EXPECT_OK(kernels().DestroyGraph(graph));
}

TEST_P(ConformanceTest, CapturedWorkRunsOnlyAtEachLaunchOnAnyStream) {
  const Range copy = NewSegment(kMiB);
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  ASSERT_OK(driver().Fill(copy, 2, a_));
  ASSERT_OK(driver().Copy(block_.begin, copy.begin, copy.bytes,
                          CopyKind::kDeviceToDevice, a_));
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, EndCapture(a_));
  EXPECT_THAT(WrongWords(block_, 1), IsOkAndHolds(0));
  for (const StreamRef stream : {a_, b_, kLegacy}) {
    ASSERT_OK(kernels().Stamp(stream, block_, 1));
    ASSERT_OK(kernels().Launch(graph, stream));
    ASSERT_OK(kernels().Verify(stream, block_, 0x02020202));
    EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
  }
}

TEST_P(ConformanceTest, ACaptureShowsWhichNodesItsWorkFollows) {
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  const absl::StatusOr<CaptureFront> start = driver().QueryCaptureFront(a_);
  if (absl::IsUnimplemented(start.status())) {
    ASSERT_OK(EndCapture(a_));
    GTEST_SKIP() << start.status();
  }
  const uint64_t id = driver().QueryCapture(a_).value_or(CaptureState()).id;
  EXPECT_THAT(start, IsOkAndHolds(FieldsAre(id, IsEmpty())));
  EXPECT_THAT(driver().QueryCaptureFront(b_),
              IsOkAndHolds(FieldsAre(0, IsEmpty())));
  const auto stamp = [&](StreamRef stream) {
    EXPECT_OK(kernels().Stamp(stream, block_, 1));
    const CaptureFront front =
        driver().QueryCaptureFront(stream).value_or(CaptureFront());
    EXPECT_THAT(front, FieldsAre(id, SizeIs(1)));
    return front.nodes.empty() ? GraphNode{} : front.nodes.front();
  };

  const GraphNode first = stamp(a_);
  ASSERT_OK(driver().WaitForEvent(b_, Record(a_)));
  const GraphNode forked = stamp(b_);
  const GraphNode beside = stamp(a_);
  ASSERT_OK(driver().WaitForEvent(a_, Record(b_)));
  const GraphNode joined = stamp(a_);
  EXPECT_THAT(driver().NodesBefore(0, first), IsOkAndHolds(IsEmpty()));
  EXPECT_THAT(driver().NodesBefore(0, beside),
              IsOkAndHolds(UnorderedElementsAre(first)));
  EXPECT_THAT(driver().NodesBefore(0, joined),
              IsOkAndHolds(UnorderedElementsAre(forked, beside)));
  ASSERT_OK(EndCapture(a_));
}

TEST_P(ConformanceTest, EachThreadHasACaptureModeThatStartsGlobal) {
  EXPECT_EQ(driver().ExchangeCaptureMode(kThreadLocal), kGlobal);
  {
    const RelaxedCaptureScope relaxed(driver());
    std::thread([&] {
      EXPECT_EQ(driver().ExchangeCaptureMode(kGlobal), kGlobal);
    }).join();
    EXPECT_EQ(driver().ExchangeCaptureMode(kRelaxed), kRelaxed);
  }
  EXPECT_EQ(driver().ExchangeCaptureMode(kGlobal), kThreadLocal);
}

TEST_P(ConformanceTest, AnInvalidatedCaptureLastsUntilEndedAndHarmsNothing) {
  const EventHandle event = Record(b_);
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  EXPECT_THAT(driver().IsEventDone(0, event), Not(IsOk()));
  EXPECT_THAT(driver().QueryCapture(a_), IsState(kCapturing, 0));
  EXPECT_THAT(kernels().Stamp(a_, block_, 1), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
  EXPECT_THAT(driver().QueryCapture(a_), IsState(kNone));
  ASSERT_OK(kernels().Stamp(a_, block_, 2));
  EXPECT_THAT(WrongWords(block_, 2), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, TheModesDecideWhetherAnEventQueryInvalidates) {
  struct Case {
    CaptureMode capture;
    CaptureMode asker;
    bool same_thread;
    bool allowed;
  };
  const EventHandle event = Record(b_);
  for (const Case& c : {
           Case{kGlobal, kGlobal, false, false},
           Case{kGlobal, kThreadLocal, false, true},
           Case{kGlobal, kThreadLocal, true, false},
           Case{kGlobal, kRelaxed, true, true},
           Case{kGlobal, kRelaxed, false, true},
           Case{kThreadLocal, kGlobal, true, false},
           Case{kThreadLocal, kGlobal, false, true},
           Case{kRelaxed, kGlobal, true, true},
       }) {
    SCOPED_TRACE(testing::Message()
                 << "capture mode " << static_cast<int>(c.capture)
                 << ", asker's mode " << static_cast<int>(c.asker)
                 << ", same thread " << c.same_thread);
    const auto ask = [&] {
      const CaptureMode before = driver().ExchangeCaptureMode(c.asker);
      EXPECT_EQ(driver().IsEventDone(0, event).ok(), c.allowed);
      driver().ExchangeCaptureMode(before);
    };
    ASSERT_OK(kernels().BeginCapture(a_, c.capture));
    c.same_thread ? ask() : std::thread(ask).join();
    EXPECT_EQ(EndCapture(a_).ok(), c.allowed);
  }
}

TEST_P(ConformanceTest, AnEventWaitOrAllocationInvalidatesAGlobalCapture) {
  const EventHandle event = Record(b_);
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  EXPECT_THAT(driver().SynchronizeEvent(0, event), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  EXPECT_THAT(driver().AllocateSegment(0, kMiB), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
}

TEST_P(ConformanceTest, ARelaxedThreadAllocatesAndUsesEventsDuringACapture) {
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  {
    const RelaxedCaptureScope relaxed(driver());
    EXPECT_OK(kernels().Stamp(b_, NewSegment(4 * kMiB), 1));
    NewPinned(kMiB);
    const EventHandle event = Record(b_);
    EXPECT_OK(driver().WaitForEvent(kLegacy, event));
    EXPECT_OK(driver().SynchronizeEvent(0, event));
    EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(true));
  }
  EXPECT_OK(EndCapture(a_));
}

TEST_P(ConformanceTest, QuestionsAboutMemoryAndOtherStreamsSpareACapture) {
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  EXPECT_OK(driver().QueryMemory(0));
  EXPECT_OK(driver().DescribePointer(block_.begin));
  EXPECT_THAT(driver().DeviceOfStream(a_.handle), IsOkAndHolds(0));
  EXPECT_EQ(driver().StreamId(b_).ok(), info_.has_stream_ids);
  EXPECT_OK(EndCapture(a_));
}

TEST_P(ConformanceTest, WaitingForTheDeviceOrTheStreamInvalidatesAnyCapture) {
  const RelaxedCaptureScope relaxed(driver());
  ASSERT_OK(kernels().BeginCapture(a_, kRelaxed));
  EXPECT_THAT(driver().SynchronizeDevice(0), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
  ASSERT_OK(kernels().BeginCapture(a_, kRelaxed));
  EXPECT_THAT(driver().SynchronizeStream(a_), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
}

TEST_P(ConformanceTest, ADeviceEventInvalidatesAnyCapture) {
  if (!info_.has_device_events) GTEST_SKIP() << "needs device events";
  const EventHandle event = NewEvent();
  const RelaxedCaptureScope relaxed(driver());
  ASSERT_OK(kernels().BeginCapture(a_, kRelaxed));
  EXPECT_THAT(driver().RecordDeviceEvent(event, 0), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
}

TEST_P(ConformanceTest, AskingForItsIdInvalidatesAStreamsCapture) {
  if (!info_.has_stream_ids) GTEST_SKIP() << "needs stream ids";
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  EXPECT_THAT(driver().StreamId(a_), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
}

TEST_P(ConformanceTest, ABlockingStreamsCaptureBlocksTheLegacyStream) {
  const StreamRef blocking = NewStream({.blocking = true});
  ASSERT_OK(kernels().BeginCapture(blocking, kGlobal));
  EXPECT_THAT(driver().QueryCapture(kLegacy), IsState(kBlocked));
  EXPECT_THAT(driver().QueryCapture(blocking), IsState(kCapturing, Ne(0)));
  EXPECT_THAT(driver().RecordEvent(NewEvent(), kLegacy), Not(IsOk()));
  EXPECT_THAT(EndCapture(blocking), Not(IsOk()));
  EXPECT_THAT(driver().QueryCapture(kLegacy), IsState(kNone));
}

TEST_P(ConformanceTest, TheLegacyStreamCannotCapture) {
  EXPECT_THAT(kernels().BeginCapture(kLegacy, kGlobal), Not(IsOk()));
}

TEST_P(ConformanceTest, TheHostCannotAskAboutAnEventRecordedInACapture) {
  const RelaxedCaptureScope relaxed(driver());
  ASSERT_OK(kernels().BeginCapture(a_, kRelaxed));
  const EventHandle event = Record(a_);
  EXPECT_THAT(driver().IsEventDone(0, event), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
  ASSERT_OK(driver().RecordEvent(event, a_));
  EXPECT_OK(driver().SynchronizeEvent(0, event));
}

TEST_P(ConformanceTest, AStreamJoinsACaptureThroughAnEvent) {
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  ASSERT_OK_AND_ASSIGN(const CaptureState origin, driver().QueryCapture(a_));
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  ASSERT_OK(driver().WaitForEvent(b_, Record(a_)));
  EXPECT_THAT(driver().QueryCapture(b_), IsState(kCapturing, origin.id));
  ASSERT_OK(kernels().Verify(b_, block_, 1));
  ASSERT_OK(driver().WaitForEvent(a_, Record(b_)));
  ASSERT_OK(kernels().Stamp(a_, block_, 2));
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, EndCapture(a_));
  EXPECT_THAT(driver().QueryCapture(b_), IsState(kNone));
  ASSERT_OK(kernels().Launch(graph, b_));
  ASSERT_OK(kernels().Launch(graph, a_));
  EXPECT_THAT(WrongWords(block_, 2), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, ACaptureFailsUnlessItsBranchesJoinBack) {
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  ASSERT_OK(driver().WaitForEvent(b_, Record(a_)));
  ASSERT_OK(kernels().Stamp(b_, block_, 1));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
}

TEST_P(ConformanceTest, ACaptureCannotWaitForWorkOutsideIt) {
  ASSERT_OK(kernels().Delay(b_, absl::Milliseconds(20)));
  const EventHandle outside = Record(b_);
  ASSERT_OK(kernels().BeginCapture(a_, kRelaxed));
  EXPECT_THAT(driver().WaitForEvent(a_, outside), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
}

TEST_P(ConformanceTest, OnGraphDestroyedNeedsTheCapabilityAndACapture) {
  EXPECT_THAT(
      driver().OnGraphDestroyed(a_, [] {}),
      StatusIs(info_.has_graph_lifetimes ? absl::StatusCode::kInvalidArgument
                                         : absl::StatusCode::kUnimplemented));
}

TEST_P(ConformanceTest, AGraphIsReportedDestroyedOnlyAfterItsLastLaunchEnds) {
  if (!info_.has_graph_lifetimes) GTEST_SKIP() << "needs graph lifetimes";
  const CallCounter destroyed;
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  ASSERT_OK(driver().OnGraphDestroyed(a_, destroyed.Callback()));
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a_));
  ASSERT_OK(kernels().Launch(graph, b_));
  ASSERT_OK(driver().SynchronizeDevice(0));

  ASSERT_OK(Hold(b_));
  ASSERT_OK(kernels().Launch(graph, b_));
  ASSERT_OK(kernels().DestroyGraph(graph));
  EXPECT_TRUE(StaysPending(Record(b_)));
  EXPECT_EQ(destroyed.calls(), 0);
  ASSERT_OK(kernels().Resume(b_));
  EXPECT_EQ(destroyed.AwaitCalls(driver()), 1);
}

TEST_P(ConformanceTest, TheGraphOfAFailedCaptureIsReportedDestroyed) {
  if (!info_.has_graph_lifetimes) GTEST_SKIP() << "needs graph lifetimes";
  const CallCounter destroyed;
  ASSERT_OK(kernels().BeginCapture(a_, kGlobal));
  ASSERT_OK(driver().OnGraphDestroyed(a_, destroyed.Callback()));
  EXPECT_THAT(driver().SynchronizeStream(a_), Not(IsOk()));
  EXPECT_THAT(EndCapture(a_), Not(IsOk()));
  EXPECT_EQ(destroyed.AwaitCalls(driver()), 1);
}

}  // namespace
}  // namespace blockyard::internal
