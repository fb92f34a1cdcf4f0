// Things that happen in the middle of a driver call, and streams that the
// driver will not answer for.

#include <cstddef>
#include <functional>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "allocator/allocator.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

class MeddlingDriver : public SimulatedDriver {
 public:
  // The next `call` returns only after another thread has run `meanwhile`.
  void During(SimulatedCall call, std::function<void()> meanwhile) {
    call_ = call;
    meanwhile_ = std::move(meanwhile);
  }
  bool has_meddled() const { return meanwhile_ == nullptr; }
  // Nobody may wait for the events of `stream`, as on ROCm while it captures.
  void RefuseWaitsFor(StreamRef stream) { unawaitable_ = stream.handle; }
  // As when the context of `stream` is destroyed.
  void Kill(StreamRef stream) { dead_ = stream.handle; }

  absl::StatusOr<Address> AllocateSegment(int device, size_t bytes) override {
    Meddle(SimulatedCall::kAllocateSegment);
    return SimulatedDriver::AllocateSegment(device, bytes);
  }
  absl::StatusOr<PageHandle> CreatePage(int device, size_t bytes) override {
    Meddle(SimulatedCall::kCreatePage);
    return SimulatedDriver::CreatePage(device, bytes);
  }
  absl::Status MapPage(int device, Range range, PageHandle page) override {
    Meddle(SimulatedCall::kMapPage);
    return SimulatedDriver::MapPage(device, range, page);
  }
  absl::StatusOr<CaptureState> QueryCapture(StreamRef stream) override {
    if (stream.handle == dead_) return InjectedError();
    return SimulatedDriver::QueryCapture(stream);
  }
  absl::Status RecordEvent(EventHandle event, StreamRef stream) override {
    if (stream.handle == dead_) return InjectedError();
    refused_.erase(event);
    if (stream.handle == unawaitable_) refused_.insert(event);
    return SimulatedDriver::RecordEvent(event, stream);
  }
  absl::Status WaitForEvent(StreamRef stream, EventHandle event) override {
    if (refused_.contains(event)) return InjectedError();
    return SimulatedDriver::WaitForEvent(stream, event);
  }
  absl::Status SynchronizeEvent(int device, EventHandle event) override {
    if (refused_.contains(event)) return InjectedError();
    return SimulatedDriver::SynchronizeEvent(device, event);
  }

 private:
  void Meddle(SimulatedCall call) {
    if (call == call_ && meanwhile_ != nullptr)
      std::thread(std::exchange(meanwhile_, nullptr)).join();
  }

  SimulatedCall call_ = {};
  std::function<void()> meanwhile_;
  // These start as no stream's handle.
  void* unawaitable_ = this;
  void* dead_ = this;
  std::set<EventHandle> refused_;
};

class Interference : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_THAT(driver_.violations(), testing::IsEmpty());
  }

  // Allocates a block and writes it.
  Range Use(Allocator& allocator, size_t bytes, StreamRef stream = {}) {
    const absl::StatusOr<Address> address = allocator.Allocate(bytes, stream);
    EXPECT_OK(address);
    if (!address.ok()) return {};
    EXPECT_OK(driver_.kernels().Stamp(stream, {*address, bytes}, 1));
    return {*address, bytes};
  }

  // Under a limit of 96 MiB, only moved pages can then serve 64 MiB.
  void LeaveTwoHoles(Allocator& allocator) {
    std::vector<Range> blocks(3);
    for (Range& block : blocks) block = Use(allocator, 32 * kMiB);
    EXPECT_OK(allocator.Free(blocks[0].begin));
    EXPECT_OK(allocator.Free(blocks[2].begin));
  }

  MeddlingDriver driver_;
};

TEST_F(Interference, AHitSucceedsWhileAnotherThreadIsGettingMemory) {
  for (const auto& [backing, call] :
       {std::pair(Backing::kPages, SimulatedCall::kCreatePage),
        std::pair(Backing::kPages, SimulatedCall::kMapPage),
        std::pair(Backing::kSegments, SimulatedCall::kAllocateSegment)}) {
    Allocator allocator(driver_, {.backing = backing});
    const Address cached = Use(allocator, kKiB).begin;
    ASSERT_OK(allocator.Free(cached));
    driver_.During(call, [&] {
      EXPECT_THAT(allocator.Allocate(kKiB, {}), IsOkAndHolds(cached));
      EXPECT_OK(allocator.Free(cached));
    });
    Use(allocator, kGiB);
    EXPECT_TRUE(driver_.has_meddled());
  }
}

