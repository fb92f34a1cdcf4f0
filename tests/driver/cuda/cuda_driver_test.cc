#include "driver/cuda/cuda_driver.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "base/status_macros.h"
#include "driver/open_kernels.h"
#include "driver/shared_library.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/driver/conformance.h"
#include "tests/driver/cuda/cuda_double.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver.h"

namespace blockyard::internal {
namespace {

using absl::StatusCode;
using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kDouble = "tests/driver/cuda/libcuda_double.so";
constexpr const char* kCuda11Double = "tests/driver/cuda/libcuda_11_double.so";
constexpr size_t kPageBytes = SimulatedOptions::kPageGranularity;

absl::StatusOr<std::unique_ptr<Driver>> OpenOnDouble(
    CudaDouble& state, const std::string& path = kDouble) {
  BLOCKYARD_ASSIGN_OR_RETURN(SharedLibrary library,
                             SharedLibrary::Open({path}));
  LibraryFunction<decltype(&ResetCudaDouble)>(library,
                                              "ResetCudaDouble")(&state);
  return CreateCudaDriver({.library = path});
}

DriverSpec DoubleSpec(std::string name, const char* path) {
  struct Stack {
    SimulatedDriver backend;
    CudaDouble state = {.backend = &backend};
    std::unique_ptr<Driver> driver;
  };
  return {
      std::move(name), [path]() -> absl::StatusOr<OpenedDriver> {
        const auto stack = std::make_shared<Stack>();
        auto driver = OpenOnDouble(stack->state, path);
        // Unavailable would skip the suite.
        if (!driver.ok()) return absl::InternalError(driver.status().message());
        stack->driver = *std::move(driver);
        BLOCKYARD_ASSIGN_OR_RETURN(auto kernels, OpenKernels(stack->backend));
        return OpenedDriver{
            {stack, stack->driver.get()}, std::move(kernels), &stack->backend};
      }};
}

INSTANTIATE_TEST_SUITE_P(Doubles, ConformanceTest,
                         testing::Values(DoubleSpec("cuda_12", kDouble),
                                         DoubleSpec("cuda_11", kCuda11Double)),
                         testing::PrintToStringParamName());

class CudaDriverTest : public testing::Test {
 protected:
  SimulatedDriver backend_;
  CudaDouble state_ = {.backend = &backend_};
};

TEST_F(CudaDriverTest, MissingLibraryIsNamed) {
  EXPECT_THAT(CreateCudaDriver({.library = "libabsent.so.1"}),
              StatusIs(StatusCode::kUnavailable, HasSubstr("libabsent.so.1")));
}

TEST_F(CudaDriverTest, ListsTheProcessesThatNvmlKnowsTheMemoryOf) {
  ASSERT_OK(OpenOnDouble(state_));
  const auto processes = [](const char* nvml, int device) {
    return CreateCudaDriver({.library = kDouble, .nvml_library = nvml})
        .value()
        ->ListProcesses(device);
  };
  constexpr const char* kNvml = "tests/driver/cuda/libnvml_double.so";
  EXPECT_THAT(processes(kNvml, 1),
              testing::ElementsAre(testing::FieldsAre(41, 1000),
                                   testing::FieldsAre(43, 3000)));
  EXPECT_THAT(processes(kNvml, 0), testing::IsEmpty());
  EXPECT_THAT(processes("libabsent.so.1", 1), testing::IsEmpty());
  EXPECT_THAT(processes(kDouble, 1), testing::IsEmpty());
}

TEST_F(CudaDriverTest, LibraryOfAnotherKindIsRefused) {
  EXPECT_THAT(CreateCudaDriver({.library = "libm.so.6"}),
              StatusIs(StatusCode::kUnavailable, HasSubstr("cuInit")));
}

TEST_F(CudaDriverTest, DriverWithoutDevicesIsUnavailable) {
  state_.backend = nullptr;
  EXPECT_THAT(
      OpenOnDouble(state_),
      StatusIs(StatusCode::kUnavailable, HasSubstr("CUDA_ERROR_NO_DEVICE")));
}

TEST_F(CudaDriverTest, OldDriverIsRefusedWithBothVersions) {
  state_.version = 11030;
  EXPECT_THAT(OpenOnDouble(state_),
              StatusIs(StatusCode::kUnavailable,
                       AllOf(HasSubstr("11.3"), HasSubstr("11.4"))));
}

TEST_F(CudaDriverTest, OldestDriverLacksOnlyStreamIdsAndDeviceEvents) {
  state_.version = 11040;
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_, kCuda11Double));
  ASSERT_OK_AND_ASSIGN(const DeviceInfo info, driver->Describe(0));
  EXPECT_FALSE(info.has_stream_ids);
  EXPECT_FALSE(info.has_device_events);
  EXPECT_TRUE(info.has_graph_lifetimes);
  EXPECT_EQ(info.page_granularity, kPageBytes);
  EXPECT_THAT(driver->StreamId({}), StatusIs(StatusCode::kUnimplemented));
}

