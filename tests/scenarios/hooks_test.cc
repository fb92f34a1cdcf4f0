// Observers and pools' functions that call the allocator, dawdle or throw.

#include <cstddef>
#include <map>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/properties/event_checker.h"
#include "tests/scenarios/scenario.h"

namespace blockyard::internal {
namespace {

using enum Event::Kind;

class Hooks : public Scenario {
 protected:
  // Adds an observer that fails the test on an event out of order.
  void CheckOrder(EventChecker& checker) {
    Observe([&checker](const Event& event) { EXPECT_OK(checker.Hear(event)); });
  }

  // Only the memory that is being released can serve the request.
  void ExpectServedDuringARelease(bool from_another_thread) {
    Start("limit:64MiB");
    EventChecker checker;
    CheckOrder(checker);
    Free(Allocate(60 * kMiB, {}));
    bool asked = false;
    Range block;
    Observe([&](const Event& event) {
      if (event.kind != kRelease || std::exchange(asked, true)) return;
      const auto ask = [&] { block = Allocate(32 * kMiB, {}); };
      from_another_thread ? std::thread(ask).join() : ask();
    });
    EXPECT_OK(allocator().EmptyCache(0));
    ASSERT_NE(block.begin, 0);
    Stamp(block, {}, 1);
    Verify(block, {}, 1);
    EXPECT_LE(PeakReserved(), 64 * kMiB);
  }