TEST_F(Interference, PeerAccessThatChangesDuringAMappingHoldsForIt) {
  for (const bool moves : {false, true}) {
    for (const bool allowed : {true, false}) {
      SCOPED_TRACE(testing::Message()
                   << "moves " << moves << ", allowed " << allowed);
      Allocator allocator(driver_,
                          {.limit = {96 * kMiB}, .page_size = 2 * kMiB});
      ASSERT_OK(allocator.SetPageAccess(0, 1, !allowed));
      if (moves) LeaveTwoHoles(allocator);
      driver_.During(SimulatedCall::kMapPage, [&] {
        EXPECT_OK(allocator.SetPageAccess(0, 1, allowed));
      });
      ASSERT_OK(driver_.SynchronizeDevice(0));
      ASSERT_OK_AND_ASSIGN(const Address block,
                           allocator.Allocate(64 * kMiB, {}));
      ASSERT_TRUE(driver_.has_meddled());

      EXPECT_EQ(
          driver_.kernels().Stamp({.device = 1}, {block, 64 * kMiB}, 2).ok(),
          allowed);
      EXPECT_EQ(driver_.TakeViolations().empty(), allowed);
      ASSERT_OK(driver_.SynchronizeDevice(1));
    }
  }
}

TEST_F(Interference, AFreeThatFailsIsNotHeard) {
  Allocator allocator(driver_);
  ASSERT_OK_AND_ASSIGN(const StreamRef dead, allocator.CreateStream(0));
  const Range block = Use(allocator, kMiB);
  int events = 0;
  ASSERT_OK(allocator.AddObserver(
      {[](void* count, const Event& /*event*/) { ++*static_cast<int*>(count); },
       &events}));
  driver_.Kill(dead);
  EXPECT_FALSE(allocator.FreeOnStream(block.begin, dead.handle).ok());
  EXPECT_EQ(events, 0);
  EXPECT_OK(allocator.Free(block.begin));
  EXPECT_EQ(events, 1);
}

TEST_F(Interference, ARequestPassesOverAStreamThatCannotBeWaitedFor) {
  for (const bool waits_on_host : {false, true}) {
    Allocator allocator(driver_,
                        {.backing = Backing::kSegments, .limit = {64 * kMiB}});
    // Another thread's capture moves the waits to the host, and a capture under
    // way rules out a wait for the device.
    if (waits_on_host)
      std::thread([&] { EXPECT_OK(allocator.BeginCapture(0)); }).join();
    else
      ASSERT_OK(allocator.BeginCapture(0));
    std::vector<Range> blocks;
    for (int i = 0; i < 2; ++i) {
      ASSERT_OK_AND_ASSIGN(const StreamRef stream, allocator.CreateStream(0));
      if (i == 0) driver_.RefuseWaitsFor(stream);
      ASSERT_OK(driver_.kernels().Delay(stream, absl::Seconds(1)));
      blocks.push_back(Use(allocator, 32 * kMiB, stream));
    }
    for (const Range block : blocks) ASSERT_OK(allocator.Free(block.begin));
    EXPECT_EQ(Use(allocator, 32 * kMiB), blocks[1]);
    driver_.RefuseWaitsFor({.handle = this});
  }
}

TEST_F(Interference, ADeclaredStreamThatHasDiedStrandsNoMemory) {
  ASSERT_OK_AND_ASSIGN(const StreamRef dead, driver_.CreateStream(0, {}));
  Allocator allocator(driver_, {.handover = Handover::kAllStreams});
  ASSERT_OK(allocator.DeclareStream(dead, /*announced=*/false));
  ASSERT_OK(allocator.Free(Use(allocator, 64 * kMiB, dead).begin));
  driver_.Kill(dead);

  // Each handover now needs word of the dead stream.
  for (int round = 0; round < 100; ++round) {
    ASSERT_OK_AND_ASSIGN(const StreamRef stream, allocator.CreateStream(0));
    ASSERT_OK(allocator.Free(Use(allocator, 64 * kMiB, stream).begin));
    ASSERT_OK(allocator.DestroyStream(stream.handle));
  }
  EXPECT_LE(allocator.Stats(0)->reserved_bytes.peak(), kGiB);
  EXPECT_OK(allocator.EmptyCache(0));
  EXPECT_EQ(allocator.Stats(0)->reserved_bytes.current(), 0);
  EXPECT_OK(allocator.RetireStream(dead.handle));
}

}  // namespace
}  // namespace blockyard::internal
