#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>

#include "api/aresdb/blockyard_aresdb.h"
#include "api/blockyard.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/api/transfer/process_fixture.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

static_assert(offsetof(CGoCallResHandle, pStrErr) == 8 &&
              sizeof(CGoCallResHandle) == 16);

constexpr size_t kBytes = 4096;

std::string Error(CGoCallResHandle handle) {
  if (handle.pStrErr == nullptr) return "";
  EXPECT_EQ(handle.res, nullptr);
  std::string message = handle.pStrErr;
  std::free(const_cast<char*>(handle.pStrErr));
  return message;
}

void* Must(CGoCallResHandle handle) {
  EXPECT_EQ(Error(handle), "");
  return handle.res;
}

class AresDbTest : public ProcessTest {
 protected:
  // One that blockyard has not heard of and that follows no other stream.
  static StreamRef NewUnrelatedStream() {
    const StreamRef stream = *simulated().CreateStream(0, {});
    EXPECT_OK(simulated().SetLag(stream, kLagUntilHostWaits));
    return stream;
  }
  static Range Whole(void* block) { return {ToAddress(block), kBytes}; }

  // Frees pinned memory that a kernel has yet to write, and takes it again.
  static void ExpectRecycledHostMemoryIsZero() {
    const StreamRef stream = NewUnrelatedStream();
    void* const first = Must(HostAlloc(kBytes));
    ASSERT_OK(kernels().Stamp(stream, Whole(first), 7));
    Must(HostFree(first));

    ASSERT_EQ(Must(HostAlloc(kBytes)), first);
    ASSERT_OK(simulated().SynchronizeDevice(0));
    EXPECT_EQ(std::string(static_cast<char*>(first), kBytes),
              std::string(kBytes, '\0'));
    Must(HostFree(first));
    EXPECT_OK(simulated().DestroyStream(stream));
  }
};

TEST_F(AresDbTest, FlagsTellTheTruth) {
  EXPECT_EQ(GetFlags(), 2);
  ASSERT_EQ(blockyard_configure(nullptr, "hash_reduction:true"), BLOCKYARD_OK);
  EXPECT_EQ(GetFlags(), 6);
  ASSERT_EQ(blockyard_configure(nullptr, "hash_reduction:false"), BLOCKYARD_OK);
}

TEST_F(AresDbTest, RecycledDeviceMemoryIsZeroForAnyStream) {
  const StreamRef stream = NewUnrelatedStream();
  ASSERT_OK(simulated().SetLag({0}, kLagUntilHostWaits));
  void* const first = Must(DeviceAllocate(kBytes, 0));
  ASSERT_OK(kernels().Stamp(stream, Whole(first), 7));
  Must(DeviceFree(first, 0));

  ASSERT_EQ(Must(DeviceAllocate(kBytes, 0)), first);
  ASSERT_OK(kernels().Verify(stream, Whole(first), 0));
  EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
  Must(DeviceFree(first, 0));
  EXPECT_OK(simulated().DestroyStream(stream));
}

TEST_F(AresDbTest, UnzeroedMemoryIsClearOfAnotherInterfacesWork) {
  const StreamRef stream = NewUnrelatedStream();
  ASSERT_OK(simulated().SetLag({0}, kLagUntilHostWaits));
  void* theirs = nullptr;
  ASSERT_EQ(blockyard_allocator_malloc(nullptr, &theirs, kBytes, 0, nullptr,
                                       BLOCKYARD_POOL_LEGACY),
            BLOCKYARD_OK);
  ASSERT_OK(kernels().Stamp({0}, Whole(theirs), 7));
  ASSERT_EQ(blockyard_free(theirs), BLOCKYARD_OK);

  void* ours = nullptr;
  Must(deviceMalloc(&ours, kBytes));
  ASSERT_EQ(ours, theirs);
  ASSERT_OK(kernels().Stamp(stream, Whole(ours), 8));
  Must(deviceFree(ours));
  EXPECT_THAT(simulated().violations(), testing::IsEmpty());
  EXPECT_OK(simulated().DestroyStream(stream));
}

