#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <numeric>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/new_pages.h"
#include "allocator/memory/page_source.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/memory/view.h"
#include "allocator/memory/view_cache.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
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
using ::testing::SizeIs;

Tick AllFinished(Timeline& /*stream*/, Tick /*wanted*/) { return kForever; }
Tick NoneFinished(Timeline& /*stream*/, Tick /*wanted*/) { return 0; }

// A large arena on pages, with one stream.
class PagesTest : public RigTest {
 protected:
  Request& NewRequest(size_t bytes) {
    return requests_.emplace_back(Request{.lane = lane_,
                                          .stream = a,
                                          .options = parts.options,
                                          .fit = {.bytes = bytes}});
  }

  // Cuts a block that is on no list into live ones of these many MiB.
  std::vector<Block*> Cut(Block* rest, const std::vector<size_t>& sizes) {
    rest->state = Block::State::kLive;
    std::vector<Block*> blocks = {rest};
    for (size_t i = 0; i + 1 < sizes.size(); ++i) {
      blocks.push_back(memory.blocks.Split(blocks.back(), sizes[i] * kMiB));
    }
    return blocks;
  }

  LaneSet lanes_{kDefaultPool, kLarge, Backing::kPages, memory.blocks};
  Lane& lane_ = lanes_.For(TimelineOf(a));
  std::deque<Request> requests_;
};

class PageTableTest : public PagesTest {
 protected:
  std::unique_ptr<UnlockedAction> PlanGrowth(size_t bytes) {
    Block* gap = table_.FirstGap(bytes);
    if (gap == nullptr) gap = table_.AddRegion(bytes).value();
    return MapNewPages(memory, table_, NewRequest(bytes), gap, bytes,
                       std::vector(bytes / kPage, kPage));
  }

  // Live neighbours of these many MiB, on new pages.
  std::vector<Block*> Carve(const std::vector<size_t>& sizes) {
    const size_t bytes = std::reduce(sizes.begin(), sizes.end()) * kMiB;
    return Cut(Perform(PlanGrowth(bytes)).value(), sizes);
  }

  void Release(Block* block) {
    const Range range = block->range();
    table_.Release(lanes_.idle().Put(block, 0), range);
  }

  PageTable table_{memory, lanes_.idle(), 64 * kMiB};
};

TEST_F(PageTableTest, NewPagesAreUsableAndCounted) {
  const Block* block = Carve({6})[0];
  Write(a, block->range());
  EXPECT_EQ(driver.resources().pages, 3);
  EXPECT_EQ(counters.reserved_bytes.current(), 6 * kMiB);
  EXPECT_EQ(table_.PageAt(*block, block->address + (3 * kMiB)).range,
            (Range{block->address + kPage, kPage}));
}

TEST_F(PageTableTest, WholePagesLeavesOutThosePartlyInOtherBlocks) {
  const std::vector<Block*> blocks = Carve({1, 4, 1});
  EXPECT_EQ(table_.WholePages(*blocks[1]),
            (Range{blocks[0]->address + kPage, kPage}));
  EXPECT_EQ(table_.WholePages(*blocks[0]).bytes, 0);
}

TEST_F(PageTableTest, ASiteCountsOnlyTheFreeBlocksThatTheLaneMayUse) {
  lane_.Put(Carve({2, 4})[1], 1);
  EXPECT_EQ(table_.BestSite(6 * kMiB, lane_).missing_bytes, 2 * kMiB);
  EXPECT_EQ(table_.BestSite(6 * kMiB, lanes_.For(TimelineOf(b))).missing_bytes,
            6 * kMiB);
}

TEST_F(PageTableTest, GrowthPlannedTwiceAtOnceGetsSeparateAddresses) {
  std::unique_ptr<UnlockedAction> first = PlanGrowth(kPage);
  ASSERT_OK_AND_ASSIGN(Block * high, Perform(PlanGrowth(kPage)));
  high->state = Block::State::kLive;
  ASSERT_OK_AND_ASSIGN(const Block* low, Perform(std::move(first)));
  EXPECT_EQ(Intersection(low->range(), high->range()).bytes, 0);
}

