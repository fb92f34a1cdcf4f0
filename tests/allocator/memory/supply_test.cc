#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/release_queue.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/segment_source.h"
#include "allocator/memory/segment_supplier.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/counters.h"
#include "stream/counted_driver.h"
#include "tests/allocator/rig/rig.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(BudgetTest, RoomIsUnderBothTheLimitAndTheDevice) {
  Gauge reserved;
  Budget budget(100, reserved);
  reserved.Add(kLarge, 30);
  EXPECT_EQ(budget.Room(), 70);
  budget.set_limit(50);
  EXPECT_EQ(budget.Room(), 20);
}

TEST(BudgetTest, APromiseTakesRoomForAsLongAsItLives) {
  const Gauge reserved;
  Budget budget(100, reserved);
  {
    const Budget::Promise promise(budget, 60);
    EXPECT_EQ(budget.Room(), 40);
  }
  EXPECT_EQ(budget.Room(), 100);
}

TEST(BudgetTest, ALoweredLimitLeavesAnOverdraftAndNoRoom) {
  Gauge reserved;
  Budget budget(100, reserved);
  reserved.Add(kSmall, 30);
  budget.set_limit(10);
  EXPECT_EQ(budget.Overdraft(), 20);
  EXPECT_EQ(budget.Room(), 0);
}

class NotifierTest : public RigTest {
 protected:
  Notifier& notifier_ = memory.notifier;
};

TEST_F(NotifierTest, DraftsNothingIfNobodyWouldHear) {
  EXPECT_TRUE(notifier_.DraftArrival({}).empty());
  EXPECT_TRUE(notifier_.DraftDeparture({Event()}).empty());
}

TEST_F(NotifierTest, TellsNoticesInTheOrderOfPosting) {
  Listen();
  notifier_.Post(notifier_.DraftArrival({.id = 0}));
  notifier_.Post(notifier_.DraftDeparture({{.id = 1}, {.id = 2}}));
  EXPECT_THAT(heard, IsEmpty());
  ASSERT_OK(Flush());
  ASSERT_THAT(heard, SizeIs(3));
  for (size_t i = 0; i < heard.size(); ++i) EXPECT_EQ(heard[i].id, i);
  EXPECT_TRUE(notifier_.empty());
}

TEST_F(NotifierTest, ANoticeThatIsTakenOverIsStillHeardOnce) {
  Listen();
  notifier_.Post(notifier_.DraftDeparture({Event()}));
  std::unique_ptr<UnlockedAction> first = notifier_.Next();
  ASSERT_OK(Perform(notifier_.TakeOver(/*any_thread=*/false)));
  EXPECT_TRUE(notifier_.empty());
  ASSERT_OK(Perform(std::move(first)));
  EXPECT_THAT(heard, SizeIs(1));
}

TEST_F(NotifierTest, AnotherThreadsNoticeIsTakenOverOnlyOnDemand) {
  Listen();
  notifier_.Post(notifier_.DraftArrival({}));
  std::unique_ptr<UnlockedAction> theirs;
  std::thread([&] { theirs = notifier_.Next(); }).join();
  EXPECT_EQ(notifier_.Next(), nullptr);
  EXPECT_EQ(notifier_.TakeOver(/*any_thread=*/false), nullptr);
  EXPECT_NE(notifier_.TakeOver(/*any_thread=*/true), nullptr);
}

TEST_F(NotifierTest, NewMemoryIsOutOfReachUntilItHasBeenHeardOf) {
  Listen();
  Allocate(kKiB, a);
  EXPECT_EQ(parts.cache.TryAllocate(kKiB, a.handle, kDefaultPool), nullptr);
  ASSERT_OK(Flush());
  EXPECT_NE(parts.cache.TryAllocate(kKiB, a.handle, kDefaultPool), nullptr);
}

class ReleaseQueueTest : public RigTest {
 protected:
  Scrap& AddSegment() {
    const Range range = {driver.AllocateSegment(0, kPage).value(), kPage};
    counters.reserved_bytes.Add(kLarge, kPage);
    return queue_.Add({.event = Event{.kind = Event::Kind::kRelease},
                       .supplier = memory.supplier,
                       .segment = range,
                       .reserved_bytes = kPage});
  }

