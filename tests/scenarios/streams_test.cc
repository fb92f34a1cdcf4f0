// Streams that come and go, and graph captures.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenario.h"

namespace blockyard::internal {
namespace {

class Streams : public Scenario {
 protected:
  void Destroy(StreamRef stream) { EXPECT_OK(driver().DestroyStream(stream)); }
};
BLOCKYARD_RUN_SCENARIOS(Streams, OnOldDriversToo());

TEST_P(Streams, AHandleThatComesBackIsAnotherStream) {
  const StreamRef a = NewForeignStream();
  const Range first = Allocate(64 * kMiB, a);
  KeepBusy(a);
  Stamp(first, a, 1);
  Free(first);
  Destroy(a);

  const StreamRef b = NewForeignStream();
  EXPECT_TRUE(b == a || simulated() == nullptr);
  const Range second = Allocate(64 * kMiB, b);
  Stamp(second, b, 2);
  EXPECT_OK(driver().SynchronizeDevice(0));
  Verify(second, b, 2);
  Free(second);
  Destroy(b);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Streams, ABlockWaitsForARecordedStreamThatIsDestroyed) {
  const StreamRef a = NewStream();
  const StreamRef c = NewForeignStream();
  const Range first = Allocate(64 * kMiB, a);
  KeepBusy(c);
  Record(first, c);
  Stamp(first, c, 1);
  Destroy(c);
  Free(first);

  const Range second = Allocate(64 * kMiB, a);
  Stamp(second, a, 2);
  EXPECT_OK(driver().SynchronizeDevice(0));
  Verify(second, a, 2);
  Free(second);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Streams, PerThreadStreamsShareAHandleButNoBlocks) {
  std::thread([&] {
    const Range first = Allocate(16 * kMiB, PerThreadStream());
    KeepBusy(PerThreadStream());
    Stamp(first, PerThreadStream(), 1);
    Free(first);
  }).join();
  std::thread([&] {
    const Range second = Allocate(16 * kMiB, PerThreadStream());
    Stamp(second, PerThreadStream(), 2);
    EXPECT_OK(driver().SynchronizeDevice(0));
    Verify(second, PerThreadStream(), 2);
    Free(second);
  }).join();
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Streams, MemoryGoesBackOnlyAfterQueuedWork) {
  const StreamRef stream =
      driver().device_count() > 1 ? StreamRef{.device = 1} : NewStream();
  const EventHandle written = Value(driver().CreateEvent(stream.device));
  const Range block = Allocate(256 * kMiB, stream);
  KeepBusy(stream);
  Stamp(block, stream, 1);
  EXPECT_OK(driver().RecordEvent(written, stream));
  Free(block);

  EXPECT_OK(driver().SetCurrentDevice(0));
  EXPECT_EQ(ReservedAfterEmptying(stream.device), 0);
  EXPECT_THAT(driver().IsEventDone(stream.device, written), IsOkAndHolds(true));
  EXPECT_OK(driver().SynchronizeDevice(stream.device));
  EXPECT_OK(driver().DestroyEvent(stream.device, written));
}

class Graphs : public Scenario {
 protected:
  // Expects that only a request beyond the limit fails, and the capture lives.
  void CaptureUnderPressure(StreamRef a, CaptureMode mode) {
    const StreamRef b = NewStream();
    const Range older = Allocate(kMiB, b);
    Record(older, a);
    Free(Allocate(512 * kMiB, a));

    ASSERT_OK(kernels().BeginCapture(a, mode));
    Free(older);
    const Range captured = Allocate(64 * kMiB, a);
    Stamp(captured, a, 1);
    EXPECT_THAT(allocator().Allocate(2 * kGiB, a), IsOutOfMemory());
    // These are within the limit, so they look everywhere before they fail.
    EXPECT_THAT(allocator().Allocate(kGiB, a), IsOutOfMemory());
    std::thread([&] {
      Free(Allocate(kMiB, b));
      EXPECT_THAT(allocator().Allocate(kGiB, b), IsOutOfMemory());
      EXPECT_OK(allocator().EmptyCache(0));
    }).join();
    ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a));

