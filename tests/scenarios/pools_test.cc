// Pools keep to themselves, and captures reuse what their order allows.

#include <cstddef>
#include <cstdint>
#include <string>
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

class Pools : public Scenario {
 protected:
  PoolId NewPool(int device = 0, const PoolOptions& options = {}) {
    return Value(allocator().CreatePool(device, options));
  }
  uint64_t StatOf(PoolId pool, const std::string& name, int device = 0) {
    return Value(Value(allocator().PoolStats(device, pool)).Get(name));
  }
  Range PinnedFrom(PoolId pool, StreamRef stream) {
    return {Value(allocator().AllocatePinned(kBytes, stream.handle, pool)),
            kBytes};
  }

  void Follow(StreamRef waiter, StreamRef leader) {
    const EventHandle event = Value(driver().CreateEvent(0));
    EXPECT_OK(driver().RecordEvent(event, leader));
    EXPECT_OK(driver().WaitForEvent(waiter, event));
    EXPECT_OK(driver().DestroyEvent(0, event));
  }
  // Writes a new block, has each reader check it, and frees it.
  Range Share(StreamRef stream, const std::vector<StreamRef>& readers,
              PoolId pool = kDefaultPool) {
    const Range block = Allocate(kBytes, stream, pool);
    Stamp(block, stream, ++word_);
    for (const StreamRef reader : readers) {
      Follow(reader, stream);
      Record(block, reader);
      Verify(block, reader, word_);
    }
    Free(block);
    return block;
  }

  void Begin(StreamRef stream) {
    EXPECT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
  }
  void EndAndRun(StreamRef stream) {
    const GraphHandle graph = Value(kernels().EndCapture(stream));
    for (int i = 0; i < 2; ++i) EXPECT_OK(kernels().Launch(graph, stream));
    Destroy(graph);
  }
  // A real driver tells of a graph's end a little later, from its own thread.
  void Destroy(GraphHandle graph) {
    EXPECT_OK(kernels().DestroyGraph(graph));
    EXPECT_OK(driver().SynchronizeDevice(0));
    if (simulated() == nullptr) absl::SleepFor(absl::Milliseconds(20));
    EXPECT_OK(allocator().CheckInvariants());
  }

 private:
  uint32_t word_ = 0;
};
BLOCKYARD_RUN_SCENARIOS(Pools, OnBothBackings());

TEST_P(Pools, EmptyingOneLeavesTheOthersCachesAndWaitsForItsWork) {
  const StreamRef stream = NewStream();
  const StreamRef reader = NewStream();
  const PoolId emptied = NewPool();
  const PoolId other = NewPool();
  Share(stream, {});
  Share(stream, {}, other);
  KeepBusy(reader);
  Share(stream, {reader}, emptied);

  EXPECT_OK(allocator().EmptyPool(0, emptied));
  EXPECT_EQ(Reserved(), 2 * kBytes);
  EXPECT_EQ(StatOf(emptied, "reserved_bytes.all.current"), 0);
  EXPECT_OK(allocator().EmptyPool(0, kDefaultPool));
  EXPECT_EQ(Reserved(), kBytes);
  EXPECT_EQ(StatOf(other, "reserved_bytes.all.current"), kBytes);
}

TEST_P(Pools, EmptyingAnUnusedOneDoesNotWaitForTheDevice) {
  const StreamRef stream = NewStream();
  const StreamRef reader = NewStream();
  KeepBusy(reader);
  Share(stream, {reader});
  const PoolId pool = NewPool();
  EXPECT_OK(allocator().EmptyPool(0, pool));
  EXPECT_OK(allocator().ReleasePool(0, pool));
  EXPECT_OK(allocator().EmptyPool(0, pool));
  EXPECT_EQ(Stats().device_waits, 0);
  EXPECT_EQ(Reserved(), kBytes);
}

TEST_P(Pools, ALockedOneOrAGraphsIsEmptiedOnlyOnceReleased) {
  const StreamRef stream = NewStream();
  const PoolId locked = NewPool(0, {.locked = true});
  const PoolId captured = NewPool();
  Share(stream, {}, locked);
  Begin(stream);
  Share(stream, {}, captured);
  const GraphHandle graph = Value(kernels().EndCapture(stream));
  KeepBusy(stream);
  EXPECT_OK(kernels().Launch(graph, stream));
  for (const PoolId pool : {captured, locked}) {
    const size_t before = Reserved();
    EXPECT_OK(allocator().EmptyPool(0, pool));
    EXPECT_EQ(Reserved(), before);
    EXPECT_OK(allocator().ReleasePool(0, pool));
    EXPECT_OK(allocator().EmptyPool(0, pool));
    EXPECT_EQ(Reserved(), before - kBytes);
  }
  Destroy(graph);
}

