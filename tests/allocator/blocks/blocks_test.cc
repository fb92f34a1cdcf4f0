#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "allocator/blocks/address_map.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/block_store.h"
#include "allocator/blocks/free_lists.h"
#include "allocator/blocks/idle_parts.h"
#include "allocator/blocks/lane.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stream/timeline.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

constexpr Address kBase = Address{1} << 40;

std::vector<Range> RangesIn(const Lane& lane) {
  std::vector<Range> ranges;
  lane.lists().ForEach(
      0, [&](const Block* block) { ranges.push_back(block->range()); });
  std::ranges::sort(ranges, {}, &Range::begin);
  return ranges;
}

// The range of `count` MiB that starts `first` MiB after kBase.
Range MiBs(size_t first, size_t count) {
  return {kBase + (first * kMiB), count * kMiB};
}

class FreeListsTest : public testing::Test {
 protected:
  Block* Insert(size_t bytes) {
    Block& block = blocks_.emplace_back();
    block.address = blocks_.size();
    block.bytes = bytes;
    lists_.Insert(&block);
    return &block;
  }

  std::deque<Block> blocks_;
  FreeLists lists_;
};

TEST_F(FreeListsTest, FindsABlockOfEveryMagnitudeButNeverOneTooSmall) {
  for (size_t bytes = kAlignment; bytes < kMaxRequestBytes; bytes *= 2) {
    Block* block = Insert(bytes);
    EXPECT_EQ(lists_.FindQuickly(1), block);
    EXPECT_EQ(lists_.FindQuickly(bytes), block);
    EXPECT_EQ(lists_.FindQuickly(bytes + kAlignment), nullptr);
    lists_.Remove(block);
    EXPECT_TRUE(lists_.empty());
  }
}

TEST_F(FreeListsTest, RemovingABlockKeepsTheOthersOfItsClass) {
  Block* first = Insert(kMiB);
  Block* middle = Insert(kMiB);
  Block* last = Insert(kMiB);
  lists_.Remove(middle);
  std::vector<Block*> left;
  lists_.ForEach(0, [&](Block* block) { left.push_back(block); });
  EXPECT_THAT(left, UnorderedElementsAre(first, last));
}

TEST_F(FreeListsTest, FindBestSeesAFitBehindASmallerBlockOfItsClass) {
  Block* fit = Insert(kGiB + kMiB);
  Insert(kGiB);
  EXPECT_EQ(lists_.FindBest(kGiB + kMiB, 0, SIZE_MAX), fit);
}

TEST_F(FreeListsTest, FindBestGivesUpWhenItsBudgetIsSpent) {
  Insert(kGiB + kMiB);
  Insert(kGiB);
  EXPECT_EQ(lists_.FindBest(kGiB + kMiB, 0, /*budget=*/1), nullptr);
}

TEST_F(FreeListsTest, LargestBytesIsExactWithinAClass) {
  EXPECT_EQ(lists_.LargestBytes(), 0);
  Insert(kMiB);
  Insert(kGiB + kAlignment);
  Insert(kGiB);
  EXPECT_EQ(lists_.LargestBytes(), kGiB + kAlignment);
}

TEST(BlockStoreTest, SplitKeepsTheLeftRecordAndLinksTheNeighbours) {
  BlockStore store(nullptr);
  Block* left = store.New(MiBs(0, 6), nullptr);
  left->state = Block::State::kGap;
  Block* right = store.Split(left, 3 * kMiB);
  Block* middle = store.Split(left, kMiB);
  EXPECT_EQ(left->range(), MiBs(0, 1));
  EXPECT_EQ(middle->range(), MiBs(1, 2));
  EXPECT_EQ(middle->state, Block::State::kGap);
  EXPECT_EQ(std::pair(middle->left, middle->right), std::pair(left, right));
  EXPECT_EQ(std::pair(left->right, right->left), std::pair(middle, middle));
}

TEST(BlockStoreTest, JoinLeavesTheRightRecordReadableAsSpare) {
  BlockStore store(nullptr);
  Block* left = store.New(MiBs(0, 6), nullptr);
  left->state = Block::State::kLive;
  Block* right = store.Split(left, 3 * kMiB);
  const Block* middle = store.Split(left, kMiB);
  store.JoinRight(left);
  EXPECT_EQ(left->range(), MiBs(0, 3));
  EXPECT_EQ(right->left, left);
  EXPECT_EQ(middle->state, Block::State::kSpare);
}

TEST(BlockStoreTest, ReservedAndDeletedRecordsAreUsedBeforeItGrows) {
  BlockStore store(nullptr);
  store.Reserve(1000);
  const size_t capacity = store.capacity();
  for (int i = 0; i < 999; ++i) store.New(MiBs(0, 1), nullptr);
  for (int i = 0; i < 1000; ++i) store.Delete(store.New(MiBs(0, 1), nullptr));
  EXPECT_EQ(store.capacity(), capacity);
}

