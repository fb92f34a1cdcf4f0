#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/invariants.h"
#include "allocator/heap/router.h"
#include "allocator/pools/claim.h"
#include "allocator/pools/pool.h"
#include "allocator/pools/pool_table.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/kernels.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stream/timeline.h"
#include "tests/allocator/rig/rig.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using State = Pool::State;

auto IsInvalid() { return StatusIs(absl::StatusCode::kInvalidArgument); }

class PoolTest : public RigTest {
 protected:
  // Has `pool` serve a whole capture.
  GraphHandle Capture(Pool& pool) {
    pool.NoteCapture(BeginCapture(a));
    return EndCapture(a);
  }

  Pool pool_{memory, 2, Backing::kPages, {}};
};

TEST_F(PoolTest, ALockedPoolKeepsItsMemoryUntilItIsReleased) {
  EXPECT_FALSE(pool_.keeps_memory());
  Pool locked(memory, 3, Backing::kPages, {.locked = true});
  EXPECT_TRUE(locked.keeps_memory());
  locked.Release(1);
  EXPECT_EQ(locked.state(), State::kReleased);
  EXPECT_FALSE(locked.keeps_memory());
}

TEST_F(PoolTest, ANamedPoolOutlivesItsGraphs) {
  DestroyGraph(Capture(pool_));
  pool_.Update(kForever);
  EXPECT_EQ(pool_.state(), State::kCaptured);
}

TEST_F(PoolTest, AGraphsOwnPoolEndsWithItsGraph) {
  Pool own(memory, 3, Backing::kPages, {}, /*is_graphs_own=*/true);
  const GraphHandle graph = Capture(own);
  own.Update(kForever);
  EXPECT_EQ(own.state(), State::kCaptured);
  DestroyGraph(graph);
  own.Update(0);
  EXPECT_EQ(own.state(), State::kReleased);
}

TEST_F(PoolTest, DrainsUntilADeviceWaitHasPassedItsRelease) {
  Capture(pool_);
  pool_.Release(5);
  pool_.Update(4);
  EXPECT_EQ(pool_.state(), State::kDraining);
  EXPECT_TRUE(pool_.keeps_memory());
  pool_.Update(5);
  EXPECT_EQ(pool_.state(), State::kReleased);
}

TEST_F(PoolTest, DrainsWithNoWaitOnceAllItsGraphsAreDestroyed) {
  const GraphHandle first = Capture(pool_);
  DestroyGraph(Capture(pool_));
  pool_.Release(5);
  pool_.Update(0);
  EXPECT_EQ(pool_.state(), State::kDraining);
  DestroyGraph(first);
  pool_.Update(0);
  EXPECT_EQ(pool_.state(), State::kReleased);
}

class PoolTableTest : public RigTest {
 protected:
  PoolId Create(const PoolOptions& options = {}) {
    return pools_.Create(options).value();
  }
  size_t ReleaseAllIdle() { return pools_.ReleaseIdle(SIZE_MAX, nullptr); }

  PoolTable& pools_ = parts.pools;
};

TEST_F(PoolTableTest, AReleasedPoolTakesNoRequestAndItsIdNeverComesBack) {
  const PoolId id = Create();
  ASSERT_OK(pools_.Release(id, /*may_delete=*/true));
  EXPECT_NE(Create(), id);
  EXPECT_THAT(pools_.Find(id), IsInvalid());
}

TEST_F(PoolTableTest, BuiltInPoolsAndAGraphsOwnCannotBeReleased) {
  BeginCapture(a);
  const PoolId own = TargetOf(a).pool->id();
  EndCapture(a);
  for (const PoolId id : {kDefaultPool, kLegacyPool, own}) {
    EXPECT_THAT(pools_.Release(id, /*may_delete=*/true), IsInvalid()) << id;
  }
}

TEST_F(PoolTableTest, ACallersMemoryNeedsBothFunctionsAndIsSegments) {
  PoolOptions options = {.allocate = [](size_t, StreamRef) { return 0; }};
  EXPECT_THAT(pools_.Create(options), IsInvalid());
  options.deallocate = [](Range, int) {};
  EXPECT_EQ(pools_.Find(Create(options)).value()->backing(),
            Backing::kSegments);
  options.backing = Backing::kPages;
  EXPECT_THAT(pools_.Create(options), IsInvalid());
}

TEST_F(PoolTableTest, PagesBecomeSegmentsWithoutVirtualMemory) {
  Rig old({.has_virtual_memory = false});
  EXPECT_EQ(old.TargetOf(old.a).pool->backing(), Backing::kSegments);
  EXPECT_EQ(old.counters.pages_unavailable, 1);
}

