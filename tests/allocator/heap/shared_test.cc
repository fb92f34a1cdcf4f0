// What the heaps of one allocator share.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <new>
#include <vector>

#include "absl/status/status.h"
#include "allocator/heap/heap.h"
#include "allocator/heap_table.h"
#include "allocator/observers.h"
#include "allocator/options.h"
#include "allocator/stream_registry.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

auto IsInvalid() { return StatusIs(absl::StatusCode::kInvalidArgument); }

// An observer that counts what it hears, and then calls `then`.
struct Listener {
  Observer observer() {
    return {[](void* context, const Event& /*event*/) {
              Listener& listener = *static_cast<Listener*>(context);
              ++listener.heard;
              if (listener.then) listener.then();
            },
            this};
  }

  int heard = 0;
  std::function<void()> then;
};

class ObserversTest : public testing::Test {
 protected:
  ObserversTest() {
    EXPECT_OK(observers_.Add(first_.observer()));
    EXPECT_OK(observers_.Add(second_.observer()));
  }

  Listener first_;
  Listener second_;
  Observers observers_;
};

TEST_F(ObserversTest, ARemovedObserverHearsNoMore) {
  ASSERT_OK(observers_.Remove(first_.observer()));
  observers_.Notify({});
  EXPECT_EQ(first_.heard, 0);
  EXPECT_EQ(second_.heard, 1);
  EXPECT_THAT(observers_.Remove(first_.observer()), IsInvalid());
}

TEST_F(ObserversTest, AnExceptionKeepsNoOtherObserverFromHearing) {
  first_.then = [] { throw std::bad_alloc(); };
  EXPECT_TRUE(observers_.Notify({}) != nullptr);
  EXPECT_EQ(second_.heard, 1);
}

TEST_F(ObserversTest, ANestedTellingRepeatsNoEvent) {
  const std::vector<Event> events(3);
  std::atomic<size_t> progress = 0;
  first_.then = [&] { observers_.NotifyOnce(events, progress); };
  observers_.NotifyOnce(events, progress);
  EXPECT_EQ(first_.heard, 3);
  EXPECT_EQ(second_.heard, 3);
}

TEST_F(ObserversTest, AFullTableRefusesMoreUntilOneIsRemoved) {
  absl::Status status;
  for (int i = 0; i < 1000 && status.ok(); ++i) {
    status = observers_.Add(first_.observer());
  }
  EXPECT_THAT(status, IsInvalid());
  ASSERT_OK(observers_.Remove(second_.observer()));
  EXPECT_OK(observers_.Add(first_.observer()));
}

class HeapTableTest : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_THAT(driver_.violations(), testing::IsEmpty());
  }

  Heap& HeapOf(int device) { return *heaps_.Get(device).value(); }

  SimulatedDriver driver_;
  HeapTable heaps_{driver_, {.page_size = 2 * kMiB}};
};

TEST_F(HeapTableTest, MakesOneHeapForADeviceWhenItIsFirstAskedFor) {
  EXPECT_EQ(heaps_.Existing(1), nullptr);
  const Heap* heap = &HeapOf(1);
  EXPECT_EQ(&HeapOf(1), heap);
  EXPECT_EQ(heaps_.Existing(0), nullptr);
  EXPECT_EQ(HeapOf(kHostDevice).device(), kHostDevice);
}

TEST_F(HeapTableTest, RefusesADeviceThatDoesNotExist) {
  HeapOf(kHostDevice);
  for (const int device : {-1, driver_.device_count()}) {
    EXPECT_THAT(heaps_.Get(device), StatusIs(absl::StatusCode::kOutOfRange));
    EXPECT_EQ(heaps_.Existing(device), nullptr);
  }
}

TEST_F(HeapTableTest, OptionsReachPresentAndFutureHeaps) {
  HeapOf(0);
  ASSERT_OK(heaps_.Configure("limit:1GiB"));
  EXPECT_EQ(HeapOf(0).Stats().limit_bytes, kGiB);
  EXPECT_EQ(heaps_.StatsOfUnused(1).value().limit_bytes, kGiB);
  EXPECT_EQ(HeapOf(1).Stats().limit_bytes, kGiB);
}

