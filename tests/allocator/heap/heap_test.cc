#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/heap/invariants.h"
#include "allocator/heap/miss.h"
#include "allocator/heap/pruner.h"
#include "allocator/heap/route_table.h"
#include "allocator/pools/pool.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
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

class RouteTableTest : public testing::Test {
 protected:
  void Set(Address stream, PoolId pool) {
    routes_.Set(
        {.stream = ToPointer(stream), .pool = pool, .timeline = &timeline_});
  }
  bool Has(Address stream, PoolId pool) const {
    const Route& route = routes_.Find(ToPointer(stream), pool);
    return route.timeline != nullptr;
  }

  Timeline timeline_;
  RouteTable routes_;
};

TEST_F(RouteTableTest, AgreesWithASetThroughGrowthAndRemoval) {
  constexpr Address kStreams = 200;
  constexpr PoolId kPools = 4;
  std::mt19937 random(1);
  std::set<std::pair<Address, PoolId>> expected;
  for (int step = 0; step < 5000; ++step) {
    const Address stream = random() % kStreams;
    if (random() % 4 == 0) {
      routes_.Remove(ToPointer(stream));
      for (PoolId pool = 0; pool < kPools; ++pool) {
        expected.erase({stream, pool});
      }
    } else {
      const PoolId pool = random() % kPools;
      Set(stream, pool);
      expected.emplace(stream, pool);
    }
    const std::pair<Address, PoolId> key = {random() % kStreams,
                                            random() % kPools};
    ASSERT_EQ(Has(key.first, key.second), expected.contains(key)) << step;
  }
}

TEST_F(RouteTableTest, ClearRemovesEveryRoute) {
  Set(0, kDefaultPool);
  Set(16, kLegacyPool);
  routes_.Clear();
  EXPECT_FALSE(Has(0, kDefaultPool));
  EXPECT_FALSE(Has(16, kLegacyPool));
}

TEST_F(RouteTableTest, DefaultStreamsOfTwoDevicesHaveSeparateRecordRoutes) {
  Set(0, RecordKey({.device = 0}));
  EXPECT_FALSE(Has(0, RecordKey({.device = 1})));
  EXPECT_FALSE(Has(0, kDefaultPool));
}

class RouterTest : public RigTest {
 protected:
  const Route& RouteOf(StreamRef stream) {
    return parts.cache.routes().Find(stream.handle, kDefaultPool);
  }
};

TEST_F(RouterTest, LeavesARouteToTheLaneThatItFinds) {
  const Lane* lane = TargetOf(a).lane;
  EXPECT_EQ(RouteOf(a).lanes[kLarge], lane);
  EXPECT_NE(TargetOf(b).lane, lane);
}

TEST_F(RouterTest, EachCaptureGetsAPoolOfItsOwnAndNoRoute) {
  BeginCapture(a);
  const Pool* first = TargetOf(a).pool;
  EXPECT_TRUE(first->is_graphs_own());
  EXPECT_EQ(TargetOf(a).pool, first);
  EndCapture(a);
  BeginCapture(a);
  EXPECT_NE(TargetOf(a).pool, first);
  EndCapture(a);
  EXPECT_EQ(RouteOf(a).timeline, nullptr);
}

TEST_F(RouterTest, ACaptureStaysInAPoolThatTheCallerNames) {
  const PoolId id = parts.pools.Create({}).value();
  const Timeline& graph = BeginCapture(a);
  const Pool* pool = TargetOf(a, id).pool;
  EndCapture(a);
  EXPECT_EQ(pool->id(), id);
  EXPECT_TRUE(pool->Serves(graph));
}

TEST_F(RouterTest, AnAnonymousStreamGetsNoRoute) {
  Rig old({.has_stream_ids = false});
  const StreamRef stream = old.NewForeignStream();
  old.TargetOf(stream);
  EXPECT_EQ(old.parts.cache.routes().Find(stream.handle, kDefaultPool).timeline,
            nullptr);
}

TEST_F(RouterTest, RecordsEachOtherStreamOnceAndTheBlocksOwnNever) {
  Block* block = Allocate(kPage, a);
  for (const StreamRef stream : {a, b, b}) Record(block, stream);
  EXPECT_THAT(block->uses, ElementsAre(&TimelineOf(b)));
}

class BlockCacheTest : public RigTest {
 protected:
  Block* Try(StreamRef stream, PoolId pool = kDefaultPool) {
    return parts.cache.TryAllocate(kPage, stream.handle, pool);
  }
};

TEST_F(BlockCacheTest, ABusyBlockGoesAtOnceToItsOwnStreamAndToNoOther) {
  TargetOf(b);
  FreeBusyPage(a);
  EXPECT_EQ(Try(b), nullptr);
  EXPECT_NE(Try(a), nullptr);
}

TEST_F(BlockCacheTest, AHitOnTheLegacyStreamCallsNoDriver) {
  Free(Allocate(kPage, {}));
  const uint64_t calls = driver.call_count();
  Block* block = Try({});
  ASSERT_NE(block, nullptr);
  Free(block);
  EXPECT_EQ(driver.call_count(), calls);
}

TEST_F(BlockCacheTest, ANewStreamWithAnOldHandleDoesNotHit) {
  const StreamRef old = NewForeignStream();
  FreeBusyPage(old);
  ASSERT_OK(driver.DestroyStream(old));
  ASSERT_EQ(NewForeignStream(), old);
  EXPECT_EQ(Try(old), nullptr);
}

TEST_F(BlockCacheTest, ACapturingStreamDoesNotHit) {
  Free(Allocate(kPage, a));
  BeginCapture(a);
  EXPECT_EQ(Try(a), nullptr);
  EndCapture(a);
}