TEST_F(PageTableTest, AddressesOpenAgainOnlyOnceTheirPagesHaveGone) {
  const std::vector<Block*> blocks = Carve({2, 2, 2});
  const Range middle = blocks[1]->range();
  Release(blocks[1]);
  EXPECT_NE(table_.FirstGap(kPage)->range(), middle);
  ASSERT_OK(Flush());
  EXPECT_EQ(table_.FirstGap(kPage)->range(), middle);
  EXPECT_EQ(table_.RunAround(*blocks[2]), blocks[2]->range());
}

TEST_F(PageTableTest, ARegionGoesWithItsLastPage) {
  Release(Carve({4})[0]);
  ASSERT_OK(Flush());
  EXPECT_TRUE(table_.empty());
  EXPECT_EQ(driver.resources().address_bytes, 0);
  EXPECT_EQ(driver.resources().pages, 0);
}

TEST_F(PageTableTest, GrowthThatFailsHalfWayGivesEverythingBack) {
  driver.FailNextCall(SimulatedCall::kSetAccess);
  EXPECT_FALSE(Perform(PlanGrowth(3 * kPage)).ok());
  ASSERT_OK(Flush());
  EXPECT_TRUE(table_.empty());
  EXPECT_EQ(driver.resources().pages, 0);
  EXPECT_EQ(memory.budget.promised_bytes(), 0);
}

TEST_F(PageTableTest, SettlesForASmallerRegionWhenAddressesAreScarce) {
  driver.FailNextCall(SimulatedCall::kReserveAddresses,
                      absl::ResourceExhaustedError("no addresses"));
  ASSERT_OK_AND_ASSIGN(const Block* gap, table_.AddRegion(kPage));
  EXPECT_GE(gap->bytes, kPage);
  EXPECT_LT(gap->bytes, 64 * kMiB);
}

class PageAccessTest : public PageTableTest {
 protected:
  bool PeerReaches(Range range) {
    const bool reached = driver.kernels().Stamp(peer_, range, 1).ok();
    EXPECT_OK(driver.SynchronizeStream(peer_));
    EXPECT_EQ(driver.TakeViolations().empty(), reached);
    return reached;
  }

  const StreamRef peer_ = NewForeignStream(1);
};

TEST_F(PageAccessTest, APeerReachesPresentAndFuturePagesUntilItIsRemoved) {
  const Range present = Carve({2})[0]->range();
  ASSERT_OK(memory.access.Set(memory.driver, 1, true, table_.Runs()));
  EXPECT_TRUE(PeerReaches(present));
  EXPECT_TRUE(PeerReaches(Carve({2})[0]->range()));
  ASSERT_OK(memory.access.Set(memory.driver, 1, false, table_.Runs()));
  EXPECT_FALSE(PeerReaches(present));
}

TEST_F(PageAccessTest, APeerAddedWhilePagesAreBeingMappedReachesThem) {
  std::unique_ptr<UnlockedAction> growth = PlanGrowth(kPage);
  ASSERT_OK(memory.access.Set(memory.driver, 1, true, table_.Runs()));
  ASSERT_OK_AND_ASSIGN(const Block* block, Perform(std::move(growth)));
  EXPECT_TRUE(PeerReaches(block->range()));
}

TEST_F(PageAccessTest, AChangeThatFailsHalfWayIsUndone) {
  const std::vector<Block*> blocks = Carve({2, 2});
  driver.FailNthCall(2);
  EXPECT_FALSE(
      memory.access
          .Set(memory.driver, 1, true, {blocks[0]->range(), blocks[1]->range()})
          .ok());
  EXPECT_FALSE(memory.access.Allows(1));
  EXPECT_FALSE(PeerReaches(blocks[0]->range()));
}

class StitchPlanTest : public PageTableTest {
 protected:
  // Like Carve, but frees the first block and every other one after it.
  std::vector<Range> Scatter(const std::vector<size_t>& sizes) {
    const std::vector<Block*> blocks = Carve(sizes);
    std::vector<Range> holes;
    for (size_t i = 0; i < blocks.size(); i += 2) {
      holes.push_back(lane_.Put(blocks[i], 1)->range());
    }
    return holes;
  }

  StitchSources Sources() { return FindStitchSources(table_, lane_); }
};