TEST_F(HeapTableTest, OneBadOptionLeavesAllAsTheyWere) {
  EXPECT_FALSE(heaps_.Configure("limit:1GiB,backing:segments").ok());
  EXPECT_EQ(heaps_.options().limit, Limit());
}

TEST_F(HeapTableTest, GivesEverythingBackWhenItIsDestroyed) {
  {
    HeapTable heaps(driver_, {});
    const StreamRef stream = StreamRegistry(heaps).Create(0, {}, false).value();
    ASSERT_OK(heaps.Get(0).value()->Allocate(kMiB, stream, kDefaultPool));
  }
  EXPECT_EQ(driver_.resources(), SimulatedResources());
}

class StreamRegistryTest : public HeapTableTest {
 protected:
  bool HeapKnows(StreamRef stream) {
    return std::ranges::any_of(
        HeapOf(stream.device).TakeSnapshot().streams,
        [&](const auto& met) { return met.stream == stream && met.known; });
  }

  StreamRegistry registry_{heaps_};
  const StreamRef foreign_ = driver_.CreateStream(1, {}).value();
};

TEST_F(StreamRegistryTest, AHeapKnowsAStreamFromDeclaringToRetiring) {
  EXPECT_FALSE(HeapKnows(foreign_));
  ASSERT_OK(registry_.Declare(foreign_, false));
  EXPECT_TRUE(HeapKnows(foreign_));
  ASSERT_OK(registry_.Retire(foreign_.handle));
  EXPECT_FALSE(HeapKnows(foreign_));
}

TEST_F(StreamRegistryTest, AHeapThatIsMadeLaterKnowsTheStreamToo) {
  ASSERT_OK(registry_.Declare(foreign_, false));
  EXPECT_TRUE(HeapKnows(foreign_));
}

TEST_F(StreamRegistryTest, RefusesTheWrongDeviceAndThePerThreadStream) {
  EXPECT_THAT(registry_.Declare({0, foreign_.handle}, false), IsInvalid());
  EXPECT_THAT(
      registry_.Declare({0, ToPointer(StreamRef::kPerThreadHandle)}, false),
      IsInvalid());
}

TEST_F(StreamRegistryTest, DestroysOnlyItsOwnStreamsAndRetiresOnlyOthers) {
  ASSERT_OK_AND_ASSIGN(const StreamRef own, registry_.Create(0, {}, false));
  ASSERT_OK(registry_.Declare(foreign_, false));
  EXPECT_THAT(registry_.Destroy(foreign_.handle), IsInvalid());
  EXPECT_THAT(registry_.Retire(own.handle), IsInvalid());
  EXPECT_OK(registry_.Destroy(own.handle));
  EXPECT_THAT(registry_.Destroy(own.handle), IsInvalid());
}

TEST_F(StreamRegistryTest, AFailedDestructionCanBeRepeated) {
  ASSERT_OK_AND_ASSIGN(const StreamRef own, registry_.Create(0, {}, false));
  driver_.FailNextCall(SimulatedCall::kDestroyStream);
  EXPECT_FALSE(registry_.Destroy(own.handle).ok());
  EXPECT_OK(registry_.Destroy(own.handle));
}

TEST_F(StreamRegistryTest, OnlyADefaultStreamTakesTheDeviceThatIsGiven) {
  EXPECT_EQ(registry_.Locate(foreign_.handle, 0).value().device, 1);
  EXPECT_EQ(registry_.Locate(nullptr, 1).value().device, 1);
}

TEST_F(StreamRegistryTest, AnnouncedCapturesNestAndMustMatch) {
  ASSERT_OK(registry_.BeginCapture(0));
  ASSERT_OK(registry_.BeginCapture(0));
  ASSERT_OK(registry_.EndCapture(0));
  EXPECT_TRUE(heaps_.services().captures.IsAnnounced(0));
  ASSERT_OK(registry_.EndCapture(0));
  EXPECT_THAT(registry_.EndCapture(0),
              StatusIs(absl::StatusCode::kFailedPrecondition));
}

}  // namespace
}  // namespace blockyard::internal