  // Requires a limit of 128 MiB. On pages, it causes every kind of event.
  void CauseEveryEvent() {
    const StreamRef reader = NewStream();
    std::vector<Range> blocks(4);
    for (Range& block : blocks) block = Allocate(30 * kMiB, {});
    Free(blocks[0]);
    Free(blocks[2]);
    const Range joined = Allocate(50 * kMiB, {});
    Record(joined, reader);
    EXPECT_THAT(allocator().Allocate(kGiB, {}), IsOutOfMemory());
    for (const Range block : {joined, blocks[1], blocks[3]}) Free(block);
    EXPECT_OK(allocator().EmptyCache(0));
  }
};
BLOCKYARD_RUN_SCENARIOS(Hooks, OnBothBackings());

TEST_P(Hooks, AnObserverOfAReleaseMayHaveThatMemory) {
  ExpectServedDuringARelease(/*from_another_thread=*/false);
}

TEST_P(Hooks, AThreadThatAnObserverJoinsMayHaveTheReleasedMemory) {
  ExpectServedDuringARelease(/*from_another_thread=*/true);
}

TEST_P(Hooks, APoolsDeallocateMayHaveTheRoomThatItMakes) {
  Start("limit:64MiB");
  Range block;
  const PoolId pool = Value(allocator().CreatePool(
      0, {.allocate =
              [&](size_t bytes, StreamRef /*stream*/) {
                return driver().AllocateSegment(0, bytes);
              },
          .deallocate =
              [&](Range segment, int device) {
                EXPECT_OK(driver().FreeSegment(device, segment.begin));
                block = Allocate(32 * kMiB, {});
              }}));
  Free(Allocate(60 * kMiB, {}, pool));
  EXPECT_OK(allocator().EmptyCache(0));
  EXPECT_NE(block.begin, 0);
}

TEST_P(Hooks, APoolThatIsFedByItsOwnAllocatorIsRefusedAndLeaksNothing) {
  const PoolId pool = Value(allocator().CreatePool(
      0,
      {.allocate =
           [&](size_t bytes, StreamRef stream) {
             return allocator().Allocate(bytes, stream);
           },
       .deallocate = [&](Range segment, int /*device*/) { Free(segment); }}));
  for (const size_t bytes : {kKiB, 32 * kMiB}) {
    EXPECT_THAT(allocator().Allocate(bytes, {}, pool),
                StatusIs(absl::StatusCode::kInvalidArgument,
                         testing::HasSubstr("this same allocator")));
  }
  EXPECT_EQ(Stats().blocks.current(), 0);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Hooks, APoolMayBeFedByAnotherAllocator) {
  Allocator other(driver(), {.backing = GetParam().backing});
  const PoolId pool = Value(
      allocator().CreatePool(0, {.allocate =
                                     [&](size_t bytes, StreamRef stream) {
                                       return other.Allocate(bytes, stream);
                                     },
                                 .deallocate =
                                     [&](Range segment, int /*device*/) {
                                       EXPECT_OK(other.Free(segment.begin));
                                     }}));
  const Range block = Allocate(32 * kMiB, {}, pool);
  Stamp(block, {}, 1);
  Free(block);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  EXPECT_EQ(Value(other.Stats(0)).blocks.current(), 0);
}

TEST_P(Hooks, AnExceptionOnAllocateFailsTheRequestAndFreesTheBlock) {
  Observe([](const Event& event) {
    if (event.kind == kAllocate) throw std::runtime_error("no");
  });
  EventChecker checker;
  CheckOrder(checker);
  const PoolId pool = Value(allocator().CreatePool(0, {.locked = true}));
  Range refused;
  Observe([&](const Event& event) {
    if (event.kind == kFree) refused = event.range;
  });
  for (int round = 0; round < 2; ++round) {  // A miss, then a hit.
    EXPECT_THROW(AllocatePinned(kMiB), std::runtime_error);
    EXPECT_THROW(Allocate(8 * kMiB, {}, pool), std::runtime_error);
  }
  EXPECT_THROW(allocator().Claim(refused, {}, pool).IgnoreError(),
               std::runtime_error);

  EXPECT_EQ(checker.live_blocks(), 0);
  EXPECT_OK(allocator().ReleasePool(0, pool));
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  EXPECT_EQ(ReservedAfterEmptying(kHostDevice), 0);
}

TEST_P(Hooks, AnExceptionOnAnyOtherEventIsDropped) {
  Start("limit:128MiB,page_size:2MiB");
  std::map<Event::Kind, int> thrown;
  Observe([&](const Event& event) {
    if (event.kind == kAllocate) return;
    ++thrown[event.kind];
    throw std::runtime_error("no");
  });
  EventChecker checker;
  CheckOrder(checker);
  CauseEveryEvent();

  EXPECT_EQ(thrown.size(), on_pages() ? 8 : 6);
  EXPECT_EQ(checker.live_blocks(), 0);
  EXPECT_EQ(Reserved(), 0);
}

TEST_P(Hooks, NothingHappensToNewMemoryUntilObserversHaveHeardOfIt) {
  bool delayed = false;
  Observe([&](const Event& event) {
    if (event.kind != kReserve || std::exchange(delayed, true)) return;
    std::thread([&] {
      const Range block = Allocate(kKiB, {});
      EXPECT_FALSE(Overlap(block, event.range));
      Free(block);
      EXPECT_GE(ReservedAfterEmptying(), event.range.bytes);
    }).join();
  });
  EventChecker checker;
  CheckOrder(checker);
  Free(Allocate(kKiB, {}));
  EXPECT_TRUE(delayed);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
}

TEST_P(Hooks, OfTwoThreadsThatFreeOneBlockOnlyTheWinnerIsHeard) {
  const Range block = Allocate(kMiB, {});
  int frees = 0;
  Observe([&](const Event& event) {
    if (event.kind != kFree || ++frees > 1) return;
    std::thread([&] {
      EXPECT_THAT(allocator().Free(block.begin),
                  StatusIs(absl::StatusCode::kNotFound));
      EXPECT_FALSE(Overlap(Allocate(kMiB, {}), block));
    }).join();
  });
  Free(block);
  EXPECT_EQ(frees, 1);
}

TEST_P(Hooks, AnObserverThatAllocatesLeavesEventsInOrder) {
  Start("limit:128MiB,page_size:2MiB");
  int requests = 0;
  Observe([&](const Event& event) {
    if (event.range.bytes == kKiB) return;
    ++requests;
    Free(Allocate(kKiB, {}));
  });
  EventChecker checker;
  CheckOrder(checker);
  CauseEveryEvent();
  EXPECT_GT(requests, 10);
  EXPECT_EQ(checker.live_blocks(), 0);
  EXPECT_OK(allocator().CheckInvariants());
}

}  // namespace
}  // namespace blockyard::internal
