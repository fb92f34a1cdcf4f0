// The resource and Thrust's allocator, against the toolkit's CCCL. The fixture
// fails any test in which the simulated driver sees a race.

#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE

#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <type_traits>

#include "absl/time/time.h"
#include "api/blockyard.h"
#include "api/blockyard.hpp"
#include "api/cccl/blockyard_cccl.hpp"
#include "api/cccl/blockyard_thrust.hpp"
#include "base/range.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/api/transfer/process_fixture.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

#if CCCL_VERSION < 3001000
using ResourceRef = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#else
using ResourceRef = cuda::mr::resource_ref<cuda::mr::device_accessible>;
#endif
static_assert(std::is_convertible_v<MemoryResource&, ResourceRef>);

constexpr size_t kBytes = 4 << 20;

class ResourceTest : public ProcessTest {
 protected:
  // Queues a write that ends only when something waits for it.
  static void WriteLate(cudaStream_t stream, void* block) {
    const StreamRef on = {.device = 0, .handle = stream};
    EXPECT_THAT(kernels().Delay(on, absl::Seconds(1)), IsOk());
    EXPECT_THAT(kernels().Stamp(on, {ToAddress(block), kBytes}, 1), IsOk());
  }
  static blockyard_block_info Describe(const void* block) {
    blockyard_block_info info = {.struct_size = sizeof(info)};
    Check(blockyard_get_block_info(nullptr, block, &info));
    return info;
  }
  static uint64_t HostWaits() {
    return simulated().call_count(SimulatedCall::kSynchronizeStream) +
           simulated().call_count(SimulatedCall::kSynchronizeDevice) +
           simulated().call_count(SimulatedCall::kSynchronizeEvent);
  }
  cudaStream_t first() const {
    return static_cast<cudaStream_t>(first_->get());
  }
  cudaStream_t second() const {
    return static_cast<cudaStream_t>(second_->get());
  }

  void SetUp() override {
    ProcessTest::SetUp();
    first_.emplace();
    second_.emplace();
  }

  MemoryResource resource_;

 private:
  std::optional<Stream> first_;
  std::optional<Stream> second_;
};

TEST_F(ResourceTest, AStreamReusesItsBlockWithoutWaiting) {
  void* block = resource_.allocate(first(), kBytes);
  EXPECT_EQ(Describe(block).stream, first());
  WriteLate(first(), block);
  const uint64_t waits = HostWaits();
  resource_.deallocate(first(), block, kBytes);
  EXPECT_EQ(resource_.allocate(first(), kBytes), block);
  EXPECT_EQ(HostWaits(), waits);
  resource_.deallocate(first(), block, kBytes);
}

TEST_F(ResourceTest, ABlockFreedOnAnotherStreamWaitsForThatStream) {
  void* block = resource_.allocate(first(), kBytes);
  WriteLate(second(), block);
  resource_.deallocate(second(), block, kBytes);
  void* next = resource_.allocate(first(), kBytes);
  EXPECT_NE(next, block);
  resource_.deallocate(first(), next, kBytes);
}

TEST_F(ResourceTest, SynchronousBlocksAreSafeOnAnyStream) {
  void* block = resource_.allocate(cudaStream_t{}, kBytes);
  WriteLate(nullptr, block);
  resource_.deallocate(cudaStream_t{}, block, kBytes);
  for (cudaStream_t stream : {first(), second()}) {
    ASSERT_EQ(resource_.allocate_sync(kBytes), block);
    WriteLate(stream, block);
    resource_.deallocate_sync(block, kBytes);
  }
}

TEST_F(ResourceTest, AFailedWaitLeaksNoBlock) {
  simulated().FailNextCall(SimulatedCall::kSynchronizeStream);
  EXPECT_THROW(resource_.allocate_sync(kBytes), Error);
  EXPECT_EQ(Stat("requested_bytes.all.current"), 0);
}

TEST_F(ResourceTest, FollowsTheCurrentDeviceUnlessGivenOne) {
  Check(blockyard_set_device(nullptr, 1));
  void* current = resource_.allocate_sync(1);
  void* fixed = MemoryResource(0).allocate_sync(1);
  EXPECT_EQ(Describe(current).device, 1);
  EXPECT_EQ(Describe(fixed).device, 0);
  resource_.deallocate_sync(current, 1);
  resource_.deallocate_sync(fixed, 1);
}

TEST_F(ResourceTest, IsEqualOnlyToResourcesOfTheSameAllocator) {
  EXPECT_TRUE(resource_ == MemoryResource(1));
  EXPECT_TRUE(resource_ !=
              MemoryResource(blockyard::Allocator::Create("driver:simulated")));
}

TEST_F(ResourceTest, ZeroBytesGiveNull) {
  EXPECT_EQ(resource_.allocate(first(), 0), nullptr);
  EXPECT_EQ(resource_.allocate_sync(0), nullptr);
}

TEST_F(ResourceTest, AlignsBeyondTheDefault) {
  void* const odd = resource_.allocate(first(), 512);
  void* const aligned = resource_.allocate(first(), 512, 4096);
  EXPECT_EQ(reinterpret_cast<size_t>(aligned) % 4096, 0);
  resource_.deallocate(first(), aligned, 512, 4096);
  resource_.deallocate(first(), odd, 512);
}

TEST_F(ResourceTest, RefusesAnAlignmentThatItCannotGive) {
  for (const size_t alignment : {0, 3, 4 << 20}) {
    EXPECT_THAT([&] { resource_.allocate(first(), 1, alignment); },
                ThrowsMessage<Error>(HasSubstr("alignment")));
  }
}

TEST_F(ResourceTest, RunningOutOfMemoryIsABadAllocThatExplainsItself) {
  EXPECT_THAT([&] { resource_.allocate(first(), size_t{1} << 40); },
              ThrowsMessage<std::bad_alloc>(HasSubstr("out of memory")));
}

TEST_F(ResourceTest, ABadFreeIsReported) {
  int foreign = 0;
  testing::internal::CaptureStderr();
  resource_.deallocate(first(), &foreign, sizeof(foreign));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("foreign pointer"));
}

TEST_F(ResourceTest, AVectorMayFillItselfWhileItsStreamIsBusy) {
  const ThrustAllocator<char> allocator(first());
  const auto old_vector = allocator.allocate(kBytes);
  WriteLate(first(), old_vector.get());
  const uint64_t waits = HostWaits();
  allocator.deallocate(old_vector, kBytes);
  EXPECT_EQ(HostWaits(), waits);

  const auto new_vector = allocator.allocate(kBytes);
  WriteLate(nullptr, new_vector.get());
  allocator.deallocate(new_vector, kBytes);
}

TEST_F(ResourceTest, AVectorWithNoStreamIsSafeOnAny) {
  const ThrustAllocator<char> allocator;
  for (cudaStream_t stream : {first(), second()}) {
    const auto vector = allocator.allocate(kBytes);
    WriteLate(stream, vector.get());
    allocator.deallocate(vector, kBytes);
  }
}

TEST_F(ResourceTest, AVectorWhoseSizeOverflowsIsRefused) {
  EXPECT_THROW(ThrustAllocator<int>().allocate(SIZE_MAX / 4 + 2),
               std::bad_alloc);
}

}  // namespace
}  // namespace blockyard::internal
