// Memory stays while graphs and streams may use it, and comes back after them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenario.h"

namespace blockyard::internal {
namespace {

constexpr size_t kBytes = 64 * kMiB;

class Lifetimes : public Scenario {
 protected:
  enum class Freed : uint8_t { kInCapture, kAfterIt, kAfterAnotherReader };

  // The second graph reads a result of the first, which then goes with its
  // pool.
  void ReadAnotherGraphsResult(StreamRef stream, PoolId pool) {
    ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
    const Range result = Allocate(kBytes, stream, pool);
    Stamp(result, stream, 1);
    const GraphHandle first = Value(kernels().EndCapture(stream));
    EXPECT_OK(kernels().Launch(first, stream));
    ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
    Verify(result, stream, 1);
    Record(result, stream);
    const GraphHandle second = Value(kernels().EndCapture(stream));

    Free(result);
    Destroy(first);
    ReleaseIfNamed(pool);
    EXPECT_GE(ReservedAfterEmptying(), kBytes);
    Stamp(Allocate(kBytes, stream), stream, 2);
    EXPECT_OK(kernels().Launch(second, stream));
    Destroy(second);
  }

  // Every request comes in a capture, so none can wait for the device. The
  // limit has room for half of the rounds.
  void Recapture(bool in_named_pool, Freed freed) {
    for (const std::string handover : {"recorded_streams", "all_streams"}) {
      for (const bool forks : {false, true}) {
        SCOPED_TRACE(handover + (forks ? ", with a fork" : ""));
        OnEachKindOfStream(
            "limit:384MiB,handover:" + handover, [&](StreamRef stream) {
              const StreamRef other = NewStream();
              for (int round = 0; round < 12 && !HasFailure(); ++round) {
                const PoolId pool = in_named_pool
                                        ? Value(allocator().CreatePool(0))
                                        : kDefaultPool;
                CaptureAndRun(stream, other, forks, pool, freed);
                ReleaseIfNamed(pool);
              }
            });
      }
    }
  }

 private:
  void CaptureAndRun(StreamRef stream, StreamRef other, bool forks, PoolId pool,
                     Freed freed) {
    ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
    const Range scratch = Allocate(kBytes, stream, pool);
    Stamp(scratch, stream, 1);
    if (forks) {
      Follow(other, stream);
      Verify(scratch, other, 1);
      Record(scratch, other);
      Follow(stream, other);
    }
    if (freed == Freed::kInCapture) Free(scratch);
    const GraphHandle graph = Value(kernels().EndCapture(stream));
    EXPECT_OK(kernels().Launch(graph, stream));
    if (freed == Freed::kAfterAnotherReader) {
      Follow(other, stream);
      Verify(scratch, other, 1);
      Record(scratch, other);
    }
    if (freed != Freed::kInCapture) Free(scratch);
    Destroy(graph);
  }

  void ReleaseIfNamed(PoolId pool) {
    if (pool == kDefaultPool) return;
    EXPECT_OK(allocator().ReleasePool(0, pool));
  }

  void Follow(StreamRef waiter, StreamRef leader) {
    const EventHandle event = Value(driver().CreateEvent(0));
    EXPECT_OK(driver().RecordEvent(event, leader));
    EXPECT_OK(driver().WaitForEvent(waiter, event));
    EXPECT_OK(driver().DestroyEvent(0, event));
  }

