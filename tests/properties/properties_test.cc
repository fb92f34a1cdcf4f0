#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/properties/episode.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

TEST(RandomPrograms, BreakNoPromise) {
  Coverage coverage;
  for (uint64_t seed = 1; seed <= 100; ++seed) {
    ASSERT_OK(Play({.seed = seed}, coverage));
  }
  for (const char* reached :
       {"captures", "claims", "copies", "launches", "page moves", "refusals",
        "uses ordered by hand", "view reuses", "waits by a stream",
        "waits for an event", "waits for a device"}) {
    EXPECT_GE(coverage[reached], 20) << reached;
  }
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

auto IsAboutOrder() { return testing::ContainsRegex("race|before the host"); }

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
