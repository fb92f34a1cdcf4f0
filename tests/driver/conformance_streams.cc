// Streams and events.

#include <cstddef>
#include <cstdint>
#include <future>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "tests/driver/conformance.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using enum absl::StatusCode;

constexpr absl::Duration kAWhile = absl::Milliseconds(10);

StreamRef PerThread() { return {0, ToPointer(StreamRef::kPerThreadHandle)}; }

TEST_P(ConformanceTest, AStreamRunsItsWorkInOrder) {
  ASSERT_OK(kernels().Delay(a_, kAWhile));
  for (uint32_t word = 1; word <= 20; ++word) {
    ASSERT_OK(kernels().Stamp(a_, block_, word));
    ASSERT_OK(kernels().Verify(a_, block_, word));
  }
  EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, EachKindOfWaitOutlastsADelay) {
  const EventHandle event = NewEvent();
  const auto delay = [&] {
    EXPECT_OK(kernels().Delay(a_, kAWhile));
    EXPECT_OK(driver().RecordEvent(event, a_));
  };
  delay();
  ASSERT_OK(driver().SynchronizeEvent(0, event));
  EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(true));
  delay();
  ASSERT_OK(driver().SynchronizeStream(a_));
  EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(true));
  delay();
  ASSERT_OK(driver().SynchronizeDevice(0));
  EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(true));
}

TEST_P(ConformanceTest, AnEventThatWasNeverRecordedIsDone) {
  const EventHandle event = NewEvent();
  EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(true));
  EXPECT_OK(driver().WaitForEvent(a_, event));
  EXPECT_OK(driver().SynchronizeStream(a_));
}

TEST_P(ConformanceTest, AnEventCoversOnlyTheWorkBeforeIt) {
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  const EventHandle before = Record(a_);
  ASSERT_OK(Hold(a_));
  const EventHandle after = Record(a_);
  ASSERT_OK(driver().SynchronizeEvent(0, before));
  EXPECT_TRUE(StaysPending(after));
  ASSERT_OK(kernels().Resume(a_));
  EXPECT_OK(driver().SynchronizeEvent(0, after));
}

TEST_P(ConformanceTest, AHeldStreamHoldsUpNoOther) {
  ASSERT_OK(Hold(a_));
  const EventHandle held = Record(a_);
  ASSERT_OK(kernels().Stamp(b_, block_, 1));
  ASSERT_OK(driver().SynchronizeStream(b_));
  ASSERT_OK(kernels().Verify(kLegacy, block_, 1));
  ASSERT_OK(driver().SynchronizeStream(kLegacy));
  EXPECT_TRUE(StaysPending(held));
}