// Whether the parts add up, are free, are apart, and meet on page boundaries.
testing::AssertionResult IsSound(const StitchPlan& plan) {
  size_t total = 0;
  for (size_t i = 0; i < plan.parts.size(); ++i) {
    const auto& [block, range] = plan.parts[i];
    total += range.bytes;
    const bool overlaps = std::any_of(
        plan.parts.begin(), &plan.parts[i], [&](const StitchPlan::Part& part) {
          return Intersection(part.range, range).bytes > 0;
        });
    if (overlaps || Intersection(block->range(), range) != range ||
        (i > 0 && range.begin % Rig::kPage != 0) ||
        (i + 1 < plan.parts.size() && range.end() % Rig::kPage != 0)) {
      return testing::AssertionFailure() << "part " << i << " is wrong";
    }
  }
  return testing::AssertionResult(total == plan.bytes);
}

TEST_F(StitchPlanTest, EveryPlanIsSoundAndReachesAllWholePages) {
  std::mt19937 random(1);
  std::vector<size_t> sizes(30);
  for (size_t& size : sizes) size = 1 + (random() % 7);
  sizes.back() += std::reduce(sizes.begin(), sizes.end()) % 2;
  Scatter(sizes);
  const StitchSources sources = Sources();
  size_t whole = 0;
  for (const StitchSource& source : sources) whole += source.whole_pages.bytes;
  for (size_t bytes = 8 * kMiB; bytes < 2 * whole; bytes += kMiB / 2) {
    const StitchPlan plan = PlanStitch(bytes, sources);
    EXPECT_TRUE(IsSound(plan)) << bytes;
    EXPECT_LE(plan.bytes, bytes);
    EXPECT_GE(plan.bytes, std::min(bytes, whole));
  }
}

TEST_F(StitchPlanTest, BothEndsMayLieInPagesThatArePartlyInUse) {
  Scatter({3, 2, 3});
  EXPECT_EQ(PlanStitch(6 * kMiB, Sources()).bytes, 6 * kMiB);
}

TEST_F(StitchPlanTest, AnotherStreamsBlocksAreNoSources) {
  const std::vector<Block*> blocks = Carve({2, 2, 2});
  lanes_.For(TimelineOf(b)).Put(blocks[0], 1);
  lanes_.idle().Put(blocks[2], 0);
  const StitchSources sources = Sources();
  ASSERT_THAT(sources, SizeIs(1));
  EXPECT_EQ(sources[0].block, blocks[2]);
}

class ViewTest : public StitchPlanTest {
 protected:
  View ViewOf(size_t bytes) {
    return View::For(PlanStitch(bytes, Sources()), table_);
  }
};

TEST_F(ViewTest, HasAStretchOnlyWhereAllOfItIsFreeAtHome) {
  Scatter({4, 2, 4});
  const View view = ViewOf(8 * kMiB);
  StitchSources sources = Sources();
  EXPECT_TRUE(view.FindStretch(8 * kMiB, sources).has_value());
  sources.pop_back();
  EXPECT_FALSE(view.FindStretch(5 * kMiB, sources).has_value());
}

TEST_F(ViewTest, APageMappedTwiceOffersEachOfItsBytesOnce) {
  const std::vector<Block*> blocks = Carve({3, 3});
  Block* after = memory.blocks.Split(blocks[1], kKiB);
  const StitchPlan plan = {
      .parts = {{after, after->range()}, {blocks[0], blocks[0]->range()}},
      .bytes = (6 * kMiB) - kKiB};
  const View view = View::For(plan, table_);
  ASSERT_THAT(view.pages, SizeIs(4));
  ASSERT_THAT(view.runs, SizeIs(2));
  EXPECT_EQ(Intersection(view.runs[0].home, view.runs[1].home).bytes, 0);
}

TEST_F(ViewTest, NoStretchCrossesAPageThatHasBeenRemoved) {
  const std::vector<Range> holes = Scatter({6, 2, 6});
  const Range home = {holes[0].begin + kPage, kPage};
  std::vector<View::Page> removed;
  const std::optional<View> rest = ViewOf(12 * kMiB).Without({home}, removed);
  ASSERT_TRUE(rest.has_value());
  ASSERT_THAT(removed, SizeIs(1));
  EXPECT_EQ(removed[0].home, home.begin);
  EXPECT_TRUE(rest->FindStretch(8 * kMiB, Sources()).has_value());
  EXPECT_FALSE(rest->FindStretch(9 * kMiB, Sources()).has_value());
}

