// Pools that give their device memory back and keep their addresses.

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/dump.h"
#include "tests/scenarios/scenario.h"
#include "tests/support/test_driver.h"
#include "transfer/copy.h"
#include "transfer/sharing/exporter.h"
#include "transfer/sharing/importer.h"

namespace blockyard::internal {
namespace {

using testing::HasSubstr;
using enum absl::StatusCode;

class Pausing : public Scenario {
 protected:
  PoolId NewPool() { return Value(allocator().CreatePool(0)); }
  absl::Status Pause(PoolId pool, bool discard = false) {
    return allocator().PausePool(0, pool, discard);
  }
  absl::Status Resume(PoolId pool) { return allocator().ResumePool(0, pool); }
  size_t Paused() { return Stats().paused_bytes.current(); }
};
BLOCKYARD_RUN_SCENARIOS(Pausing, OnBacking(Backing::kPages));

TEST_P(Pausing, KeepsAddressesAndContentsAndWaitsForQueuedWork) {
  const StreamRef a = NewStream();
  for (const PoolId pool : {NewPool(), kDefaultPool}) {
    const Range large = Allocate(70 * kMiB, a, pool);
    const Range small = Allocate(kKiB, a, pool);
    KeepBusy(a);
    Stamp(large, a, 1);
    Stamp(small, a, 2);
    for (int i = 0; i < 2; ++i) ASSERT_OK(Pause(pool));
    EXPECT_EQ(Reserved(), 0);
    EXPECT_EQ(Paused(), 72 * kMiB);
    if (simulated() != nullptr) {
      EXPECT_EQ(simulated()->resources().device_bytes, 0);
    }
    for (int i = 0; i < 2; ++i) ASSERT_OK(Resume(pool));
    EXPECT_EQ(Paused(), 0);
    Verify(large, a, 1);
    Verify(small, a, 2);
    Free(large);
    Free(small);
    EXPECT_EQ(ReservedAfterEmptying(), 0);
  }
}

TEST_P(Pausing, ABlockOfMovedPagesSurvives) {
  Start("limit:96MiB,page_size:8MiB");
  const std::vector<Range> blocks = {Allocate(32 * kMiB, {}),
                                     Allocate(32 * kMiB, {}),
                                     Allocate(32 * kMiB, {})};
  Free(blocks[0]);
  Free(blocks[2]);
  const Range moved = Allocate(60 * kMiB, {});
  ASSERT_GT(Stats().page_moves, 0);
  Stamp(moved, {}, 1);
  Stamp(blocks[1], {}, 2);
  ASSERT_OK(Pause(kDefaultPool));
  ASSERT_OK(Resume(kDefaultPool));
  Verify(moved, {}, 1);
  Verify(blocks[1], {}, 2);
}

TEST_P(Pausing, ASpilledBlockSurvives) {
  Start("limit:96MiB,spill:256MiB");
  const Range block = Allocate(200 * kMiB, {});
  Stamp(block, {}, 1);
  ASSERT_OK(Pause(kDefaultPool));
  EXPECT_EQ(Reserved() + Stats().spilled_bytes.current(), 0);
  ASSERT_OK(Resume(kDefaultPool));
  Verify(block, {}, 1);
}

TEST_P(Pausing, AGraphWorksAfterwardsAndItsScratchIsNotCopied) {
  const StreamRef a = NewStream();
  const PoolId pool = NewPool();
  ASSERT_OK(kernels().BeginCapture(a, CaptureMode::kGlobal));
  const Range result = Allocate(2 * kMiB, a, pool);
  const Range scratch = Allocate(100 * kMiB, a, pool);
  Stamp(scratch, a, 1);
  Verify(scratch, a, 1);
  Stamp(result, a, 2);
  Free(scratch);
  EXPECT_THAT(Pause(kDefaultPool),
              StatusIs(kFailedPrecondition, HasSubstr("capture")));
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(a));
  ASSERT_OK(kernels().Launch(graph, a));