// A span of free blocks, beside a model that knows which of its units are idle.
class IdleModel {
 public:
  static constexpr size_t kUnits = 24;

  IdleModel(size_t unit, std::mt19937& random) : unit_(unit), random_(random) {
    first_ = store_.New({kBase, kUnits * unit}, nullptr);
    first_->state = Block::State::kFree;
    Refill(first_, /*idle=*/true);
  }

  void Step() {
    std::vector<Block*> blocks;
    for (Block* at = first_; at != nullptr; at = at->right) {
      blocks.push_back(at);
    }
    Block* block = blocks[random_() % blocks.size()];
    const size_t units = block->bytes / unit_;
    const size_t choice = random_() % 5;
    if (choice < 2 && units > 1) {
      SplitFree(block, (1 + (random_() % (units - 1))) * unit_, store_);
    } else if (choice < 4 && block->right != nullptr) {
      JoinFree(block, store_);
    } else if (units <= 4) {
      Refill(block, /*idle=*/random_() % 2 == 0);
    }
  }

  const std::bitset<kUnits>& truth() const { return idle_; }

  // The units that the blocks say are idle.
  std::bitset<kUnits> Claimed() const {
    std::bitset<kUnits> claimed;
    for (const Block* at = first_; at != nullptr; at = at->right) {
      claimed |= UnitsOf({at->address, at->idle_head});
      claimed |= UnitsOf({at->end() - at->idle_tail, at->idle_tail});
      for (const Block* island = at->islands; island != nullptr;
           island = island->list_next) {
        claimed |= UnitsOf(island->range());
      }
    }
    return claimed;
  }

  size_t IslandRecords() const {
    size_t count = 0;
    store_.ForEach([&count](const Block& block) {
      if (block.state == Block::State::kIsland) ++count;
    });
    return count;
  }

  void DropAllIslands() {
    for (Block* at = first_; at != nullptr; at = at->right) {
      DropIslands(*at, store_);
    }
  }

 private:
  std::bitset<kUnits> UnitsOf(Range range) const {
    std::bitset<kUnits> units;
    for (Address at = range.begin; at < range.end(); at += unit_) {
      units.set((at - kBase) / unit_);
    }
    return units;
  }

  // As if the block had been taken and put back.
  void Refill(Block* block, bool idle) {
    DropIslands(*block, store_);
    block->idle_head = block->idle_tail = idle ? block->bytes : 0;
    const std::bitset<kUnits> units = UnitsOf(block->range());
    idle_ = idle ? idle_ | units : idle_ & ~units;
  }

  const size_t unit_;
  std::mt19937& random_;
  BlockStore store_{nullptr};
  Block* first_ = nullptr;
  std::bitset<kUnits> idle_;
};

TEST(IdlePartsTest, SplitsAndJoinsKeepEveryLargeIdleRangeExactly) {
  std::mt19937 random(1);
  size_t most_islands = 0;
  for (int run = 0; run < 50; ++run) {
    IdleModel model(kMinIslandBytes, random);
    for (int step = 0; step < 300; ++step) {
      model.Step();
      ASSERT_EQ(model.Claimed(), model.truth()) << run << ", " << step;
      most_islands = std::max(most_islands, model.IslandRecords());
    }
    model.DropAllIslands();
    ASSERT_EQ(model.IslandRecords(), 0) << "a record has leaked";
  }
  EXPECT_GE(most_islands, 3);
}

TEST(IdlePartsTest, SmallIdleRangesMayBeLostButNoBusyByteIsCalledIdle) {
  std::mt19937 random(2);
  for (int run = 0; run < 50; ++run) {
    IdleModel model(kMinIslandBytes / 2, random);
    for (int step = 0; step < 300; ++step) {
      model.Step();
      ASSERT_TRUE((model.Claimed() & ~model.truth()).none())
          << run << ", " << step;
    }
  }
}

class LaneTest : public testing::Test {
 protected:
  // Live neighbours of these many MiB, from kBase on.
  std::vector<Block*> Carve(std::initializer_list<size_t> sizes) {
    Block* rest = store_.New({kBase, kGiB}, nullptr);
    rest->state = Block::State::kLive;
    std::vector<Block*> blocks;
    for (const size_t size : sizes) {
      blocks.push_back(std::exchange(rest, store_.Split(rest, size * kMiB)));
    }
    return blocks;
  }

  void SweepUpTo(Tick finished, const Lane* except = nullptr,
                 size_t most_lanes = SIZE_MAX) {
    lanes_.Sweep(
        except, [finished](Timeline&, Tick) { return finished; },
        /*most_blocks=*/SIZE_MAX, most_lanes);
  }