TEST_F(ViewTest, KeepsTheLatestUseOfEachStreamThatIsStillBusy) {
  Timeline first;
  Timeline second;
  View view;
  view.AddUse({&first, 1});
  view.AddUse({&second, 2});
  view.AddUse({&second, 3});
  EXPECT_THAT(view.uses, SizeIs(2));
  first.completed = 1;
  view.AddUse({&second, 4});
  ASSERT_THAT(view.uses, SizeIs(1));
  EXPECT_EQ(view.uses[0].freed_at, 4);
}

class ViewCacheTest : public StitchPlanTest {
 protected:
  static constexpr size_t kBytes = 8 * kMiB;

  std::unique_ptr<UnlockedAction> PlanView() {
    return views_.Map(PlanStitch(kBytes, Sources()), NewRequest(kBytes));
  }
  Block* Stitch() { return Perform(PlanView()).value(); }
  void Unstitch(Block* block) { ViewCache::Unstitch(block, 2, memory.blocks); }

  size_t PhysicalBytesInBoth(Range first, Range second) const {
    size_t bytes = 0;
    for (const Range one : driver.PhysicalRanges(first)) {
      for (const Range other : driver.PhysicalRanges(second)) {
        bytes += Intersection(one, other).bytes;
      }
    }
    return bytes;
  }

  const std::vector<Range> holes_ = Scatter({4, 2, 4});
  ViewCache views_{memory, lanes_.idle(), table_};
};

TEST_F(ViewCacheTest, AStitchedBlockIsTheMemoryOfItsParts) {
  const Block* block = Stitch();
  EXPECT_EQ(block->bytes, kBytes);
  for (const Range hole : holes_) {
    EXPECT_EQ(PhysicalBytesInBoth(block->range(), hole), hole.bytes);
  }
  EXPECT_THAT(Sources(), IsEmpty());
}

TEST_F(ViewCacheTest, AViewServesAgainWithNoDriverCall) {
  Block* block = Stitch();
  const Range range = block->range();
  EXPECT_EQ(views_.Reuse(kBytes, Sources()), nullptr);
  Unstitch(block);
  const uint64_t calls = driver.call_count();
  block = views_.Reuse(kBytes, Sources());
  ASSERT_NE(block, nullptr);
  EXPECT_EQ(block->range(), range);
  EXPECT_EQ(driver.call_count(), calls);
}

TEST_F(ViewCacheTest, PartsAreOutOfReachWhileTheirViewIsBeingMapped) {
  std::unique_ptr<UnlockedAction> mapping = PlanView();
  EXPECT_THAT(Sources(), IsEmpty());
  mapping.reset();
  const StitchSources sources = Sources();
  ASSERT_THAT(sources, SizeIs(2));
  EXPECT_EQ(sources[0].block->freed_at, 1);
}

TEST_F(ViewCacheTest, AViewThatFailsHalfWayLeavesNothingBehind) {
  const SimulatedResources before = driver.resources();
  driver.FailNextCall(SimulatedCall::kSetAccess);
  EXPECT_FALSE(Perform(PlanView()).ok());
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources(), before);
}

TEST_F(ViewCacheTest, AViewStaysUntilItsBlockIsFreedAndItsWorkHasEnded) {
  const SimulatedResources before = driver.resources();
  Block* block = Stitch();
  views_.DropUnused(AllFinished);
  Unstitch(block);
  views_.DropUnused(NoneFinished);
  EXPECT_THAT(views_.views(), SizeIs(1));
  views_.DropUnused(AllFinished);
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources(), before);
}

TEST_F(ViewCacheTest, AViewGoesWithTheLastOfItsPages) {
  const SimulatedResources before = driver.resources();
  Unstitch(Stitch());
  views_.UnmapPagesOf({holes_[0]});
  EXPECT_THAT(views_.views(), SizeIs(1));
  views_.UnmapPagesOf({holes_[1]});
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources(), before);
}