  ASSERT_OK(Pause(pool));
  EXPECT_EQ(Reserved(), 0);
  EXPECT_EQ(Stats().backup_bytes, 2 * kMiB);
  ASSERT_OK(Resume(pool));
  Verify(result, a, 2);
  Stamp(result, a, 3);
  ASSERT_OK(kernels().Launch(graph, a));
  Verify(result, a, 2);
  WaitFor(a);
  EXPECT_OK(kernels().DestroyGraph(graph));
}

TEST_P(Pausing, TheBackupServesTheNextPauseUntilTheHostsCacheIsEmptied) {
  const Range first = Allocate(20 * kMiB, {});
  Stamp(first, {}, 1);
  ASSERT_OK(Pause(kDefaultPool));
  ASSERT_OK(allocator().EmptyCache(kHostDevice));
  ASSERT_OK(Resume(kDefaultPool));
  EXPECT_EQ(Stats().backup_bytes, 20 * kMiB);
  const Range second = Allocate(30 * kMiB, {});
  Stamp(second, {}, 2);
  ASSERT_OK(Pause(kDefaultPool));
  ASSERT_OK(Resume(kDefaultPool));
  EXPECT_EQ(Stats().backup_bytes, 50 * kMiB);
  Verify(first, {}, 1);
  Verify(second, {}, 2);
  ASSERT_OK(allocator().EmptyCache(kHostDevice));
  EXPECT_EQ(Stats().backup_bytes, 0);
}

TEST_P(Pausing, DiscardingTakesNoHostMemory) {
  const Range block = Allocate(64 * kMiB, {});
  ASSERT_OK(Pause(kDefaultPool, /*discard=*/true));
  EXPECT_EQ(Reserved() + Stats().backup_bytes, 0);
  ASSERT_OK(Resume(kDefaultPool));
  Stamp(block, {}, 1);
  Verify(block, {}, 1);
}

TEST_P(Pausing, ALargePoolResumesOnFewerPagesAndGivesThemAllBack) {
  const PoolId pool = NewPool();
  // There are enough for a second region.
  std::vector<Range> blocks(240);
  for (Range& block : blocks) block = Allocate(40 * kMiB, {}, pool);
  for (size_t i = 0; i < blocks.size(); i += 50)
    Free(std::exchange(blocks[i], {}));
  std::erase(blocks, Range());
  ASSERT_OK(allocator().EmptyPool(0, pool));
  const size_t reserved = Reserved();
  const size_t mappings = Stats().mappings;
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK(Pause(pool, /*discard=*/true));
    ASSERT_OK(Resume(pool));
    EXPECT_OK(allocator().CheckInvariants());
  }
  EXPECT_EQ(Reserved(), reserved);
  EXPECT_LT(Stats().mappings, mappings / 2);
  for (const Range block : blocks) {
    const Range tail = {block.end() - kKiB, kKiB};
    Stamp(tail, {}, 1);
    Verify(tail, {}, 1);
    Free(block);
  }
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Pausing, TwoPoolsTakeTurnsInTheMemoryOfOne) {
  Start("limit:128MiB");
  const PoolId first = NewPool();
  const PoolId second = NewPool();
  const Range mine = Allocate(100 * kMiB, {}, first);
  Stamp(mine, {}, 1);
  ASSERT_OK(Pause(first));
  const Range yours = Allocate(100 * kMiB, {}, second);
  Stamp(yours, {}, 2);
  EXPECT_THAT(Resume(first), IsOutOfMemory());
  EXPECT_EQ(Paused(), 100 * kMiB);
  ASSERT_OK(Pause(second));
  Free(Allocate(128 * kMiB, {}));  // A resume takes what others have cached.
  ASSERT_OK(Resume(first));
  Verify(mine, {}, 1);
}

TEST_P(Pausing, BlocksThatAreFreedMeanwhileNeedNoMemory) {
  const Range freed = Allocate(96 * kMiB, {});
  const Range kept = Allocate(32 * kMiB, {});
  Stamp(kept, {}, 1);
  ASSERT_OK(Pause(kDefaultPool));
  Free(freed);
  ASSERT_OK(allocator().SetLimit(0, 32 * kMiB));
  ASSERT_OK(Resume(kDefaultPool));
  Verify(kept, {}, 1);
}

TEST_P(Pausing, APoolThatEndsWhilePausedLeavesNothing) {
  const PoolId pool = NewPool();
  const Range block = Allocate(32 * kMiB, {}, pool);
  ASSERT_OK(Pause(pool));
  ASSERT_OK(allocator().ReleasePool(0, pool));
  Free(block);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  EXPECT_EQ(Paused() + Stats().backup_bytes + Stats().address_bytes, 0);
}