TEST_F(CudaDriverTest, DeviceWithoutVirtualMemoryHasNoPages) {
  SimulatedDriver backend({.has_virtual_memory = false});
  state_.backend = &backend;
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  ASSERT_OK_AND_ASSIGN(const DeviceInfo info, driver->Describe(0));
  EXPECT_EQ(info.page_granularity, 0);
  EXPECT_THAT(driver->CreatePage(0, kPageBytes),
              StatusIs(StatusCode::kUnimplemented));
}

TEST_F(CudaDriverTest, OnlyTheNamedDeviceIsActivated) {
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  ASSERT_OK(driver->Describe(0));
  ASSERT_OK_AND_ASSIGN(const Address pinned, driver->AllocatePinned(1, kKiB));
  ASSERT_OK_AND_ASSIGN(const PointerInfo info, driver->DescribePointer(pinned));

  EXPECT_EQ(info.device_address, pinned);
  EXPECT_EQ(driver->CurrentDevice(), std::nullopt);
  EXPECT_FALSE(driver->IsActive(0));
  EXPECT_FALSE(backend_.IsActive(0));
  EXPECT_TRUE(backend_.IsActive(1));
}

TEST_F(CudaDriverTest, DeviceThatOtherCodeStartedIsActive) {
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  ASSERT_OK(backend_.QueryMemory(1));
  EXPECT_TRUE(driver->IsActive(1));
}

TEST_F(CudaDriverTest, FailedCallLeavesTheCurrentDevice) {
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  ASSERT_OK(driver->SetCurrentDevice(0));
  EXPECT_THAT(
      driver->AllocateSegment(1, 100 * kGiB),
      StatusIs(StatusCode::kResourceExhausted, HasSubstr("cuMemAlloc")));
  EXPECT_EQ(driver->CurrentDevice(), 0);
}

TEST_F(CudaDriverTest, PagesKeepEveryAbilityThatIsNotRefused) {
  for (const bool refuses_rdma : {false, true}) {
    for (const bool refuses_export : {false, true}) {
      state_.refuses_rdma = refuses_rdma;
      state_.refuses_export = refuses_export;
      ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
      ASSERT_OK(driver->CreatePage(0, kPageBytes));
      EXPECT_EQ(state_.page_is_rdma, !refuses_rdma);
      EXPECT_EQ(state_.page_is_exportable, !refuses_export);
    }
  }
}

TEST_F(CudaDriverTest, RefusalOfPagesIsRemembered) {
  state_.refuses_rdma = true;
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  ASSERT_OK(driver->CreatePage(0, kPageBytes));
  state_.page_attempts = 0;
  ASSERT_OK(driver->CreatePage(0, kPageBytes));
  EXPECT_EQ(state_.page_attempts, 1);
}

TEST_F(CudaDriverTest, BadOrHugePageDoesNotMakeLaterPagesPlainer) {
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  EXPECT_THAT(driver->CreatePage(0, 1), StatusIs(StatusCode::kInvalidArgument));
  EXPECT_THAT(driver->CreatePage(0, 100 * kGiB),
              StatusIs(StatusCode::kResourceExhausted));
  ASSERT_OK(driver->CreatePage(0, kPageBytes));
  EXPECT_TRUE(state_.page_is_rdma);
  EXPECT_TRUE(state_.page_is_exportable);
}

TEST_F(CudaDriverTest, CopyThatIsRefusedBetweenDevicesBecomesAPeerCopy) {
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  ASSERT_OK_AND_ASSIGN(const Address from, driver->AllocateSegment(0, kKiB));
  ASSERT_OK_AND_ASSIGN(const Address to, driver->AllocateSegment(1, kKiB));
  EXPECT_OK(driver->Copy(to, from, kKiB, CopyKind::kInferred, {}));
  EXPECT_EQ(backend_.call_count(SimulatedCall::kCopyPeer), 1);
}

TEST_F(CudaDriverTest, GraphCallbackThatCannotBeAttachedNeverRuns) {
  ASSERT_OK_AND_ASSIGN(auto driver, OpenOnDouble(state_));
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver->CreateStream(0, {}));
  ASSERT_OK(backend_.kernels().BeginCapture(stream, CaptureMode::kGlobal));
  backend_.FailNextCall(SimulatedCall::kOnGraphDestroyed);
  bool ran = false;
  EXPECT_FALSE(driver->OnGraphDestroyed(stream, [&ran] { ran = true; }).ok());
  EXPECT_FALSE(ran);
}

}  // namespace
}  // namespace blockyard::internal