  Range AddMappedPage() {
    const Range range = {driver.ReserveAddresses(0, kPage).value(), kPage};
    const PageHandle page = driver.CreatePage(0, kPage).value();
    EXPECT_OK(driver.MapPage(0, range, page));
    EXPECT_OK(driver.SetAccess(0, range, 0, true));
    queue_.Add({.mappings = {range}, .pages = {page}});
    return range;
  }

  ReleaseQueue& queue_ = memory.releases;
};

TEST_F(ReleaseQueueTest, MemoryCountsUntilTheDriverHasItBack) {
  bool gone = false;
  AddSegment().on_gone = [&gone] { gone = true; };
  ASSERT_OK_AND_ASSIGN(auto disposal, queue_.Next());
  EXPECT_TRUE(queue_.is_disposing());
  EXPECT_EQ(counters.reserved_bytes.current(), kPage);
  EXPECT_FALSE(gone);
  ASSERT_OK(Perform(std::move(disposal)));
  EXPECT_EQ(counters.reserved_bytes.current(), 0);
  EXPECT_EQ(queue_.leaving_bytes(), 0);
  EXPECT_TRUE(gone);
}

TEST_F(ReleaseQueueTest, NothingGoesBackBeforeObserversHaveHeard) {
  Listen();
  AddSegment();
  ASSERT_OK_AND_ASSIGN(auto telling, queue_.Next());
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().segments, 1);
  ASSERT_OK(Perform(std::move(telling)));
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().segments, 0);
}

TEST_F(ReleaseQueueTest, AFailedReleaseGoesOnLaterFromWhereItStopped) {
  AddMappedPage();
  driver.FailNextCall(SimulatedCall::kReleasePage);
  EXPECT_FALSE(Flush().ok());
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.call_count(SimulatedCall::kUnmapPage), 1);
  EXPECT_EQ(driver.resources().pages, 0);
}

TEST_F(ReleaseQueueTest, ASegmentOutlastsACapture) {
  BeginCapture(a);
  AddSegment();
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().segments, 1);
  EndCapture(a);
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().segments, 0);
}

TEST_F(ReleaseQueueTest, ACaptureThatBeginsAfterThePlanIsNotRuined) {
  AddSegment();
  ASSERT_OK_AND_ASSIGN(auto disposal, queue_.Next());
  BeginCapture(a);
  ASSERT_OK(Perform(std::move(disposal)));
  EndCapture(a);
  EXPECT_FALSE(queue_.empty());
}

TEST_F(ReleaseQueueTest, AddressesOutlastWhatAnotherCallIsUnmapping) {
  const Range range = AddMappedPage();
  ASSERT_OK_AND_ASSIGN(auto unmapping, queue_.Next());
  queue_.Add({.addresses = range});
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().address_bytes, kPage);
  ASSERT_OK(Perform(std::move(unmapping)));
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().address_bytes, 0);
}

TEST_F(ReleaseQueueTest, ARequiredDeviceWaitComesBeforeTheUnmapping) {
  Stall(a);
  Write(a, AddMappedPage());
  queue_.RequireDeviceWait();
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().mappings, 0);
  EXPECT_THAT(driver.violations(), IsEmpty());
}

TEST_F(ReleaseQueueTest, SalvagesOnlyAHeardSegmentOfTheRightKind) {
  Scrap& scrap = AddSegment();
  EXPECT_EQ(queue_.Salvage(*memory.supplier, 0, kGiB), nullptr);
  scrap.event.reset();
  EXPECT_EQ(queue_.Salvage(*DriverSupplier(0), 0, kGiB), nullptr);
  EXPECT_EQ(queue_.Salvage(*memory.supplier, kPage + 1, kGiB), nullptr);
  EXPECT_EQ(queue_.Salvage(*memory.supplier, 0, kPage - 1), nullptr);
  EXPECT_EQ(queue_.Salvage(*memory.supplier, kPage, kPage), &scrap);
}

using SegmentSupplierTest = RigTest;