TEST_F(AresDbTest, RecycledHostMemoryIsZeroThoughAKernelWroteIt) {
  void* const in_use = Must(DeviceAllocate(1, 0));
  ExpectRecycledHostMemoryIsZero();
  Must(DeviceFree(in_use, 0));
}

TEST_F(AresDbTest, HostFreeWaitsForADeviceWithOnlySpilledMemory) {
  ASSERT_EQ(blockyard_configure(nullptr, "limit:0,spill:64MiB"), BLOCKYARD_OK);
  void* spilled = nullptr;
  ASSERT_EQ(blockyard_allocator_malloc(nullptr, &spilled, kBytes, 0, nullptr,
                                       BLOCKYARD_POOL_DEFAULT),
            BLOCKYARD_OK);
  EXPECT_EQ(Stat("reserved_bytes.all.current"), 0);
  ExpectRecycledHostMemoryIsZero();
  EXPECT_EQ(blockyard_free(spilled), BLOCKYARD_OK);
  ASSERT_EQ(blockyard_configure(nullptr, "limit:none,spill:0"), BLOCKYARD_OK);
}

TEST_F(AresDbTest, HostFreeWaitsForADeviceWithOnlyPausedMemory) {
  blockyard_pool pool = 0;
  ASSERT_EQ(blockyard_pool_create(nullptr, &pool, 0, nullptr), BLOCKYARD_OK);
  void* paused = nullptr;
  ASSERT_EQ(
      blockyard_allocator_malloc(nullptr, &paused, kBytes, 0, nullptr, pool),
      BLOCKYARD_OK);
  ASSERT_EQ(blockyard_pool_pause(nullptr, 0, pool, BLOCKYARD_PAUSE_DISCARD),
            BLOCKYARD_OK);
  EXPECT_EQ(Stat("reserved_bytes.all.current"), 0);
  ExpectRecycledHostMemoryIsZero();
  EXPECT_EQ(blockyard_free(paused), BLOCKYARD_OK);
  EXPECT_EQ(blockyard_pool_release(nullptr, 0, pool), BLOCKYARD_OK);
}

TEST_F(AresDbTest, NothingIsAllocatedOrFreedForZeroBytes) {
  EXPECT_EQ(Must(HostAlloc(0)), nullptr);
  EXPECT_EQ(Must(DeviceAllocate(0, 0)), nullptr);
  Must(HostFree(nullptr));
  Must(DeviceFree(nullptr, 0));
  Must(deviceFree(nullptr));
}

TEST_F(AresDbTest, CallsLeaveTheirDeviceCurrent) {
  void* block = nullptr;
  void* stream = nullptr;
  char host[2] = {};
  size_t bytes = 0;
  const std::function<CGoCallResHandle()> calls[] = {
      [&] { return CGoCallResHandle{block = Must(DeviceAllocate(2, 1))}; },
      [&] { return CGoCallResHandle{stream = Must(CreateCudaStream(1))}; },
      [&] { return AsyncCopyHostToDevice(block, host, 1, stream, 1); },
      [&] { return AsyncCopyDeviceToDevice(block, block, 0, stream, 1); },
      [&] { return AsyncCopyDeviceToHost(host, block, 1, stream, 1); },
      [&] { return WaitForCudaStream(stream, 1); },
      [&] { return DestroyCudaStream(stream, 1); },
      [&] { return DeviceFree(block, 1); },
      [&] { return GetDeviceMemoryInfo(&bytes, &bytes, 1); }};
  for (const auto& call : calls) {
    ASSERT_OK(simulated().SetCurrentDevice(0));
    Must(call());
    EXPECT_EQ(simulated().CurrentDevice(), 1) << "call " << &call - calls;
  }
  EXPECT_EQ(ToAddress(Must(GetDeviceGlobalMemoryInMB(0))), 80 * 1024);
  EXPECT_EQ(simulated().CurrentDevice(), 1);
  EXPECT_EQ(ToAddress(Must(GetDeviceCount())), 2);
}

