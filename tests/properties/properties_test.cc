#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap.h"
#include "allocator/heap/heap_services.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/properties/episode.h"
#include "tests/properties/event_checker.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

TEST(RandomPrograms, BreakNoPromise) {
  Coverage coverage;
  for (uint64_t seed = 1; seed <= 250; ++seed) {
    ASSERT_OK(Play({.seed = seed}, coverage));
  }
  for (const char* reached : {"aligned blocks",
                              "aligned stitched blocks",
                              "trims",
                              "captures",
                              "claims",
                              "copies",
                              "device fences",
                              "launches",
                              "observers",
                              "reads of another graph's pool",
                              "page moves",
                              "pauses",
                              "refused resumes",
                              "refusals",
                              "spills",
                              "unspills",
                              "uses ordered by hand",
                              "view reuses",
                              "waits by a stream",
                              "waits for an event",
                              "waits for a device"}) {
    EXPECT_GE(coverage[reached], 20) << reached;
  }
  EXPECT_GT(coverage["stand-ins"], 0);
}

TEST(TheCheckOfInvariants, NoticesARecordThatIsWrong) {
  SimulatedDriver driver;
  HeapServices services(driver);
  ASSERT_OK_AND_ASSIGN(const DeviceInfo info, driver.Describe(0));
  Heap heap(driver, 0, info, {}, services);
  ASSERT_OK_AND_ASSIGN(const BlockInfo live,
                       heap.Allocate(1000, {}, kDefaultPool));
  Block& block = *services.addresses.Find(live.range.begin);
  for (size_t* field : {&block.bytes, &block.requested_bytes,
                        &block.right->address, &block.right->idle_head}) {
    ++*field;
    EXPECT_THAT(heap.CheckInvariants(), StatusIs(absl::StatusCode::kInternal));
    --*field;
    EXPECT_OK(heap.CheckInvariants());
  }
}

TEST(TheEventChecker, NoticesEventsOutOfOrder) {
  using enum Event::Kind;
  const auto play = [](std::initializer_list<Event::Kind> kinds) {
    EventChecker checker;
    absl::Status status;
    for (const Event::Kind kind : kinds)
      status.Update(checker.Hear({.kind = kind, .range = {kMiB, kMiB}}));
    return status.ok();
  };
  EXPECT_TRUE(play({kReserve, kAllocate, kRecord, kFree, kRelease}));
  EXPECT_FALSE(play({kAllocate, kReserve}));
  EXPECT_FALSE(play({kRelease, kReserve}));
  EXPECT_FALSE(play({kReserve, kReserve}));
  EXPECT_FALSE(play({kReserve, kAllocate, kAllocate}));
  EXPECT_FALSE(play({kReserve, kAllocate, kRelease}));
  EXPECT_FALSE(play({kReserve, kAllocate, kFree, kFree}));
}

// What the oracle says first when the driver tells `lie`.
std::string Complaint(Lie lie) {
  Coverage coverage;
  absl::Status status;
  for (uint64_t seed = 1; seed <= 200 && status.ok(); ++seed) {
    status = Play({.seed = seed, .lie = lie}, coverage);
  }
  return std::string(status.message());
}

auto IsAboutOrder() {
  return testing::ContainsRegex("race|before the host|host has not seen end");
}

TEST(TheOracle, NoticesReuseBeforeAnEventIsDone) {
  EXPECT_THAT(Complaint(Lie::kEventsAreAlwaysDone), IsAboutOrder());
}

TEST(TheOracle, NoticesAnEventThatCoversNothing) {
  EXPECT_THAT(Complaint(Lie::kEventsAreNotRecorded), IsAboutOrder());
}

TEST(TheOracle, NoticesAMissingWaitByAStream) {
  EXPECT_THAT(Complaint(Lie::kStreamsDoNotWait), IsAboutOrder());
}

TEST(TheOracle, NoticesAMissingWaitForTheDevice) {
  EXPECT_THAT(Complaint(Lie::kDevicesAreNotWaitedFor), IsAboutOrder());
}

TEST(TheOracle, NoticesAStreamMistakenForAnEarlierOne) {
  EXPECT_THAT(Complaint(Lie::kStreamIdsAreHandles), IsAboutOrder());
}

TEST(TheOracle, NoticesMemoryTakenFromAGraph) {
  EXPECT_THAT(Complaint(Lie::kGraphsEndAtOnce),
              testing::AnyOf(IsAboutOrder(), testing::HasSubstr("unmapped")));
}

TEST(TheOracle, NoticesAnOverlookedCapture) {
  EXPECT_THAT(Complaint(Lie::kNoStreamCaptures), testing::HasSubstr("capture"));
}

TEST(TheOracle, NoticesACallThatACaptureForbids) {
  EXPECT_THAT(Complaint(Lie::kCaptureModeStaysStrict),
              testing::HasSubstr("capture"));
}

TEST(TheOracle, NoticesPagesThatAPeerCannotReach) {
  EXPECT_THAT(Complaint(Lie::kPeersGetNoAccess),
              testing::HasSubstr("no access"));
}

TEST(TheOracle, NoticesALeak) {
  EXPECT_THAT(Complaint(Lie::kSegmentsAreNotFreed),
              testing::ContainsRegex("reserved bytes|memory taken|bytes left"));
}

TEST(TheOracle, NoticesANeedlessRefusal) {
  EXPECT_THAT(Complaint(Lie::kDeviceIsSometimesFull),
              testing::HasSubstr("were refused"));
}

}  // namespace
}  // namespace blockyard::internal