TEST_F(SegmentSupplierTest, TheDriversGivesMemoryOfItsOwnDevice) {
  const auto supplier = DriverSupplier(1);
  ASSERT_OK_AND_ASSIGN(const Address begin,
                       supplier->Obtain(memory.driver, kPage, a));
  EXPECT_EQ(driver.DescribePointer(begin)->device, 1);
  ASSERT_OK(supplier->Return(memory.driver, {begin, kPage}));
  EXPECT_EQ(driver.resources().segments, 0);
}

TEST_F(SegmentSupplierTest, PinnedMemoryStartsNoDeviceButTheRequests) {
  SimulatedDriver fresh;
  const CountedDriver counted(fresh, counters.driver_calls);
  const auto supplier = DriverSupplier(kHostDevice);
  ASSERT_OK_AND_ASSIGN(const Address begin,
                       supplier->Obtain(counted, kPage, {.device = 1}));
  EXPECT_EQ(fresh.resources().pinned_bytes, kPage);
  ASSERT_OK(supplier->Return(counted, {begin, kPage}));
  EXPECT_FALSE(fresh.IsActive(0));
}

TEST_F(SegmentSupplierTest, ACallersNullPointerMeansOutOfMemory) {
  const auto supplier =
      CallersSupplier(0, {.allocate = [](size_t, StreamRef) { return 0; },
                          .deallocate = [](Range, int) {}});
  EXPECT_THAT(supplier->Obtain(memory.driver, kPage, a),
              StatusIs(absl::StatusCode::kResourceExhausted));
}

class SegmentSourceTest : public RigTest {
 protected:
  Answer Supply(size_t room) {
    return source_.Supply(request_, room, parts.horizons).value();
  }
  // A block that fills its segment.
  Block* Grow() { return Perform(Supply(request_.fit.bytes).action).value(); }

  LaneSet lanes_{kDefaultPool, kLarge, Backing::kSegments, memory.blocks};
  SegmentSource source_{memory, lanes_, memory.supplier};
  Request request_ = {.lane = lanes_.For(TimelineOf(a)),
                      .stream = a,
                      .options = parts.options,
                      .fit = {.bytes = 4 * kMiB}};
};

TEST_F(SegmentSourceTest, NeverTakesMoreThanItsRoom) {
  EXPECT_TRUE(Supply(3 * kMiB).is_nothing());
  EXPECT_EQ(request_.needed_bytes, 4 * kMiB);
  ASSERT_NE(Grow(), nullptr);
  EXPECT_EQ(driver.resources().device_bytes, 4 * kMiB);
}

TEST_F(SegmentSourceTest, ARefusalIsNotedAndIsNoError) {
  driver.FailNextCall(SimulatedCall::kAllocateSegment,
                      absl::ResourceExhaustedError("full"));
  EXPECT_EQ(Grow(), nullptr);
  EXPECT_LT(request_.device_room, 4 * kMiB);
}

TEST_F(SegmentSourceTest, ASegmentThatIsNeverCommittedGoesBack) {
  ASSERT_OK(Supply(kGiB).action->Run(memory.driver));
  ASSERT_EQ(driver.resources().segments, 1);
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().segments, 0);
}

TEST_F(SegmentSourceTest, ReleasesASegmentOnlyWhenAllOfItIsIdle) {
  Block* low = Grow();
  low->state = Block::State::kLive;
  lanes_.idle().Put(memory.blocks.Split(low, 2 * kMiB), 0);
  EXPECT_EQ(source_.ReleaseIdle(SIZE_MAX), 0);
  lanes_.idle().Put(low, 0);
  EXPECT_EQ(source_.ReleaseIdle(SIZE_MAX), 4 * kMiB);
  EXPECT_TRUE(source_.empty());
}

TEST_F(SegmentSourceTest, TakesBackASegmentThatACaptureKeepsFromLeaving) {
  const Range range = lanes_.idle().Put(Grow(), 0)->range();
  source_.ReleaseIdle(SIZE_MAX);
  BeginCapture(a);
  ASSERT_OK(Flush());
  const Block* block = Supply(0).block;
  EndCapture(a);
  ASSERT_NE(block, nullptr);
  EXPECT_EQ(block->range(), range);
  ASSERT_OK(Flush());
  EXPECT_EQ(driver.resources().segments, 1);
  EXPECT_EQ(counters.reserved_bytes.current(), 4 * kMiB);
}

}  // namespace
}  // namespace blockyard::internal
