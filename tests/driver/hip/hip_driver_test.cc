#include "driver/hip/hip_driver.h"

#include <hip/hip_runtime_api.h>

#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "allocator/allocator.h"
#include "base/status_macros.h"
#include "driver/open_kernels.h"
#include "driver/shared_library.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/driver/conformance.h"
#include "tests/driver/hip/hip_double.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver.h"

namespace blockyard::internal {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

constexpr const char* kDouble = "tests/driver/hip/libhip_double.so";
constexpr const char* kRocm7Double = "tests/driver/hip/libhip_7_double.so";

absl::StatusOr<std::unique_ptr<Driver>> OpenOnDouble(Driver& backend,
                                                     int major_version) {
  const char* path = major_version >= 7 ? kRocm7Double : kDouble;
  BLOCKYARD_ASSIGN_OR_RETURN(SharedLibrary library,
                             SharedLibrary::Open({path}));
  LibraryFunction<decltype(&ResetHipDouble)>(library, "ResetHipDouble")(
      &backend, major_version);
  return CreateHipDriver({.libraries = {path}});
}

DriverSpec DoubleSpec(int major_version) {
  struct Stack {
    SimulatedDriver backend;
    std::unique_ptr<Driver> driver;
  };
  return {
      "rocm_" + std::to_string(major_version),
      [major_version]() -> absl::StatusOr<OpenedDriver> {
        const auto stack = std::make_shared<Stack>();
        auto driver = OpenOnDouble(stack->backend, major_version);
        // Unavailable would skip the suite.
        if (!driver.ok()) return absl::InternalError(driver.status().message());
        stack->driver = *std::move(driver);
        BLOCKYARD_ASSIGN_OR_RETURN(auto kernels, OpenKernels(stack->backend));
        return OpenedDriver{
            {stack, stack->driver.get()}, std::move(kernels), &stack->backend};
      }};
}

INSTANTIATE_TEST_SUITE_P(Doubles, ConformanceTest,
                         testing::Values(DoubleSpec(5), DoubleSpec(6),
                                         DoubleSpec(7)),
                         testing::PrintToStringParamName());

TEST(HipDriverTest, MissingLibraryIsNamed) {
  EXPECT_THAT(CreateHipDriver({.libraries = {"libabsent.so.1"}}),
              StatusIs(StatusCode::kUnavailable, HasSubstr("libabsent.so.1")));
}

TEST(HipDriverTest, LibraryThatLacksCallsIsRefusedWithTheMinimum) {
  EXPECT_THAT(CreateHipDriver({.libraries = {"libm.so.6"}}),
              StatusIs(StatusCode::kUnavailable, HasSubstr("ROCm 5.2")));
}

TEST(HipDriverTest, RealRuntimeHasEveryCallAndReportsNoDevice) {
  const auto runtime = SharedLibrary::Open(HipDriverOptions().libraries);
  if (!runtime.ok()) GTEST_SKIP() << runtime.status().message();
  const auto driver = CreateHipDriver();
  if (driver.ok()) GTEST_SKIP() << "this machine has an AMD GPU";
  EXPECT_THAT(driver, StatusIs(StatusCode::kUnavailable,
                               HasSubstr("hipErrorNoDevice")));
}

TEST(HipDriverTest, FailedCallLeavesTheCurrentDeviceAndNoLastError) {
  SimulatedDriver backend;
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(backend, 6));
  ASSERT_OK_AND_ASSIGN(SharedLibrary library, SharedLibrary::Open({kDouble}));
  const LibraryFunction<decltype(&hipGetLastError)> last_error(
      library, "hipGetLastError");

  EXPECT_THAT(driver->AllocateSegment(1, 100 * kGiB),
              StatusIs(StatusCode::kResourceExhausted, HasSubstr("hipMalloc")));
  EXPECT_EQ(driver->CurrentDevice(), 0);
  EXPECT_EQ(last_error(), hipSuccess);
}

TEST(HipDriverTest, AnEventThatMayBeUnfinishedIsNeverRecordedAgain) {
  SimulatedDriver backend;
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(backend, 6));
  ASSERT_OK_AND_ASSIGN(const EventHandle event, driver->CreateEvent(0));
  ASSERT_OK(driver->RecordEvent(event, {}));
  ASSERT_THAT(driver->IsEventDone(0, event), IsOkAndHolds(true));
  ASSERT_OK(driver->RecordEvent(event, {}));
  EXPECT_EQ(backend.call_count(SimulatedCall::kCreateEvent), 1);

  ASSERT_OK(driver->RecordEvent(event, {}));
  EXPECT_EQ(backend.call_count(SimulatedCall::kCreateEvent), 2);
  ASSERT_OK(driver->DestroyEvent(0, event));
  EXPECT_EQ(backend.resources().events, 0);
}