TEST_F(BlockCacheTest, ASegmentThatMayBeKeptWholeIsLeftToTheSlowPath) {
  Free(Allocate(kPage, a, kLegacyPool));
  parts.cache.set_max_split_size(kPage);
  EXPECT_EQ(Try(a, kLegacyPool), nullptr);
  parts.cache.set_max_split_size(SIZE_MAX);
  EXPECT_NE(Try(a, kLegacyPool), nullptr);
}

TEST_F(BlockCacheTest, OnlyAStreamThatWasRecordedBeforeIsRecordedQuickly) {
  Block* block = Allocate(kPage, a);
  EXPECT_EQ(parts.cache.TryRecord(*block, b), nullptr);
  EXPECT_THAT(block->uses, IsEmpty());
  Record(Allocate(kPage, a), b);
  EXPECT_NE(parts.cache.TryRecord(*block, b), nullptr);
  EXPECT_THAT(block->uses, ElementsAre(&TimelineOf(b)));
}

TEST_F(BlockCacheTest, ABlockIsCountedAndCanBeFoundOnlyWhileItIsLive) {
  Block* block = Allocate(1000, a);
  EXPECT_EQ(counters.requested_bytes.current(), 1000);
  EXPECT_EQ(counters.allocated_bytes.current(), 1024);
  EXPECT_EQ(services.addresses.Find(block->address), block);
  EXPECT_EQ(services.addresses.Find(Free(block).begin), nullptr);
  EXPECT_EQ(counters.active_bytes.current(), 0);
}

class MissTest : public RigTest {
 protected:
  MissTest() { memory.budget.set_limit(kPage); }
  void TearDown() override { EXPECT_OK(AuditHeap(parts)); }
};

TEST_F(MissTest, AnswersWithAnActionInsteadOfGettingMemoryItself) {
  Miss miss(parts, services, TargetOf(a), {.bytes = kPage}, a);
  ASSERT_OK_AND_ASSIGN(Answer answer, miss.Next());
  EXPECT_NE(answer.action, nullptr);
  EXPECT_EQ(driver.resources().device_bytes, 0);
}

TEST_F(MissTest, TakesWhatAnotherStreamHasFinishedWithBeforeItGrows) {
  memory.budget.set_limit(kGiB);
  FreeBusyPage(a);
  Finish(a);
  const size_t reserved = counters.reserved_bytes.current();
  Allocate(kPage, b);
  EXPECT_EQ(counters.reserved_bytes.current(), reserved);
  EXPECT_EQ(counters.stream_waits, 0);
}

TEST_F(MissTest, ReleasesAnotherArenasIdleMemoryToMakeRoom) {
  Free(Allocate(kKiB, a));
  EXPECT_OK(Ask(kPage, a));
  EXPECT_EQ(driver.resources().device_bytes, kPage);
}

TEST_F(MissTest, BorrowsABusyBlockBeforeItWaitsForTheDevice) {
  FreeBusyPage(a);
  Write(b, Allocate(kPage, b)->range());
  EXPECT_EQ(counters.stream_waits, 1);
  EXPECT_EQ(counters.device_waits, 0);
}

TEST_F(MissTest, WaitsForTheDeviceWhenNothingElseHelps) {
  FreeBusyPage(NewForeignStream());
  Write(b, Allocate(kPage, b)->range());
  EXPECT_EQ(counters.device_waits, 1);
}

TEST_F(MissTest, FailsInACaptureRatherThanWaitForTheDevice) {
  FreeBusyPage(NewForeignStream());
  BeginCapture(b);
  EXPECT_THAT(Ask(kPage, b), StatusIs(absl::StatusCode::kResourceExhausted));
  EndCapture(b);
}

TEST_F(MissTest, AHopelessRequestLeavesTheCacheAlone) {
  Free(Allocate(kKiB, a));
  EXPECT_THAT(Ask(2 * kPage, a),
              StatusIs(absl::StatusCode::kResourceExhausted));
  EXPECT_EQ(driver.resources().device_bytes, kPage);
}

class PrunerTest : public RigTest {
 protected:
  void TearDown() override { EXPECT_OK(AuditHeap(parts)); }

  size_t TimelinesAfterPruning() {
    pruner_.Prune();
    return parts.streams.timelines().size();
  }

  Pruner pruner_{parts};
};

TEST_F(PrunerTest, FallsDueAsStreamsPileUpAndDropsThoseWithNoBlocks) {
  TargetOf(a);
  for (int i = 0; i < 10000 && !pruner_.IsDue(); ++i) {
    TargetOf(NewForeignStream());
  }
  ASSERT_TRUE(pruner_.IsDue());
  EXPECT_EQ(TimelinesAfterPruning(), 1);
  EXPECT_FALSE(pruner_.IsDue());
}

TEST_F(PrunerTest, KeepsTheStreamsThatALiveBlockNames) {
  Record(Allocate(kPage, NewForeignStream()), NewForeignStream());
  EXPECT_EQ(TimelinesAfterPruning(), 2);
}

TEST_F(PrunerTest, KeepsADestroyedStreamUntilItsWorkHasEnded) {
  FreeBusyPage(a);
  services.known_streams.Remove(a.handle);
  parts.streams.Destroy(a);
  EXPECT_EQ(TimelinesAfterPruning(), 1);
  Finish(a);
  EXPECT_EQ(TimelinesAfterPruning(), 0);
}

TEST_F(PrunerTest, LeavesNoRouteToAStreamThatItDrops) {
  const StreamRef stream = NewForeignStream();
  TargetOf(stream);
  pruner_.Prune();
  EXPECT_EQ(parts.cache.routes().Find(stream.handle, kDefaultPool).timeline,
            nullptr);
}

}  // namespace
}  // namespace blockyard::internal
