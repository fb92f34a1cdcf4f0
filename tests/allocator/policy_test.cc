// How the heap grows and moves memory with default options.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "allocator/allocator.h"
#include "allocator/blocks/free_lists.h"
#include "allocator/hit_path.h"  // IWYU pragma: keep
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/high_water.h"
#include "allocator/memory/move_policy.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/counters.h"
#include "stats/snapshot.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using testing::ElementsAre;

class PolicyTest : public testing::Test {
 protected:
  void Start(const std::string& options) {
    allocator_.reset();
    allocator_.emplace(driver_, ParseOptions(options).value());
  }
  Address Allocate(size_t bytes, StreamRef stream = {},
                   PoolId pool = kDefaultPool) {
    const absl::StatusOr<Address> address =
        allocator_->Allocate(bytes, stream, pool);
    EXPECT_OK(address);
    return address.value_or(0);
  }
  void Free(Address address) { EXPECT_OK(allocator_->Free(address)); }
  Counters Stats() { return allocator_->Stats(0).value(); }
  size_t Reserved() { return Stats().reserved_bytes.current(); }

  // Requests of up to `most` bytes that end in any order, with 3 GiB live.
  void Serve(int requests, size_t most = 256 * kMiB) {
    for (int i = 0; i < requests; ++i) {
      const size_t bytes = (2 * kMiB) + (random_() % (most >> (random_() % 6)));
      while (Stats().allocated_bytes.current() + bytes > 3 * kGiB) {
        std::swap(live_[random_() % live_.size()], live_.back());
        Free(live_.back());
        live_.pop_back();
      }
      live_.push_back(Allocate(bytes));
    }
  }

  // Leaves `count` holes of `bytes` between live blocks.
  void MakeHoles(size_t count, size_t bytes) {
    std::vector<Address> blocks(2 * count);
    for (Address& block : blocks) block = Allocate(bytes);
    for (size_t i = 0; i < blocks.size(); i += 2) Free(blocks[i]);
  }

  SimulatedDriver driver_{{.host_visible = false}};
  std::optional<Allocator> allocator_{std::in_place, driver_};
  std::mt19937_64 random_{1};
  std::vector<Address> live_;
};

TEST_F(PolicyTest, ACacheThatGrowsTokenByTokenMovesNothing) {
  Allocate(1600 * kMiB);
  std::vector<Address> cache(32);
  for (size_t length = 64; length < 400; ++length) {
    for (Address& tensor : cache)
      Free(std::exchange(tensor, Allocate(length * 128 * kKiB)));
  }
  EXPECT_EQ(Stats().page_moves, 0);
  EXPECT_LE(Reserved(), Stats().allocated_bytes.peak() * 104 / 100);
}

TEST_F(PolicyTest, AServerGrowsUntilMovesAreRare) {
  Serve(5000);
  const uint64_t early = Stats().page_moves;
  EXPECT_LT(early, 1000);
  Serve(10000);
  EXPECT_LT(Stats().page_moves - early, 10000 / 40);
}

TEST_F(PolicyTest, AnExplicitSlackIsNotRaised) {
  Start("slack:1%");
  Serve(2000);
  EXPECT_GT(Stats().page_moves, 2000);
  EXPECT_LT(Reserved(), 3 * kGiB * 115 / 100);
}

TEST_F(PolicyTest, GrowthThatOnlySavesTimeLeavesRoomOnTheDevice) {
  driver_.SetOutsideBytes(0, 76 * kGiB);
  Serve(3000);
  EXPECT_GT(driver_.QueryMemory(0)->free_bytes, 512 * kMiB);
}

TEST_F(PolicyTest, AJobThatRepeatsHugeRequestsSettles) {
  std::vector<Address> blocks;
  for (size_t bytes = 0; bytes < 8 * kGiB; bytes += 3 * kMiB)
    blocks.push_back(Allocate(3 * kMiB));
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i % 200 != 0) Free(blocks[i]);
  }
  uint64_t calls = 0;
  for (int round = 0; round < 4; ++round) {
    calls = Stats().driver_calls;
    for (size_t i = 0; i < 6; ++i) {
      const Address first = Allocate((1600 + (400 * i)) * kMiB);
      Free(Allocate((4800 - (550 * i)) * kMiB));
      Free(first);
    }
  }
  EXPECT_EQ(Stats().driver_calls, calls);
}