  // A real driver tells of a graph's end a little later, from its own thread.
  void Destroy(GraphHandle graph) {
    EXPECT_OK(kernels().DestroyGraph(graph));
    EXPECT_OK(driver().SynchronizeDevice(0));
    if (simulated() == nullptr) absl::SleepFor(absl::Milliseconds(5));
  }
};
BLOCKYARD_RUN_SCENARIOS(Lifetimes, OnOldDriversToo());

// Without graph lifetimes, a graph's own pool is kept for good.
class GraphsOwnPool : public Lifetimes {};
BLOCKYARD_RUN_SCENARIOS(GraphsOwnPool, OnBothBackings());

TEST_P(Lifetimes, AGraphHoldsWhatItRecordsOfAnotherGraphsPool) {
  OnEachKindOfStream("", [&](StreamRef stream) {
    ReadAnotherGraphsResult(stream, Value(allocator().CreatePool(0)));
  });
  OnEachKindOfStream("", [&](StreamRef stream) {
    ReadAnotherGraphsResult(stream, kDefaultPool);
  });
}

TEST_P(Lifetimes, WhatAGraphHoldsCannotBeClaimed) {
  const StreamRef stream = NewStream();
  const PoolId pool = Value(allocator().CreatePool(0, {.locked = true}));
  const Range block = Allocate(kBytes, stream, pool);
  ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
  Stamp(block, stream, 1);
  Record(block, stream);
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(stream));
  Free(block);
  EXPECT_THAT(allocator().Claim(block, stream, pool),
              StatusIs(absl::StatusCode::kInvalidArgument,
                       testing::HasSubstr("graph that still exists")));
  EXPECT_OK(kernels().DestroyGraph(graph));
}

TEST_P(GraphsOwnPool, ServesTheNextGraphIfFreedInTheCapture) {
  Recapture(/*in_named_pool=*/false, Freed::kInCapture);
}

TEST_P(GraphsOwnPool, ServesTheNextGraphIfFreedAfterTheCapture) {
  Recapture(/*in_named_pool=*/false, Freed::kAfterIt);
}

TEST_P(GraphsOwnPool, ServesTheNextGraphIfAnotherStreamHasReadIt) {
  Recapture(/*in_named_pool=*/false, Freed::kAfterAnotherReader);
}

TEST_P(Lifetimes, AReleasedPoolServesTheNextGraphIfFreedInTheCapture) {
  Recapture(/*in_named_pool=*/true, Freed::kInCapture);
}

TEST_P(Lifetimes, AReleasedPoolServesTheNextGraphIfFreedAfterTheCapture) {
  Recapture(/*in_named_pool=*/true, Freed::kAfterIt);
}

TEST_P(Lifetimes, AReleasedPoolServesTheNextGraphIfAnotherStreamHasReadIt) {
  Recapture(/*in_named_pool=*/true, Freed::kAfterAnotherReader);
}

TEST_P(Lifetimes, AReleasedPoolGoesBackBeforeTheHeapGrows) {
  OnEachKindOfStream("", [&](StreamRef stream) {
    for (int round = 0; round < 30; ++round) {
      const PoolId pool = Value(allocator().CreatePool(0));
      const Range block = Allocate(kBytes, stream, pool);
      Stamp(block, stream, round);
      Free(block);
      EXPECT_OK(allocator().ReleasePool(0, pool));
      WaitFor(stream);
    }
    EXPECT_LE(PeakReserved(), 6 * kBytes);
  });
}

TEST_P(Lifetimes, AGraphsResultIsNotReusedEarlyByAHandleThatComesBack) {
  const PoolId pool = Value(allocator().CreatePool(0));
  const StreamRef first = NewForeignStream();
  ASSERT_OK(kernels().BeginCapture(first, CaptureMode::kGlobal));
  const Range result = Allocate(kBytes, first, pool);
  Stamp(result, first, 1);
  const GraphHandle graph = Value(kernels().EndCapture(first));
  EXPECT_OK(kernels().Launch(graph, first));
  WaitFor(first);
  EXPECT_OK(kernels().DestroyGraph(graph));
  KeepBusy(first);
  Verify(result, first, 1);
  Free(result);
  EXPECT_OK(driver().DestroyStream(first));

  const StreamRef second = NewForeignStream();
  const Range next = Allocate(kBytes, second, pool);
  EXPECT_FALSE(Overlap(next, result));
  Stamp(next, second, 2);
  EXPECT_OK(driver().DestroyStream(second));
}

TEST_P(Lifetimes, GivingPinnedMemoryBackSparesACaptureOnABlockingStream) {
  const StreamRef blocking =
      Value(driver().CreateStream(0, {.blocking = true}));
  for (const StreamRef stream : {blocking, PerThreadStream()}) {
    Free(AllocatePinned(40 * kMiB));
    Free(AllocatePinned(41 * kMiB));
    Free(Allocate(4 * kMiB, {}));
    ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
    EXPECT_OK(allocator().EmptyCache(kHostDevice));
    EXPECT_OK(allocator().EmptyCache(0));
    Free(AllocatePinned(42 * kMiB));  // Outside a capture, this would trim.
    ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(stream));
    EXPECT_OK(kernels().DestroyGraph(graph));
    EXPECT_EQ(ReservedAfterEmptying(kHostDevice), 0);
    EXPECT_EQ(ReservedAfterEmptying(), 0);
  }
  EXPECT_OK(driver().DestroyStream(blocking));
}