TEST_P(Pools, StatsCountOnlyItsOwnBlocks) {
  const StreamRef stream = NewStream();
  const StreamRef reader = NewStream();
  const PoolId pool = NewPool();
  Allocate(kBytes, stream);
  Allocate(1000, stream, pool);
  std::vector<Range> blocks(6);
  for (Range& block : blocks) block = Allocate(kBytes, stream, pool);
  for (const int i : {0, 2, 4}) Free(blocks[i]);
  Allocate(2 * kBytes, stream, pool);  // On pages it is stitched.
  KeepBusy(reader);
  Record(blocks[1], reader);
  Free(blocks[1]);

  EXPECT_EQ(StatOf(pool, "allocation.all.current"), 4);
  EXPECT_EQ(StatOf(pool, "requested_bytes.small_pool.current"), 1000);
  EXPECT_EQ(StatOf(pool, "allocated_bytes.large_pool.current"), 4 * kBytes);
  EXPECT_EQ(StatOf(pool, "active_bytes.large_pool.current"), 5 * kBytes);
  const size_t peak = Reserved() - kBytes;
  EXPECT_EQ(StatOf(pool, "reserved_bytes.all.current"), peak);

  const size_t left = ReservedAfterEmptying() - kBytes;
  EXPECT_EQ(StatOf(pool, "reserved_bytes.all.peak"), peak);
  EXPECT_EQ(StatOf(pool, "reserved_bytes.all.freed"), peak - left);
  EXPECT_OK(allocator().ResetPeaks(0));
  EXPECT_OK(allocator().ResetTotals(0));
  EXPECT_EQ(StatOf(pool, "reserved_bytes.all.peak"), left);
  EXPECT_EQ(StatOf(pool, "reserved_bytes.all.freed"), 0);
}

TEST_P(Pools, WithWholeSegmentsEachBlockIsASegment) {
  const StreamRef stream = NewStream();
  const PoolId pool = NewPool(0, {.whole_segments = true});
  for (int round = 0; round < 2; ++round) {
    std::vector<Range> blocks;
    for (const size_t bytes : {kKiB, kKiB, 3 * kMiB, 3 * kMiB}) {
      const Range block = blocks.emplace_back(Allocate(bytes, stream, pool));
      const Address last = block.end() - 1;
      EXPECT_EQ(Value(allocator().BaseAllocation(last)).begin, block.begin);
    }
    EXPECT_EQ(Stats().segments.current(), 4);
    EXPECT_OK(allocator().CheckInvariants());
    for (const Range block : blocks) Free(block);
  }
}

TEST_P(Pools, SegmentsThatTheirOwnerHasUnmappedLeaveRoomOnTheDevice) {
  const size_t total = Value(driver().Describe(0)).total_bytes;
  const size_t bytes = RoundDown(total - kBytes, 2 * kMiB);
  const PoolId pool =
      NewPool(0, {.allocate =
                      [&](size_t wanted, StreamRef) {
                        return driver().ReserveAddresses(0, wanted);
                      },
                  .deallocate =
                      [&](Range range, int) {
                        EXPECT_OK(driver().FreeAddresses(0, range));
                      }});
  const StreamRef stream = NewStream();
  Allocate(bytes, stream, pool);
  Free(Allocate(4 * kBytes, stream));
  EXPECT_GT(Reserved(), total);

  EXPECT_OK(allocator().SetLimit(0, total));
  EXPECT_THAT(allocator().Allocate(8 * kBytes, stream), IsOutOfMemory());
}

TEST_P(Pools, ASegmentThatIsKeptWholeIsNotWastedOnASmallerRequest) {
  Start("max_split_size:21MiB");
  const StreamRef stream = NewStream();
  const PoolId pool = NewPool(0, {.backing = Backing::kSegments});
  const Range whole = Allocate(22 * kMiB, stream, pool);
  Free(whole);
  EXPECT_FALSE(Overlap(Allocate(12 * kMiB, stream, pool), whole));
  EXPECT_EQ(Allocate(21 * kMiB - kKiB, stream, pool).begin, whole.begin);
}

TEST_P(Pools, AHeapAboveTheThresholdTrimsItsCacheBeforeItGrows) {
  for (const std::string threshold : {"90%", "50%"}) {
    Start("limit:2000MiB,trim_threshold:" + threshold);
    const StreamRef stream = NewStream();
    std::vector<Range> blocks(16);
    for (Range& block : blocks) block = Allocate(100 * kMiB, stream);
    KeepBusy(stream);
    Stamp(blocks[0], stream, 1);
    for (const Range block : blocks) Free(block);
    Allocate(150 * kMiB, stream, NewPool());
    if (threshold == "90%") {
      EXPECT_GE(Reserved(), 1750 * kMiB);
    } else {
      EXPECT_LE(Reserved(), (on_pages() ? 1150 : 150) * kMiB);
    }
  }
}