TEST_F(PolicyTest, SmallSurvivorsPinNoPagesOfTheirNeighbours) {
  std::vector<Address> weights;
  for (int i = 0; i < 120; ++i) {
    weights.push_back(Allocate(33 * kMiB));
    Allocate(2 * kMiB);
  }
  for (const Address weight : weights) Free(weight);
  ASSERT_OK(allocator_->EmptyCache(0));
  EXPECT_EQ(Reserved(), 240 * kMiB);
}

TEST_F(PolicyTest, WhatFitsWithNoLimitFitsUnderAnyLargerOne) {
  for (size_t limit = 4096; limit < 9000; limit += 256) {
    Start(absl::StrCat("limit:", limit, "MiB"));
    Free(Allocate(4 * kGiB));
    MakeHoles(32, 64 * kMiB);
    ASSERT_OK(allocator_->Allocate(2 * kGiB, {})) << limit;
  }
}

TEST_F(PolicyTest, NoRequestUnmapsAllThatEarlierOnesLeft) {
  Start("slack:0%");
  Serve(1500);
  const uint64_t mappings = Stats().mappings;
  ASSERT_GT(mappings, 2000);
  for (int i = 0; i < 270'000; ++i) Free(Allocate(kKiB));
  const uint64_t at_first = driver_.call_count(SimulatedCall::kUnmapPage);
  for (int i = 0; i < 100; ++i) {
    const uint64_t before = driver_.call_count(SimulatedCall::kUnmapPage);
    Serve(1);
    ASSERT_LE(driver_.call_count(SimulatedCall::kUnmapPage) - before, 64);
  }
  EXPECT_GT(driver_.call_count(SimulatedCall::kUnmapPage), at_first);
}

TEST_F(PolicyTest, PagesFollowTheSizeOfTheirOwnPool) {
  const size_t model = 40 * kGiB;
  Allocate(model);
  for (int i = 0; i < 40; ++i)
    Allocate(kMiB + kKiB, {}, allocator_->CreatePool(0).value());
  EXPECT_LE(Reserved(), model + (40 * 20 * kMiB));
}

TEST_F(PolicyTest, AMissTakesOnlySomeOfManyHolesFromAnotherStream) {
  MakeHoles(20'000, kKiB);
  Allocate(kKiB, allocator_->CreateStream(0).value());
  size_t idle = 0;
  const DeviceSnapshot snapshot = allocator_->TakeSnapshot(0).value();
  for (const SpanSnapshot& span : snapshot.pools[0].spans) {
    idle += std::ranges::count_if(span.blocks, &BlockSnapshot::idle);
  }
  EXPECT_GT(idle, 0);
  EXPECT_LE(idle, kFewBlocks);
}

TEST_F(PolicyTest, TheOneHoleThatFitsIsFoundWhenMemoryIsShort) {
  const Address fitting = Allocate(33 * kKiB);
  Allocate(kKiB);
  std::vector<Address> others(2 * kFewBlocks);
  for (Address& other : others) {
    other = Allocate(32 * kKiB);
    Allocate(kKiB);
  }
  while (Stats().largest_free_bytes > 0) Allocate(512);
  ASSERT_OK(allocator_->SetLimit(0, Reserved()));
  Free(fitting);
  for (const Address other : others) Free(other);
  EXPECT_EQ(Allocate(33 * kKiB), fitting);
}

TEST_F(PolicyTest, SegmentsHaveNoHeadroom) {
  Start("backing:segments");
  for (int i = 0; i < 32; ++i) Allocate(1650 * kMiB);
  EXPECT_EQ(Reserved(), 32 * 1650 * kMiB);
}

TEST_F(PolicyTest, PaddingIsNotCountedAndComesBackWithItsBlock) {
  Start("backing:segments");
  const Address block = Allocate(11 * kMiB);
  EXPECT_EQ(Stats().allocated_bytes.current(), 11 * kMiB);
  EXPECT_OK(allocator_->CheckInvariants());
  Free(block);
  EXPECT_EQ(Allocate(12 * kMiB), block);
}

// A hit makes no driver call but to ask about its stream.
TEST_F(PolicyTest, AMaxSplitSizeLeavesPagesOnTheHitPath) {
  Start("max_split_size:20MiB");
  Free(Allocate(100 * kMiB));
  EXPECT_NE(allocator_->TryAllocate(30 * kMiB, {}, kDefaultPool), 0);
}

TEST_F(PolicyTest, EachThreadHitsOnItsPerThreadStream) {
  const StreamRef own = {0, ToPointer(StreamRef::kPerThreadHandle)};
  const Address mine = Allocate(kKiB, own);
  std::thread([&] { Allocate(kKiB, own); }).join();
  Free(mine);
  EXPECT_EQ(allocator_->TryAllocate(kKiB, own, kDefaultPool), mine);
}

TEST_F(PolicyTest, FreeingOnAnAnnouncedStreamCallsNoDriver) {
  const StreamRef stream =
      allocator_->CreateStream(0, {}, /*announced=*/true).value();
  ASSERT_OK(allocator_->FreeOnStream(Allocate(kKiB, stream), stream.handle));
  const uint64_t calls = driver_.call_count();
  ASSERT_OK(allocator_->FreeOnStream(Allocate(kKiB, stream), stream.handle));
  EXPECT_EQ(driver_.call_count(), calls);
}

TEST(GrowthPolicyTest, OnlyTheLastPageIsLargerThanAsked) {
  EXPECT_THAT(CutIntoPages(38, {.page_bytes = 16}), ElementsAre(16, 16, 6));
  EXPECT_THAT(CutIntoPages(38, {.page_bytes = 16, .may_enlarge_last = true}),
              ElementsAre(16, 22));
  EXPECT_THAT(CutIntoPages(40, {.page_bytes = 16, .may_enlarge_last = true}),
              ElementsAre(16, 16, 8));
}

TEST(HighWaterTest, TellsAPeakThatCreepsFromOneThatJumps) {
  HighWater mark;
  mark.Note(kGiB);
  mark.Note(kMiB);
  EXPECT_EQ(mark.bytes(), kGiB);
  EXPECT_EQ(mark.recent_rise(), kGiB);
  for (size_t i = 1; i <= 100; ++i) mark.Note(kGiB + (i * kMiB));
  EXPECT_NEAR(mark.recent_rise(), 8 * kMiB, 64 * kKiB);
}

TEST(MovePolicyTest, APeakThatCreepsGetsMoreSlackButNotAllItWants) {
  HighWater high_water;
  for (size_t mib = 3900; mib <= 4000; ++mib) high_water.Note(mib * kMiB);
  const auto grows_to = [&high_water](size_t mib) {
    return MovePolicy().PrefersGrowth({.request_bytes = 64 * kMiB,
                                       .active_bytes = (4001 - 64) * kMiB,
                                       .reserved_bytes = (mib - 64) * kMiB,
                                       .growth_bytes = 64 * kMiB,
                                       .saved_bytes = 64 * kMiB,
                                       .mappings = 4},
                                      high_water);
  };
  EXPECT_TRUE(grows_to(4250));
  EXPECT_FALSE(grows_to(4320));
}

TEST(MovePolicyTest, SlackRisesWithMovesAndFallsWithRequests) {
  HighWater mark;
  mark.Note(4 * kGiB);
  MovePolicy::Choice choice = {.request_bytes = 200 * kMiB,
                               .active_bytes = 3 * kGiB,
                               .reserved_bytes = 4 * kGiB,
                               .growth_bytes = 200 * kMiB,
                               .saved_bytes = 200 * kMiB,
                               .mappings = 10};
  MovePolicy policy;
  EXPECT_FALSE(policy.PrefersGrowth(choice, mark));
  for (int i = 0; i < 100'000; ++i) policy.NoteView(choice, mark);
  EXPECT_TRUE(policy.PrefersGrowth(choice, mark));
  choice.request = 20'000;
  EXPECT_FALSE(policy.PrefersGrowth(choice, mark));
}

}  // namespace
}  // namespace blockyard::internal