class ShortLivedStreams : public Scenario {
 protected:
  static constexpr int kRounds = 1500;

  void UseOnce(StreamRef stream) {
    const Range block = Allocate(4 * kMiB, stream);
    Stamp(block, stream, 1);
    Free(block);
    WaitFor(stream);
  }

  template <typename Round>
  void ExpectLittleLeftBehind(const Round& round) {
    for (const std::string handover : {"recorded_streams", "all_streams"}) {
      Start("handover:" + handover);
      for (int i = 0; i < kRounds && !HasFailure(); ++i) round();
      EXPECT_LE(PeakReserved(), 256 * kMiB) << handover;
      EXPECT_LT(Stats().streams, kRounds / 2) << handover;
    }
  }
};
BLOCKYARD_RUN_SCENARIOS(ShortLivedStreams, OnOldDriversToo());

TEST_P(ShortLivedStreams, LeaveLittleBehindIfKnown) {
  ExpectLittleLeftBehind([&] {
    const StreamRef stream = NewStream();
    UseOnce(stream);
    EXPECT_OK(allocator().DestroyStream(stream.handle));
  });
}

TEST_P(ShortLivedStreams, LeaveLittleBehindIfForeign) {
  ExpectLittleLeftBehind([&] {
    const StreamRef stream = NewForeignStream();
    UseOnce(stream);
    EXPECT_OK(driver().DestroyStream(stream));
  });
}

TEST_P(ShortLivedStreams, LeaveLittleBehindIfTheyEndWithTheirThreads) {
  ExpectLittleLeftBehind(
      [&] { std::thread([&] { UseOnce(PerThreadStream()); }).join(); });
}

// Without stream ids, its handle may be another stream at each call.
TEST_P(Lifetimes, ALoopOnAnUndeclaredStreamReusesItsMemory) {
  const StreamRef stream = NewForeignStream();
  for (int round = 0; round < 100; ++round) {
    const Range block = Allocate(256 * kMiB, stream);
    Stamp(block, stream, round);
    Verify(block, stream, round);
    Free(block);
    WaitFor(stream);
  }
  EXPECT_LE(PeakReserved(), 1280 * kMiB);
  EXPECT_OK(driver().DestroyStream(stream));
}

// Segments rely on cudaFree, which waits for the device by itself.
class EmptyingTheCache : public Scenario {};
BLOCKYARD_RUN_SCENARIOS(EmptyingTheCache,
                        (std::vector<Setting>{
                            {SimulatedSpec(), Backing::kPages},
                            {SimulatedSpec({.free_waits = true}),
                             Backing::kSegments},
                            {CudaSpec(), Backing::kPages},
                            {CudaSpec(), Backing::kSegments}}));

TEST_P(EmptyingTheCache, WaitsForAReaderThatWasNeverRecorded) {
  const StreamRef side = NewForeignStream();
  OnEachKindOfStream("", [&](StreamRef owner) {
    const Range block = Allocate(kBytes, owner);
    Stamp(block, owner, 1);
    WaitFor(owner);
    KeepBusy(side);
    Verify(block, side, 1);
    EXPECT_OK(allocator().FreeOnStream(block.begin, owner.handle));
    EXPECT_EQ(ReservedAfterEmptying(), 0);
  });
  EXPECT_OK(driver().DestroyStream(side));
}

}  // namespace
}  // namespace blockyard::internal