TEST_P(Pausing, UsesOfAPausedPoolAreErrorsThatNameIt) {
  const StreamRef a = NewStream();
  const PoolId pool = NewPool();
  const Range outside = Allocate(kKiB, a);
  const Range block = Allocate(kKiB, a, pool);
  Free(Allocate(kKiB, a, pool));
  ASSERT_OK(Pause(pool));
  Record(outside, a);
  const auto names_it =
      StatusIs(kFailedPrecondition, testing::ContainsRegex("pool 2 .*paused"));
  EXPECT_THAT(allocator().Allocate(kKiB, a, pool), names_it);
  EXPECT_THAT(Fill(allocator(), block, 0, a.handle), names_it);
  EXPECT_THAT(Copy(allocator(), block.begin, outside.begin, kKiB,
                   CopyKind::kInferred, a.handle),
              names_it);
  EXPECT_THAT(Copy(allocator(), outside.begin, block.begin, kKiB,
                   CopyKind::kInferred, {}),
              names_it);
  EXPECT_THAT(allocator().PagesOf(block.begin), names_it);
  EXPECT_THAT(DumpText(Value(allocator().TakeSnapshot())),
              HasSubstr("pages, paused"));
}

TEST_P(Pausing, SegmentsAndLockedPoolsAreRefused) {
  EXPECT_THAT(
      Pause(Value(allocator().CreatePool(0, {.backing = Backing::kSegments}))),
      StatusIs(kFailedPrecondition, HasSubstr("segments")));
  EXPECT_THAT(Pause(Value(allocator().CreatePool(0, {.locked = true}))),
              StatusIs(kFailedPrecondition, HasSubstr("network card")));
  EXPECT_THAT(Pause(99), StatusIs(kInvalidArgument, HasSubstr("no pool 99")));
}

TEST_P(Pausing, MemoryThatIsOpenElsewhereIsRefused) {
  TestDriver receiver;
  if (!receiver.Open(GetParam().spec)) return;
  Exporter exporter(allocator(), std::chrono::minutes(1));
  Importer importer(receiver.driver());
  const Range block = Allocate(8 * kMiB, {});
  Stamp(block, {}, 1);
  WaitFor({});
  ASSERT_OK_AND_ASSIGN(const auto ticket, exporter.Issue(block.begin));
  ASSERT_OK_AND_ASSIGN(const Address opened, importer.Open(ticket, 0));
  EXPECT_THAT(Pause(kDefaultPool),
              StatusIs(kFailedPrecondition, HasSubstr("another process")));
  ASSERT_OK(importer.Close(opened));
  ASSERT_OK(Pause(kDefaultPool));
  ASSERT_OK(Resume(kDefaultPool));
  Verify(block, {}, 1);
}

TEST_P(Pausing, OtherThreadsGetABlockOrTheError) {
  const PoolId pool = NewPool();
  const Range kept = Allocate(8 * kMiB, {}, pool);
  Stamp(kept, {}, 1);
  std::atomic<bool> done = false;
  std::jthread other([&, stream = NewStream()] {
    for (size_t i = 0; !done; ++i) {
      const auto block =
          allocator().Allocate((1 + (i % 40)) * kMiB, stream, pool);
      EXPECT_OK(block.ok() ? allocator().Free(*block)
                : absl::IsFailedPrecondition(block.status()) ? absl::OkStatus()
                                                             : block.status());
      Free(Allocate((1 + (i % 7)) * kMiB, stream));
    }
  });
  for (int i = 0; i < 30; ++i) {
    EXPECT_OK(Pause(pool));
    EXPECT_OK(Resume(pool));
  }
  done = true;
  other.join();
  Verify(kept, {}, 1);
  EXPECT_OK(allocator().CheckInvariants());
}

TEST(APause, ThatCannotGetHostMemoryLeavesThePoolAwake) {
  SimulatedDriver driver({.pinnable_bytes = 8 * kMiB});
  Allocator allocator(driver);
  ASSERT_OK_AND_ASSIGN(const Address block, allocator.Allocate(32 * kMiB, {}));
  EXPECT_THAT(allocator.PausePool(0, kDefaultPool, /*discard=*/false),
              StatusIs(kResourceExhausted));
  EXPECT_OK(Fill(allocator, {block, 32 * kMiB}, 1, {}));
  EXPECT_OK(allocator.Allocate(kKiB, {}));
  EXPECT_THAT(driver.violations(), testing::IsEmpty());
}

}  // namespace
}  // namespace blockyard::internal