TEST_F(PoolTableTest, ReleasesMemoryOnlyOnceItsWorkHasEnded) {
  FreeBusyPage(a);
  EXPECT_EQ(ReleaseAllIdle(), 0);
  EXPECT_TRUE(pools_.WaitWouldHelp());
  Finish(a);
  EXPECT_EQ(ReleaseAllIdle(), counters.reserved_bytes.current());
  EXPECT_OK(Flush());
}

TEST_F(PoolTableTest, ReleasesNothingOfALockedPoolOrOfTheExceptedArena) {
  Free(Allocate(kPage, a, Create({.locked = true})));
  Free(Allocate(kPage, a));
  const Arena& arena = pools_.ArenaOf(*TargetOf(a).lane);
  EXPECT_EQ(pools_.ReleaseIdle(SIZE_MAX, &arena), 0);
}

TEST_F(PoolTableTest, BlocksThatAGraphMayUseNeverBecomeIdle) {
  const PoolId id = Create();
  BeginCapture(a);
  Free(Allocate(kPage, a, id));
  EndCapture(a);
  pools_.Sweep([](Timeline&, Tick) { return kForever; });
  EXPECT_TRUE(TargetOf(a, id).lane->idle().lists().empty());
}

TEST_F(PoolTableTest, AReleasedPoolGoesWithItsLastBlock) {
  const PoolId id = Create();
  Block* block = Allocate(kPage, a, id);
  ASSERT_OK(pools_.Release(id, /*may_delete=*/true));
  pools_.Prune();
  const size_t size = pools_.size();
  Free(block);
  EXPECT_TRUE(pools_.ReleaseEnded());
  ASSERT_OK(Flush());
  pools_.Prune();
  EXPECT_EQ(pools_.size(), size - 1);
  EXPECT_EQ(driver.resources().device_bytes, 0);
}

class ClaimRangeTest : public PoolTableTest {
 protected:
  absl::StatusOr<Block*> ClaimForB(Range range, PoolId pool) {
    const Router::Target target = TargetOf(b, pool);
    BLOCKYARD_ASSIGN_OR_RETURN(
        Block * block, ClaimRange(range.begin, range.bytes, *target.pool,
                                  *target.lane, parts.pending, memory.blocks));
    parts.cache.HandOut(block, *target.lane, range.bytes);
    return block;
  }

  const PoolId id_ = Create({.locked = true});
};

TEST_F(ClaimRangeTest, TakesExactlyTheRangeAcrossFreeAndPendingBlocks) {
  const Address begin = Free(Allocate(2 * kPage, a, id_)).begin;
  Block* free = ClaimForB({begin, kPage}, id_).value();
  Block* pending = ClaimForB({begin + kPage, kPage}, id_).value();
  Record(pending, a);
  Free(free);
  Free(pending);
  const Range range = {begin + kMiB, kPage};
  ASSERT_OK_AND_ASSIGN(const Block* claimed, ClaimForB(range, id_));
  EXPECT_EQ(claimed->range(), range);
  EXPECT_OK(AuditHeap(parts));
}

TEST_F(ClaimRangeTest, RefusesARangeThatIsLiveMisalignedOrOutsideThePool) {
  Block* block = Allocate(2 * kPage, a, id_);
  const Range range = block->range();
  EXPECT_THAT(ClaimForB(range, id_), IsInvalid());
  Free(block);
  EXPECT_THAT(ClaimForB({range.begin + 8, kPage}, id_), IsInvalid());
  EXPECT_THAT(ClaimForB({range.begin, kGiB}, id_), IsInvalid());
  EXPECT_OK(ClaimForB(range, id_));
}

TEST_F(ClaimRangeTest, RefusesAPoolWhoseMemoryMayMove) {
  const PoolId open = Create();
  EXPECT_THAT(ClaimForB(Free(Allocate(kPage, a, open)), open), IsInvalid());
}

TEST_F(ClaimRangeTest, RefusesMemoryThatAnotherPoolsGraphHolds) {
  Block* block = Allocate(kPage, a, id_);
  BeginCapture(a);
  Record(block, a);
  const GraphHandle graph = EndCapture(a);
  const Range range = Free(block);
  EXPECT_THAT(ClaimForB(range, id_), IsInvalid());
  DestroyGraph(graph);
  EXPECT_OK(ClaimForB(range, id_));
}

}  // namespace
}  // namespace blockyard::internal