TEST_F(AresDbTest, MemoryInfoCountsTheIdleCacheAsFree) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  void* block = nullptr;
  Must(deviceMalloc(&block, kGiB));
  Must(GetDeviceMemoryInfo(&free_bytes, &total_bytes, 0));
  EXPECT_EQ(free_bytes, 79 * kGiB);
  EXPECT_EQ(total_bytes, 80 * kGiB);
  Must(deviceFree(block));
  Must(GetDeviceMemoryInfo(&free_bytes, &total_bytes, 0));
  EXPECT_EQ(free_bytes, 80 * kGiB);
}

TEST_F(AresDbTest, MemoryInfoCountsPausedMemoryAsFree) {
  blockyard_pool pool = 0;
  ASSERT_EQ(blockyard_pool_create(nullptr, &pool, 0, nullptr), BLOCKYARD_OK);
  void* paused = nullptr;
  ASSERT_EQ(
      blockyard_allocator_malloc(nullptr, &paused, kGiB, 0, nullptr, pool),
      BLOCKYARD_OK);
  ASSERT_EQ(blockyard_pool_pause(nullptr, 0, pool, BLOCKYARD_PAUSE_DISCARD),
            BLOCKYARD_OK);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  Must(GetDeviceMemoryInfo(&free_bytes, &total_bytes, 0));
  EXPECT_EQ(free_bytes, total_bytes);
  EXPECT_EQ(blockyard_free(paused), BLOCKYARD_OK);
  EXPECT_EQ(blockyard_pool_release(nullptr, 0, pool), BLOCKYARD_OK);
}

TEST_F(AresDbTest, ProfilerStopsOnlyAfterTheDeviceIsIdle) {
  Must(CudaProfilerStart());
  EXPECT_TRUE(simulated().is_profiling(0));
  simulated().FailNextCall(SimulatedCall::kSynchronizeDevice);
  EXPECT_THAT(Error(CudaProfilerStop()), HasSubstr("CudaProfilerStop"));
  EXPECT_TRUE(simulated().is_profiling(0));
  Must(CudaProfilerStop());
  EXPECT_FALSE(simulated().is_profiling(0));
}

TEST_F(AresDbTest, FailureToZeroLosesNoBlock) {
  simulated().FailNextCall(SimulatedCall::kFill);
  EXPECT_NE(Error(DeviceAllocate(kBytes, 0)), "");
  EXPECT_EQ(Stat("allocated_bytes.all.current"), 0);
}

TEST_F(AresDbTest, ErrorsNameTheCallAndTheArgument) {
  void* const device = Must(DeviceAllocate(kBytes, 0));
  void* const host = Must(HostAlloc(kBytes));
  size_t bytes = 0;
  EXPECT_THAT(Error(DeviceAllocate(1, 2)),
              AllOf(HasSubstr("DeviceAllocate"), HasSubstr("device")));
  EXPECT_THAT(Error(DeviceAllocate(SIZE_MAX, 0)), HasSubstr("memory"));
  EXPECT_THAT(Error(HostAlloc(SIZE_MAX)), HasSubstr("memory"));
  EXPECT_THAT(Error(deviceMalloc(nullptr, 1)), HasSubstr("ptr is null"));
  EXPECT_THAT(Error(HostFree(device)), HasSubstr("ptr is device memory"));
  EXPECT_THAT(Error(DeviceFree(host, 0)), HasSubstr("ptr is host memory"));
  EXPECT_THAT(Error(deviceFree(&bytes)), HasSubstr("deviceFree"));
  EXPECT_THAT(Error(HostMemCpy(host, nullptr, 1)), HasSubstr("src is null"));
  EXPECT_THAT(Error(deviceMemset(device, 0, kBytes + 1)), HasSubstr("dst"));
  EXPECT_THAT(Error(asyncCopyDeviceToHost(device, host, 1, nullptr)),
              HasSubstr("direction"));
  EXPECT_THAT(Error(GetDeviceMemoryInfo(&bytes, nullptr, 0)),
              HasSubstr("total_bytes is null"));
  EXPECT_EQ(Error({nullptr, fmtError("Sort", "100%s")}),
            "ERROR in Sort: 100%s");
  Must(DeviceFree(device, 0));
  Must(HostFree(host));
}

}  // namespace
}  // namespace blockyard::internal