    EXPECT_OK(kernels().Launch(graph, a));
    Verify(captured, a, 1);
    Free(captured);
    EXPECT_OK(kernels().DestroyGraph(graph));
    ExpectAllReturned();
  }

  void UseScratch(StreamRef stream, PoolId pool) {
    const Range scratch = Allocate(64 * kMiB, stream, pool);
    Stamp(scratch, stream, 1);
    Free(scratch);
  }

  void ExpectReplaysTouchNoOtherBlock(GraphHandle graph, StreamRef stream) {
    EXPECT_OK(allocator().EmptyCache(0));
    std::vector<Range> blocks;
    for (int i = 0; i < 16; ++i) {
      blocks.push_back(Allocate(64 * kMiB, stream));
      Stamp(blocks.back(), stream, 2);
    }
    for (int i = 0; i < 10; ++i) EXPECT_OK(kernels().Launch(graph, stream));
    for (const Range block : blocks) {
      Verify(block, stream, 2);
      Free(block);
    }
    EXPECT_OK(kernels().DestroyGraph(graph));
  }

  void FailCapture(StreamRef stream, PoolId pool) {
    ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
    UseScratch(stream, pool);
    EXPECT_FALSE(driver().SynchronizeStream(stream).ok());
    Free(Allocate(kMiB, stream, pool));
    EXPECT_OK(allocator().FreeOnStream(Allocate(kMiB, stream, pool).begin,
                                       stream.handle));
    EXPECT_FALSE(kernels().EndCapture(stream).ok());
  }

  // Each stream overwrites the block that the other is slow to read, as a limit
  // of 64 MiB has room for only one.
  void HandOverAtTheLimit(StreamRef a, StreamRef b, uint32_t word) {
    for (const StreamRef stream : {a, b}) {
      const Range block = Allocate(40 * kMiB, stream);
      Stamp(block, stream, stream == a ? word : ~word);
      EXPECT_OK(kernels().Delay(stream, absl::Microseconds(200)));
      Verify(block, stream, stream == a ? word : ~word);
      Free(block);
    }
  }

  GraphHandle CaptureSmallGraph(StreamRef stream) {
    EXPECT_OK(allocator().BeginCapture(0));
    EXPECT_OK(kernels().BeginCapture(stream, CaptureMode::kThreadLocal));
    EXPECT_OK(kernels().Delay(stream, absl::ZeroDuration()));
    const GraphHandle graph = Value(kernels().EndCapture(stream));
    EXPECT_OK(allocator().EndCapture(0));
    return graph;
  }

  // A real driver tells of a graph's end a little later, from its own thread.
  void ExpectAllReturned() {
    EXPECT_OK(driver().SynchronizeDevice(0));
    const int tries = simulated() == nullptr ? 200 : 0;
    for (int i = 0; i < tries && ReservedAfterEmptying() > 0; ++i) {
      absl::SleepFor(absl::Milliseconds(10));
    }
    EXPECT_EQ(ReservedAfterEmptying(), 0);
  }
};
BLOCKYARD_RUN_SCENARIOS(Graphs, OnBothBackings());

TEST_P(Graphs, PressureDoesNotBreakACapture) {
  for (const auto mode : {CaptureMode::kGlobal, CaptureMode::kThreadLocal}) {
    Start("limit:1GiB");
    CaptureUnderPressure(NewStream(), mode);
  }
}

TEST_P(Graphs, PressureDoesNotBreakACaptureOnAForeignStream) {
  Start("limit:1GiB");
  for (const auto mode : {CaptureMode::kGlobal, CaptureMode::kThreadLocal}) {
    const StreamRef foreign = NewForeignStream();
    CaptureUnderPressure(foreign, mode);
    EXPECT_OK(driver().DestroyStream(foreign));
  }
}

TEST_P(Graphs, PressureDoesNotBreakACaptureOnThePerThreadStream) {
  Start("limit:1GiB");
  CaptureUnderPressure(PerThreadStream(), CaptureMode::kGlobal);
}