class PageSourceTest : public PagesTest {
 protected:
  // Null if the source can do nothing.
  Block* Supply(Request& request, size_t room) {
    while (true) {
      Answer answer = source_.Supply(request, room, NoneFinished).value();
      if (answer.is_nothing()) return nullptr;
      if (answer.action != nullptr) {
        answer.block = Perform(std::move(answer.action)).value();
      }
      if (answer.block != nullptr) return answer.block;
    }
  }

  std::vector<Block*> Carve(const std::vector<size_t>& sizes) {
    const size_t bytes = std::reduce(sizes.begin(), sizes.end()) * kMiB;
    return Cut(Supply(NewRequest(bytes), bytes), sizes);
  }

  void FreeTwoHolesOf4MiB() {
    const std::vector<Block*> blocks = Carve({4, 2, 4, 2});
    lane_.Put(blocks[0], 1);
    lane_.Put(blocks[2], 2);
  }

  PageSource source_{memory, lanes_};
};

TEST_F(PageSourceTest, PlansGrowthWithoutMakingAPage) {
  ASSERT_OK_AND_ASSIGN(const Answer answer,
                       source_.Supply(NewRequest(kPage), kGiB, NoneFinished));
  EXPECT_NE(answer.action, nullptr);
  EXPECT_EQ(driver.resources().pages, 0);
  EXPECT_GE(memory.budget.promised_bytes(), kPage);
}

TEST_F(PageSourceTest, SaysWhatItNeedsWhenThereIsTooLittleRoom) {
  Request& request = NewRequest(5 * kMiB);
  EXPECT_EQ(Supply(request, 5 * kMiB), nullptr);
  EXPECT_EQ(request.needed_bytes, 6 * kMiB);
  EXPECT_NE(Supply(request, 6 * kMiB), nullptr);
  EXPECT_EQ(driver.resources().device_bytes, 6 * kMiB);
}

TEST_F(PageSourceTest, WithNoRoomItMovesScatteredPages) {
  FreeTwoHolesOf4MiB();
  EXPECT_NE(Supply(NewRequest(8 * kMiB), 0), nullptr);
  EXPECT_EQ(driver.resources().device_bytes, 12 * kMiB);
}

TEST_F(PageSourceTest, NeedsOnlyWhatScatteredPagesLack) {
  FreeTwoHolesOf4MiB();
  Request& request = NewRequest(10 * kMiB);
  EXPECT_EQ(Supply(request, 0), nullptr);
  EXPECT_EQ(request.needed_bytes, 2 * kMiB);
}

TEST_F(PageSourceTest, MovesNothingForAPoolThatForbidsIt) {
  FreeTwoHolesOf4MiB();
  Request& request = NewRequest(8 * kMiB);
  request.may_move = false;
  EXPECT_EQ(Supply(request, 0), nullptr);
}

TEST_F(PageSourceTest, ReleasesOnlyPagesThatAreWhollyIdle) {
  const std::vector<Block*> blocks = Carve({1, 4, 1, 2});
  lanes_.idle().Put(blocks[1], 0);
  lane_.Put(blocks[3], 1);
  EXPECT_EQ(source_.ReleaseIdle(SIZE_MAX), kPage);
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().pages, 3);
}

TEST_F(PageSourceTest, ReleasesNoMorePagesThanItIsAskedFor) {
  lanes_.idle().Put(Carve({8})[0], 0);
  EXPECT_EQ(source_.ReleaseIdle(3 * kMiB), 2 * kPage);
}

TEST_F(PageSourceTest, AReleasedPageLeavesItsViewsFirst) {
  FreeTwoHolesOf4MiB();
  ViewCache::Unstitch(Supply(NewRequest(8 * kMiB), 0), 3, memory.blocks);
  lanes_.Sweep(nullptr, AllFinished);
  Listen();
  EXPECT_EQ(source_.ReleaseIdle(kPage), kPage);
  ASSERT_OK(Flush());
  std::vector<Event::Kind> kinds;
  kinds.reserve(heard.size());
  for (const Event& event : heard) kinds.push_back(event.kind);
  EXPECT_THAT(kinds, ElementsAre(Event::Kind::kUnalias, Event::Kind::kRelease));
  EXPECT_EQ(driver.resources().device_bytes, 10 * kMiB);
}

}  // namespace
}  // namespace blockyard::internal