class HipEventTest : public DriverTest {
 protected:
  // Records an event, begins a capture on its stream, and asks about it.
  void ExpectCaptureIsSpared(StreamRef stream) {
    ASSERT_OK_AND_ASSIGN(const EventHandle seen, driver().CreateEvent(0));
    ASSERT_OK_AND_ASSIGN(const EventHandle unseen, driver().CreateEvent(0));
    ASSERT_OK(driver().RecordEvent(seen, stream));
    ASSERT_OK(driver().RecordEvent(unseen, stream));
    ASSERT_THAT(driver().IsEventDone(0, seen), IsOkAndHolds(true));
    ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kRelaxed));
    std::thread([&] {
      EXPECT_THAT(driver().IsEventDone(0, seen), IsOkAndHolds(true));
      EXPECT_OK(driver().SynchronizeEvent(0, seen));
      EXPECT_THAT(driver().IsEventDone(0, unseen), IsOkAndHolds(false));
      EXPECT_THAT(driver().SynchronizeEvent(0, unseen),
                  StatusIs(StatusCode::kFailedPrecondition));
    }).join();
    EXPECT_OK(kernels().EndCapture(stream));
    EXPECT_THAT(driver().IsEventDone(0, unseen), IsOkAndHolds(true));
  }
};

TEST_P(HipEventTest, AnEventIsLeftAloneWhileItsStreamCaptures) {
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver().CreateStream(0, {}));
  ExpectCaptureIsSpared(stream);
  ExpectCaptureIsSpared({0, ToPointer(StreamRef::kPerThreadHandle)});
}

TEST_P(HipEventTest, AnEventOutlivesItsStream) {
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver().CreateStream(0, {}));
  ASSERT_OK_AND_ASSIGN(const EventHandle event, driver().CreateEvent(0));
  ASSERT_OK(kernels().Delay(stream, absl::Seconds(1)));
  ASSERT_OK(driver().RecordEvent(event, stream));
  ASSERT_OK(driver().DestroyStream(stream));
  EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(false));
  EXPECT_OK(driver().SynchronizeEvent(0, event));
  EXPECT_THAT(driver().IsEventDone(0, event), IsOkAndHolds(true));
}

TEST_P(HipEventTest, AMissSparesTheCaptureOfAStreamThatABlockWaitsFor) {
  Allocator allocator(driver());
  ASSERT_OK_AND_ASSIGN(const StreamRef reader, allocator.CreateStream(0));
  ASSERT_OK_AND_ASSIGN(const Address block, allocator.Allocate(64 * kMiB, {}));
  ASSERT_OK(kernels().Delay(reader, absl::Seconds(1)));
  ASSERT_OK(allocator.RecordStream(block, reader.handle));
  ASSERT_OK(allocator.Free(block));
  // This miss leaves an unfinished event on the reader.
  ASSERT_OK(allocator.Allocate(64 * kMiB, {}));

  ASSERT_OK(kernels().BeginCapture(reader, CaptureMode::kGlobal));
  EXPECT_THAT(allocator.Allocate(64 * kMiB, {}),
              IsOkAndHolds(testing::Ne(block)));
  EXPECT_OK(allocator.Allocate(64 * kMiB, reader));
  EXPECT_OK(kernels().EndCapture(reader));

  ASSERT_OK(driver().SynchronizeStream(reader));
  EXPECT_THAT(allocator.Allocate(64 * kMiB, {}), IsOkAndHolds(block));
}

INSTANTIATE_TEST_SUITE_P(Doubles, HipEventTest,
                         testing::Values(DoubleSpec(6), DoubleSpec(7)),
                         testing::PrintToStringParamName());

TEST(HipDriverTest, WithStreamIdsAnUndeclaredStreamReusesItsBlock) {
  SimulatedDriver backend;
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(backend, 7));
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver->CreateStream(0, {}));
  Allocator allocator(*driver);
  for (int round = 0; round < 100; ++round) {
    ASSERT_OK_AND_ASSIGN(const Address block, allocator.Allocate(kGiB, stream));
    ASSERT_OK(allocator.Free(block));
  }
  EXPECT_EQ(backend.resources().segments, 1);
  EXPECT_EQ(backend.call_count(SimulatedCall::kSynchronizeDevice), 0);
}

}  // namespace
}  // namespace blockyard::internal
