// What an allocator finds out about a device, and which contexts it starts.

#include <array>
#include <cstddef>
#include <memory>
#include <optional>

#include "allocator/allocator.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/cuda/cuda_driver.h"
#include "driver/shared_library.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/driver/cuda/cuda_double.h"
#include "tests/support/status_matchers.h"
#include "transfer/pointers.h"

namespace blockyard::internal {
namespace {

constexpr const char* kDouble = "tests/driver/cuda/libcuda_double.so";
constexpr size_t kBytes = 40 * kMiB;

class FirstUseTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(SharedLibrary library, SharedLibrary::Open({kDouble}));
    LibraryFunction<decltype(&ResetCudaDouble)>(library,
                                                "ResetCudaDouble")(&state_);
    ASSERT_OK_AND_ASSIGN(driver_, CreateCudaDriver({.library = kDouble}));
    allocator_ = std::make_unique<Allocator>(*driver_);
  }

  void TearDown() override {
    allocator_.reset();
    EXPECT_EQ(backend_.resources(), SimulatedResources());
    EXPECT_THAT(backend_.violations(), testing::IsEmpty());
  }

  // Gets a block and writes all of it.
  std::optional<Backing> BackingOfNewBlock(StreamRef stream = {}) {
    const absl::StatusOr<Address> block = allocator_->Allocate(kBytes, stream);
    EXPECT_OK(block);
    if (!block.ok()) return std::nullopt;
    EXPECT_OK(driver_->Fill({*block, kBytes}, 1, stream));
    return allocator_->FindBlock(*block).value_or(BlockInfo()).backing;
  }

  SimulatedDriver backend_;
  CudaDouble state_ = {.backend = &backend_};
  std::unique_ptr<Driver> driver_;
  std::unique_ptr<Allocator> allocator_;
};

TEST_F(FirstUseTest, PagesLoseTheRdmaFlagIfAccessToThemIsRefused) {
  state_.refuses_access_to_rdma = true;
  EXPECT_EQ(BackingOfNewBlock(), Backing::kPages);
  EXPECT_FALSE(state_.page_is_rdma);
  EXPECT_TRUE(state_.page_is_exportable);
}

TEST_F(FirstUseTest, SegmentsServeIfAddressesCannotBeReserved) {
  state_.refuses_addresses = true;
  EXPECT_EQ(BackingOfNewBlock(), Backing::kSegments);
  EXPECT_EQ(allocator_->Stats(0)->pages_unavailable, 1);
}

TEST_F(FirstUseTest, PagesAreProbedOnce) {
  state_.refuses_access_to_rdma = true;
  ASSERT_TRUE(driver_->PagesWork(0));
  const int attempts = state_.page_attempts;
  ASSERT_TRUE(driver_->PagesWork(0));
  EXPECT_EQ(state_.page_attempts, attempts);
  EXPECT_EQ(backend_.resources(), SimulatedResources());
}

TEST_F(FirstUseTest, FullDeviceIsProbedAgainWhenItHasRoom) {
  state_.refuses_access_to_rdma = true;
  backend_.SetOutsideBytes(0, SIZE_MAX);
  EXPECT_THAT(allocator_->Allocate(kBytes, {}),
              StatusIs(absl::StatusCode::kResourceExhausted));
  backend_.SetOutsideBytes(0, 0);
  EXPECT_EQ(BackingOfNewBlock(), Backing::kPages);
}

TEST_F(FirstUseTest, ProbeLeavesACaptureIntact) {
  ASSERT_OK_AND_ASSIGN(const StreamRef stream, driver_->CreateStream(0, {}));
  ASSERT_OK(backend_.kernels().BeginCapture(stream, CaptureMode::kGlobal));
  EXPECT_TRUE(driver_->PagesWork(0));
  ASSERT_OK_AND_ASSIGN(const auto graph, backend_.kernels().EndCapture(stream));
  EXPECT_OK(backend_.kernels().DestroyGraph(graph));
  EXPECT_OK(driver_->DestroyStream(stream));
}

TEST_F(FirstUseTest, LimitStartsNoContextAndHoldsOnceThereIsOne) {
  ASSERT_OK(allocator_->SetLimit(0, kMiB));
  EXPECT_EQ(allocator_->Stats(0)->limit_bytes, kMiB);
  EXPECT_FALSE(backend_.IsActive(0));
  EXPECT_THAT(allocator_->Allocate(kBytes, {}),
              StatusIs(absl::StatusCode::kResourceExhausted));
}

TEST_F(FirstUseTest, LimitOfAnUnusedDeviceEndsWhenTheOptionChanges) {
  ASSERT_OK(allocator_->SetLimit(0, kMiB));
  ASSERT_OK(allocator_->Configure("limit:1GiB"));
  EXPECT_OK(allocator_->Allocate(kBytes, {}));
}

TEST_F(FirstUseTest, PinnedMemoryBorrowsAContextThatOtherCodeStarted) {
  ASSERT_OK(backend_.QueryMemory(1));
  ASSERT_OK(allocator_->SetLimit(0, kGiB));

  ASSERT_OK_AND_ASSIGN(const Address block, allocator_->AllocatePinned(kMiB));
  EXPECT_OK(allocator_->RecordStream(block, nullptr));
  EXPECT_OK(allocator_->Free(block));
  EXPECT_OK(allocator_->EmptyCache(kHostDevice));
  std::array<char, 64> own = {};
  EXPECT_OK(RegisterHost(*allocator_, {ToAddress(own.data()), own.size()}));
  EXPECT_OK(UnregisterHost(*allocator_, ToAddress(own.data())));
  EXPECT_OK(allocator_->AllocatePinned(kMiB));
  allocator_.reset();

  EXPECT_FALSE(backend_.IsActive(0));
  EXPECT_EQ(driver_->CurrentDevice(), std::nullopt);
}

}  // namespace
}  // namespace blockyard::internal