  BlockStore store_{nullptr};
  LaneSet lanes_{kDefaultPool, kLarge, Backing::kPages, store_};
  Timeline stream_;
  Timeline other_stream_;
  Lane& idle_ = lanes_.idle();
  Lane& lane_ = lanes_.For(stream_);
  Lane& other_ = lanes_.For(other_stream_);
};

TEST_F(LaneTest, MergedNeighboursKeepTheLatestFree) {
  const std::vector<Block*> blocks = Carve({2, 2, 2});
  lane_.Put(blocks[0], 1);
  lane_.Put(blocks[2], 3);
  EXPECT_EQ(lane_.Put(blocks[1], 2)->freed_at, 3);
  EXPECT_THAT(RangesIn(lane_), ElementsAre(MiBs(0, 6)));
}

TEST_F(LaneTest, NeverMergesWithOrFindsAnotherStreamsBlock) {
  const std::vector<Block*> blocks = Carve({2, 4});
  other_.Put(blocks[1], 1);
  lane_.Put(blocks[0], 2);
  EXPECT_THAT(RangesIn(lane_), ElementsAre(MiBs(0, 2)));
  EXPECT_EQ(lane_.Find(4 * kMiB), nullptr);
}

TEST_F(LaneTest, FindsAnIdleBlock) {
  const Block* block = idle_.Put(Carve({4})[0], 0);
  EXPECT_EQ(lane_.Find(4 * kMiB), block);
}

TEST_F(LaneTest, TakeRangeLeavesBothSidesFreeAndAsBusyAsBefore) {
  const Block* taken = lane_.TakeRange(lane_.Put(Carve({8})[0], 5), MiBs(2, 3));
  EXPECT_EQ(taken->range(), MiBs(2, 3));
  EXPECT_THAT(RangesIn(lane_), ElementsAre(MiBs(0, 2), MiBs(5, 3)));
  EXPECT_EQ(taken->left->freed_at, 5);
  EXPECT_EQ(taken->right->freed_at, 5);
}

using LaneSetTest = LaneTest;

TEST_F(LaneSetTest, SweepMakesIdleOnlyWhatTheHorizonHasPassed) {
  const std::vector<Block*> blocks = Carve({2, 2, 2});
  lane_.Put(blocks[0], 1);
  lane_.Put(blocks[2], 2);
  SweepUpTo(1);
  EXPECT_THAT(RangesIn(idle_), ElementsAre(MiBs(0, 2)));
  EXPECT_THAT(RangesIn(lane_), ElementsAre(MiBs(4, 2)));
}

TEST_F(LaneSetTest, SweepRecoversIdleMemoryThatMergedIntoABusyBlock) {
  const std::vector<Block*> blocks = Carve({2, 2, 2, 2, 2});
  for (const int i : {0, 2, 4}) idle_.Put(blocks[i], 0);
  for (const int i : {1, 3}) lane_.Put(blocks[i], 1);
  ASSERT_THAT(RangesIn(lane_), ElementsAre(MiBs(0, 10)));
  SweepUpTo(0);
  EXPECT_THAT(RangesIn(idle_), ElementsAre(MiBs(0, 2), MiBs(4, 2), MiBs(8, 2)));
  EXPECT_THAT(RangesIn(lane_), ElementsAre(MiBs(2, 2), MiBs(6, 2)));
}

TEST_F(LaneSetTest, SweepPassesOverTheExceptedLane) {
  const std::vector<Block*> blocks = Carve({2, 2});
  lane_.Put(blocks[0], 1);
  other_.Put(blocks[1], 2);
  SweepUpTo(2, &lane_);
  EXPECT_THAT(RangesIn(idle_), ElementsAre(MiBs(2, 2)));
  EXPECT_THAT(lanes_.stocked(), ElementsAre(&lane_));
}

TEST_F(LaneSetTest, PartialSweepsTakeTheLanesInTurn) {
  const std::vector<Block*> blocks = Carve({2, 2});
  lane_.Put(blocks[0], 2);
  other_.Put(blocks[1], 1);
  SweepUpTo(1, nullptr, /*most_lanes=*/1);
  EXPECT_THAT(RangesIn(idle_), IsEmpty());
  SweepUpTo(1, nullptr, /*most_lanes=*/1);
  EXPECT_THAT(RangesIn(idle_), ElementsAre(MiBs(2, 2)));
}

TEST_F(LaneSetTest, AbsorbsOnlyTheIdleBlocksNextToItsOwn) {
  const std::vector<Block*> blocks = Carve({2, 2, 2, 2});
  lane_.Put(blocks[0], 1);
  idle_.Put(blocks[1], 0);
  idle_.Put(blocks[3], 0);
  lanes_.AbsorbIdleNeighbours(lane_);
  EXPECT_THAT(RangesIn(lane_), ElementsAre(MiBs(0, 4)));
  EXPECT_THAT(RangesIn(idle_), ElementsAre(MiBs(6, 2)));
}