TEST_P(Pools, ACaptureReusesWhatAForkedStreamUsedOnceItHasJoined) {
  for (const bool is_named : {false, true}) {
    OnEachKindOfStream("reuse_in_capture:true", [&](StreamRef stream) {
      const StreamRef reader = NewStream();
      const PoolId pool = is_named ? NewPool() : kDefaultPool;
      Begin(stream);
      for (int i = 0; i < 32; ++i) {
        Share(stream, {reader}, pool);
        Follow(stream, reader);
      }
      EndAndRun(stream);
      EXPECT_EQ(PeakReserved(), kBytes);
      if (is_named) {
        EXPECT_OK(allocator().ReleasePool(0, pool));
      }
      EXPECT_EQ(ReservedAfterEmptying(), 0);
    });
  }
}

TEST_P(Pools, ACaptureDoesNotReuseABlockUntilEveryReaderHasJoined) {
  Start("reuse_in_capture:true");
  const StreamRef stream = NewStream();
  const StreamRef first = NewStream();
  const StreamRef second = NewStream();
  const auto overwrite = [&] {
    const Range block = Allocate(kBytes, stream);
    Stamp(block, stream, 0);
    return block;
  };
  Begin(stream);
  const Range shared = Share(stream, {first, second});
  EXPECT_FALSE(Overlap(overwrite(), shared));
  Follow(stream, first);
  EXPECT_FALSE(Overlap(overwrite(), shared));
  // The second joins only by way of the first.
  Follow(first, second);
  Stamp(Allocate(kMiB, first), first, 0);
  EXPECT_FALSE(Overlap(overwrite(), shared));
  Follow(stream, first);
  EXPECT_EQ(overwrite(), shared);
  EndAndRun(stream);
}

TEST_P(Pools, AJoinBeforeTheLastUseDoesNotCount) {
  Start("reuse_in_capture:true");
  const StreamRef stream = NewStream();
  const StreamRef reader = NewStream();
  Begin(stream);
  const Range block = Allocate(kBytes, stream);
  Stamp(block, stream, 1);
  Follow(reader, stream);
  Record(block, reader);
  Verify(block, reader, 1);
  Follow(stream, reader);
  Verify(block, reader, 1);
  Free(block);
  EXPECT_FALSE(Overlap(Share(stream, {}), block));
  Follow(stream, reader);
  EndAndRun(stream);
}

TEST_P(Pools, AJoinDoesNotFreeABlockWithAReaderOutsideTheCapture) {
  Start("reuse_in_capture:true");
  const StreamRef stream = NewStream();
  const StreamRef outside = NewStream();
  KeepBusy(outside);
  Begin(stream);
  const Range block = Allocate(kBytes, stream);
  Record(block, outside);
  Free(block);
  EXPECT_FALSE(Overlap(Share(stream, {}), block));
  EndAndRun(stream);
}

TEST_P(Pools, ACaptureReusesPinnedBlocksOfItsPoolUnlessItRecordsThem) {
  OnEachKindOfStream("", [&](StreamRef stream) {
    const PoolId pool = NewPool(kHostDevice);
    Begin(stream);
    for (int i = 0; i < 32; ++i) Free(PinnedFrom(pool, stream));
    EXPECT_EQ(Reserved(kHostDevice), kBytes);
    const Range used = PinnedFrom(pool, stream);
    Stamp(used, stream, 1);
    Record(used, stream);
    Free(used);
    const Range unrecorded = PinnedFrom(pool, stream);
    EXPECT_FALSE(Overlap(unrecorded, used));
    Stamp(unrecorded, stream, 2);
    Free(unrecorded);
    const GraphHandle graph = Value(kernels().EndCapture(stream));

    EXPECT_EQ(ReservedAfterEmptying(kHostDevice), 2 * kBytes);
    const Range outside = AllocatePinned(kBytes);
    EXPECT_FALSE(Overlap(outside, used) || Overlap(outside, unrecorded));
    Free(outside);
    EXPECT_OK(kernels().Launch(graph, stream));
    Destroy(graph);
    EXPECT_OK(allocator().ReleasePool(kHostDevice, pool));
    EXPECT_EQ(ReservedAfterEmptying(kHostDevice), 0);
  });
}

TEST_P(Pools, PinnedPoolsThatComeAndGoLeaveNothingBehind) {
  const StreamRef stream = NewStream();
  for (int round = 0; round < 6; ++round) {
    const PoolId pool = NewPool(kHostDevice, {.locked = true});
    Begin(stream);
    const Range block = PinnedFrom(pool, stream);
    Stamp(block, stream, 1);
    Record(block, stream);
    Free(block);
    EndAndRun(stream);
    EXPECT_OK(allocator().ReleasePool(kHostDevice, pool));
  }
  EXPECT_LE(PeakReserved(kHostDevice), 2 * kBytes);
}

}  // namespace
}  // namespace blockyard::internal