TEST_P(ConformanceTest, AWaitOrdersOneStreamAfterAnotherWithoutTheHost) {
  ASSERT_OK(Hold(a_));
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  ASSERT_OK(driver().WaitForEvent(b_, Record(a_)));
  ASSERT_OK(kernels().Stamp(b_, block_, 2));
  EXPECT_TRUE(StaysPending(Record(b_)));
  ASSERT_OK(kernels().Resume(a_));
  EXPECT_THAT(WrongWords(block_, 2), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, AWaitOutlastsItsEventBeingReusedAndDestroyed) {
  ASSERT_OK_AND_ASSIGN(const EventHandle event, driver().CreateEvent(0));
  ASSERT_OK(Hold(a_));
  EXPECT_OK(driver().RecordEvent(event, a_));
  EXPECT_OK(driver().WaitForEvent(b_, event));
  EXPECT_OK(driver().RecordEvent(event, kLegacy));
  EXPECT_OK(driver().SynchronizeEvent(0, event));
  EXPECT_OK(driver().DestroyEvent(0, event));
  ASSERT_OK(kernels().Stamp(b_, block_, 1));
  EXPECT_TRUE(StaysPending(Record(b_)));
}

TEST_P(ConformanceTest, AStreamWaitsForAnotherDevicesEvent) {
  if (driver().device_count() < 2) GTEST_SKIP() << "needs two devices";
  const StreamRef far = NewStream({}, 1);
  ASSERT_OK(Hold(far));
  ASSERT_OK(driver().WaitForEvent(a_, Record(far)));
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  EXPECT_TRUE(StaysPending(Record(a_)));
}

TEST_P(ConformanceTest, TheLegacyStreamAndBlockingStreamsTakeTurns) {
  const StreamRef blocking = NewStream({.blocking = true});
  const StreamRef named_legacy = {0, ToPointer(StreamRef::kLegacyHandle)};
  for (const auto& [first, second] :
       {std::pair{kLegacy, blocking}, std::pair{blocking, kLegacy},
        std::pair{kLegacy, PerThread()}, std::pair{PerThread(), kLegacy},
        std::pair{kLegacy, named_legacy}}) {
    SCOPED_TRACE(testing::Message() << first.handle << ", " << second.handle);
    ASSERT_OK(kernels().Delay(first, kAWhile));
    ASSERT_OK(kernels().Stamp(first, block_, 1));
    ASSERT_OK(kernels().Stamp(second, block_, 2));
    EXPECT_THAT(WrongWords(block_, 2), IsOkAndHolds(0));
  }
}

TEST_P(ConformanceTest, TheLegacyStreamsEventsAndWaitsCoverBlockingStreams) {
  const StreamRef blocking = NewStream({.blocking = true});
  ASSERT_OK(Hold(blocking));
  EXPECT_TRUE(StaysPending(Record(kLegacy)));
  ASSERT_OK(kernels().Resume(blocking));

  ASSERT_OK(kernels().Delay(blocking, kAWhile));
  const EventHandle delayed = Record(blocking);
  ASSERT_OK(driver().SynchronizeStream(kLegacy));
  EXPECT_THAT(driver().IsEventDone(0, delayed), IsOkAndHolds(true));
}

TEST_P(ConformanceTest, ThePerThreadHandleNamesAStreamForEachThread) {
  // Each thread's stream is made before the hold, since making one may wait.
  ASSERT_OK(driver().SynchronizeStream(PerThread()));
  const uint64_t my_id = driver().StreamId(PerThread()).value_or(0);
  std::promise<void> ready;
  std::promise<void> held;
  std::thread other([&] {
    EXPECT_OK(kernels().Stamp(PerThread(), block_, 1));
    ready.set_value();
    held.get_future().wait();
    EXPECT_OK(kernels().Stamp(PerThread(), block_, 2));
    EXPECT_OK(driver().SynchronizeStream(PerThread()));
    EXPECT_NE(driver().StreamId(PerThread()).value_or(1), my_id);
  });
  ready.get_future().wait();
  EXPECT_OK(Hold(PerThread()));
  held.set_value();
  other.join();
  EXPECT_TRUE(StaysPending(Record(PerThread())));
}

TEST_P(ConformanceTest, ADestroyedStreamsWorkRunsOnAndADeviceWaitCoversIt) {
  ASSERT_OK_AND_ASSIGN(const StreamRef doomed, driver().CreateStream(0, {}));
  ASSERT_OK(Hold(a_));
  EXPECT_OK(driver().WaitForEvent(doomed, Record(a_)));
  EXPECT_OK(kernels().Delay(doomed, kAWhile));
  EXPECT_OK(kernels().Stamp(doomed, block_, 1));
  const EventHandle end = Record(doomed);
  ASSERT_OK(driver().DestroyStream(doomed));
  EXPECT_TRUE(StaysPending(end));
  ASSERT_OK(kernels().Resume(a_));
  ASSERT_OK(driver().SynchronizeDevice(0));
  EXPECT_THAT(driver().IsEventDone(0, end), IsOkAndHolds(true));
  EXPECT_THAT(WrongWords(block_, 1), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, ADeviceEventCoversEvenADestroyedStreamsWork) {
  if (!info_.has_device_events) GTEST_SKIP() << "needs device events";
  const EventHandle event = NewEvent();
  const Range pinned = NewPinned(kKiB);
  ASSERT_OK_AND_ASSIGN(const StreamRef doomed, driver().CreateStream(0, {}));
  EXPECT_OK(kernels().Delay(doomed, 20 * kAWhile));
  EXPECT_OK(kernels().Stamp(doomed, pinned, 7));
  ASSERT_OK(driver().DestroyStream(doomed));
  ASSERT_OK(driver().RecordDeviceEvent(event, 0));
  EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(false));

  while (StaysPending(event)) continue;
  if (simulated() != nullptr) simulated()->TouchFromHost(pinned);
  EXPECT_EQ(*static_cast<const uint32_t*>(ToPointer(pinned.begin)), 7);
}

TEST_P(ConformanceTest, ADeviceEventCoversOnlyTheWorkBeforeIt) {
  if (!info_.has_device_events) GTEST_SKIP() << "needs device events";
  const EventHandle before = NewEvent();
  const EventHandle after = NewEvent();
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  ASSERT_OK(driver().RecordDeviceEvent(before, 0));
  ASSERT_OK(Hold(a_));
  ASSERT_OK(driver().RecordDeviceEvent(after, 0));
  ASSERT_OK(driver().SynchronizeEvent(0, before));
  EXPECT_TRUE(StaysPending(after));
}

TEST_P(ConformanceTest, AStreamCanWaitForADeviceEvent) {
  if (!info_.has_device_events) GTEST_SKIP() << "needs device events";
  const EventHandle event = NewEvent();
  ASSERT_OK(kernels().Delay(a_, kAWhile));
  ASSERT_OK(kernels().Stamp(a_, block_, 1));
  ASSERT_OK(driver().RecordDeviceEvent(event, 0));
  ASSERT_OK(driver().WaitForEvent(b_, event));
  ASSERT_OK(kernels().Stamp(b_, block_, 2));
  EXPECT_THAT(WrongWords(block_, 2), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, DeviceEventsAreUnimplementedExactlyWhenAbsent) {
  EXPECT_THAT(driver().RecordDeviceEvent(NewEvent(), 0),
              StatusIs(info_.has_device_events ? kOk : kUnimplemented));
}

TEST_P(ConformanceTest, ForkAndJoinDoNothingInThePrimaryContext) {
  // Any use of the legacy stream would invalidate this capture.
  const StreamRef blocking = NewStream({.blocking = true});
  ASSERT_OK(kernels().BeginCapture(blocking, CaptureMode::kGlobal));
  EXPECT_OK(driver().ForkNullStream(kLegacy));
  EXPECT_OK(driver().ForkNullStream(PerThread()));
  EXPECT_OK(driver().JoinNullStream());
  EXPECT_OK(EndCapture(blocking));
}

TEST_P(ConformanceTest, StreamHandlesComeBackButIdsNeverDo) {
  if (!info_.has_stream_ids) GTEST_SKIP() << "needs stream ids";
  constexpr size_t kStreams = 32;
  std::set<void*> handles;
  std::set<uint64_t> ids;
  for (size_t i = 0; i < kStreams; ++i) {
    ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver().CreateStream(0, {}));
    handles.insert(stream.handle);
    ASSERT_OK_AND_ASSIGN(const uint64_t id, driver().StreamId(stream));
    ids.insert(id);
    EXPECT_OK(kernels().Delay(stream, absl::Milliseconds(1)));
    EXPECT_THAT(driver().StreamId(stream), IsOkAndHolds(id));
    ASSERT_OK(driver().DestroyStream(stream));
  }
  EXPECT_LT(handles.size(), kStreams);
  EXPECT_EQ(ids.size(), kStreams);
}

TEST_P(ConformanceTest, StreamIdsAreUnimplementedExactlyWhenAbsent) {
  const absl::StatusCode expected = info_.has_stream_ids ? kOk : kUnimplemented;
  EXPECT_THAT(driver().StreamId(a_), StatusIs(expected));
  EXPECT_THAT(driver().StreamId(kLegacy), StatusIs(expected));
}

TEST_P(ConformanceTest, OnlyCreatedStreamsHaveADeviceAndCanBeDestroyed) {
  const int last = driver().device_count() - 1;
  const StreamRef stream = NewStream({}, last);
  EXPECT_EQ(stream.device, last);
  EXPECT_FALSE(stream.is_default());
  EXPECT_THAT(driver().DeviceOfStream(stream.handle), IsOkAndHolds(last));
  for (const StreamRef standard : {kLegacy, PerThread()}) {
    EXPECT_THAT(driver().DeviceOfStream(standard.handle),
                StatusIs(kInvalidArgument));
    EXPECT_THAT(driver().DestroyStream(standard), StatusIs(kInvalidArgument));
  }
}

TEST_P(ConformanceTest, AnyPriorityGivesAWorkingStream) {
  for (const int priority : {-1000, 1000}) {
    ASSERT_OK(
        kernels().Stamp(NewStream({.priority = priority}), block_, priority));
    EXPECT_THAT(WrongWords(block_, priority), IsOkAndHolds(0));
  }
}

TEST_P(ConformanceTest, ManyThreadsUseTheDriverAtOnce) {
  const auto work = [this](uint32_t word) {
    for (int round = 0; round < 10; ++round) {
      ASSERT_OK_AND_ASSIGN(const StreamRef stream,
                           driver().CreateStream(0, {}));
      ASSERT_OK_AND_ASSIGN(const EventHandle event, driver().CreateEvent(0));
      ASSERT_OK_AND_ASSIGN(const Address address,
                           driver().AllocateSegment(0, kMiB));
      EXPECT_OK(kernels().Stamp(stream, {address, kMiB}, word));
      EXPECT_OK(kernels().Verify(stream, {address, kMiB}, word));
      EXPECT_OK(driver().RecordEvent(event, stream));
      ASSERT_OK(driver().SynchronizeEvent(0, event));
      EXPECT_OK(driver().FreeSegment(0, address));
      EXPECT_OK(driver().DestroyEvent(0, event));
      EXPECT_OK(driver().DestroyStream(stream));
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (uint32_t word = 1; word <= 4; ++word) threads.emplace_back(work, word);
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
}

}  // namespace
}  // namespace blockyard::internal