TEST_F(LaneSetTest, TakeFitOverlooksNoBlock) {
  const auto put = [this](size_t bytes) {
    return lane_.Put(store_.New({kBase, bytes}, nullptr), 1);
  };
  const Block* fit = put(kGiB + kMiB);
  for (int i = 0; i < 1000; ++i) put(kGiB);
  EXPECT_EQ(LaneSet::TakeFit(lane_, {.bytes = kGiB + kMiB}), fit);
}

TEST_F(LaneSetTest, ABlockKeptWholeServesOnlyARequestCloseToItsSize) {
  lane_.Put(Carve({100})[0], 1);
  EXPECT_EQ(
      LaneSet::TakeFit(lane_, {.bytes = 2 * kMiB, .whole_from = 64 * kMiB}),
      nullptr);
  const Block* block =
      LaneSet::TakeFit(lane_, {.bytes = 99 * kMiB, .whole_from = 64 * kMiB});
  ASSERT_NE(block, nullptr);
  EXPECT_EQ(block->range(), MiBs(0, 100));
}

TEST_F(LaneSetTest, PruneKeepsTheLanesOfStreamsInUse) {
  const std::vector<Block*> blocks = Carve({2, 2});
  lane_.Put(blocks[0], 1);
  other_.TakeWhole(other_.Put(blocks[1], 2));
  lanes_.Prune([this](const Timeline& stream) { return &stream != &stream_; });
  EXPECT_THAT(lanes_.stocked(), ElementsAre(&lane_));
  EXPECT_EQ(&lanes_.For(stream_), &lane_);
}

class AddressMapTest : public testing::Test {
 protected:
  AddressMap map_;
  Block first_;
  Block second_;
};

TEST_F(AddressMapTest, FindsABlockByItsStartUntilItIsErased) {
  ASSERT_OK(map_.Include(MiBs(0, 2), kSmall));
  map_.Set(kBase, kSmall, &first_);
  map_.Set(kBase + kAlignment, kSmall, &second_);
  EXPECT_EQ(map_.Find(kBase), &first_);
  map_.Set(kBase, kSmall, nullptr);
  EXPECT_NE(map_.Find(kBase), &first_);
  EXPECT_EQ(map_.Find(kBase + kAlignment), &second_);
}

TEST_F(AddressMapTest, CandidatesHaveALargeBlockThatStartsFarBelow) {
  ASSERT_OK(map_.Include(MiBs(0, 64), kLarge));
  map_.Set(kBase, kLarge, &first_);
  map_.Set(kBase + (40 * kMiB) + kKiB, kLarge, &second_);
  EXPECT_THAT(map_.Candidates(kBase + (40 * kMiB)), Contains(&first_));
}

TEST_F(AddressMapTest, CandidatesHaveASmallBlockFromTheGranuleBefore) {
  ASSERT_OK(map_.Include(MiBs(0, 2), kSmall));
  map_.Set(kBase + kMiB - kKiB, kSmall, &first_);
  map_.Set(kBase + kMiB + kKiB, kSmall, &second_);
  EXPECT_THAT(map_.Candidates(kBase + kMiB + 8), Contains(&first_));
}

TEST_F(AddressMapTest, AGranuleIsIncludedUntilItsLastRangeIsExcluded) {
  const Range low = {kBase, kKiB};
  const Range high = {kBase + kKiB, kKiB};
  ASSERT_OK(map_.Include(low, kSmall));
  ASSERT_OK(map_.Include(high, kSmall));
  map_.Exclude(low);
  EXPECT_TRUE(map_.Includes(high.begin));
  map_.Exclude(high);
  EXPECT_FALSE(map_.IncludesAny(MiBs(0, 4)));
}

TEST_F(AddressMapTest, RefusesAddressesBeyond48Bits) {
  EXPECT_THAT(map_.Include({(Address{1} << 48) - kMiB, 2 * kMiB}, kLarge),
              StatusIs(absl::StatusCode::kUnimplemented));
  EXPECT_EQ(map_.Find(UINTPTR_MAX), nullptr);
}

// This does not ask about NDEBUG, so it fails if a sanitizer's build loses its
// assertions.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
TEST(AssertionsDeathTest, AreOnInASanitizersBuild) {
  AddressMap map;
  ASSERT_OK(map.Include(MiBs(0, 1), kLarge));
  EXPECT_DEATH(map.Exclude(MiBs(1, 1)), "Assertion .*Includes");
}
#endif

}  // namespace
}  // namespace blockyard::internal