TEST_P(Graphs, OneThreadStillWaitsOnTheDevice) {
  Start("limit:64MiB");
  const StreamRef a = NewStream();
  EXPECT_OK(kernels().DestroyGraph(CaptureSmallGraph(a)));
  KeepBusy(a);
  HandOverAtTheLimit(a, NewStream(), 1);
  EXPECT_EQ(Stats().stream_waits, 1);
}

// CUDA loses a few in a thousand of the waits that meet such a launch.
TEST_P(Graphs, NoWaitIsQueuedWhereAnotherThreadMayBeLaunching) {
  for (const char* options :
       {"limit:64MiB", "limit:64MiB,reuse_pending:true"}) {
    Start(options);
    const StreamRef a = NewStream();
    const StreamRef shared = NewStream();
    const GraphHandle graph = CaptureSmallGraph(shared);
    std::atomic<bool> done = false;
    std::thread requester([&] {
      for (uint32_t i = 0; i < 1500; ++i) HandOverAtTheLimit(a, shared, i);
      done = true;
    });
    while (!done) EXPECT_OK(kernels().Launch(graph, shared));
    requester.join();
    EXPECT_OK(kernels().DestroyGraph(graph));
    EXPECT_EQ(Stats().stream_waits, 0);
    EXPECT_EQ(Stats().device_waits, 0);
  }
}

TEST_P(Graphs, AGraphKeepsItsMemoryUntilItIsDestroyed) {
  const StreamRef a = NewStream();
  ASSERT_OK(kernels().BeginCapture(a, CaptureMode::kGlobal));
  UseScratch(a, kDefaultPool);
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a));
  ExpectReplaysTouchNoOtherBlock(graph, a);
  ExpectAllReturned();
}

TEST_P(Graphs, AGraphKeepsItsMemoryAfterItsForeignStreamIsDestroyed) {
  const StreamRef foreign = NewForeignStream();
  ASSERT_OK(kernels().BeginCapture(foreign, CaptureMode::kGlobal));
  UseScratch(foreign, kDefaultPool);
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(foreign));
  EXPECT_OK(driver().DestroyStream(foreign));
  ExpectReplaysTouchNoOtherBlock(graph, NewStream());
  ExpectAllReturned();
}

TEST_P(Graphs, AGraphKeepsAnOlderBlockThatWasRecordedInItsCapture) {
  const StreamRef a = NewStream();
  const Range older = Allocate(64 * kMiB, a);
  ASSERT_OK(kernels().BeginCapture(a, CaptureMode::kGlobal));
  Stamp(older, a, 1);
  Record(older, a);
  Free(older);
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a));
  ExpectReplaysTouchNoOtherBlock(graph, a);
  ExpectAllReturned();
}

TEST_P(Graphs, APoolKeepsAGraphsMemoryUntilItIsReleased) {
  const StreamRef a = NewStream();
  const PoolId pool = Value(allocator().CreatePool(0));
  ASSERT_OK(kernels().BeginCapture(a, CaptureMode::kGlobal));
  UseScratch(a, pool);
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a));
  ExpectReplaysTouchNoOtherBlock(graph, a);
  EXPECT_GE(ReservedAfterEmptying(), 64 * kMiB);
  EXPECT_OK(allocator().ReleasePool(0, pool));
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Graphs, AFailedCaptureReturnsItsPool) {
  const PoolId pool = Value(allocator().CreatePool(0));
  FailCapture(NewStream(), pool);
  EXPECT_OK(allocator().ReleasePool(0, pool));
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Graphs, AFailedCaptureReturnsItsMemory) {
  FailCapture(NewStream(), kDefaultPool);
  ExpectAllReturned();
}

TEST_P(Graphs, AFailedCaptureOnAForeignStreamReturnsItsMemory) {
  const StreamRef foreign = NewForeignStream();
  FailCapture(foreign, kDefaultPool);
  EXPECT_OK(driver().DestroyStream(foreign));
  ExpectAllReturned();
}

}  // namespace
}  // namespace blockyard::internal
