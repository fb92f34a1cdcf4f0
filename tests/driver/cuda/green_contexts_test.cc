// The C API in contexts that are not primary, on the stand-in and on a GPU.

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "api/blockyard.h"
#include "api/instance.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/cuda/cuda_driver.h"
#include "driver/shared_library.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/driver/cuda/cuda_double.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver.h"

namespace blockyard::internal {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kDouble = "tests/driver/cuda/libcuda_double.so";
constexpr size_t kBytes = 64 * kMiB;
// CUDA refuses the per-thread handle in a green context.
constexpr void* kNull = nullptr;
constexpr uint32_t kOnes = 0x01010101;

// The parameter says whether to use a GPU. The limit leaves room for one block,
// so every request reuses its memory.
class GreenContextTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && !gpu_.Open(CudaSpec())) return;
    const std::string path = GetParam() ? "libcuda.so.1" : kDouble;
    ASSERT_OK_AND_ASSIGN(cuda_, SharedLibrary::Open({path}));
    if (!GetParam()) {
      LibraryFunction<decltype(&ResetCudaDouble)>(*cuda_,
                                                  "ResetCudaDouble")(&state_);
    }
    ASSERT_OK_AND_ASSIGN(auto opened, CreateCudaDriver({.library = path}));
    instance_ = std::make_unique<Instance>(std::move(opened), Options());
    ASSERT_OK(driver().SetCurrentDevice(0));
    ASSERT_EQ(blockyard_set_limit(allocator(), 0, kBytes), BLOCKYARD_OK);
    ASSERT_EQ(
        blockyard_allocator_stream_create(allocator(), &side_.handle, 0, 0, 0),
        BLOCKYARD_OK);
    ASSERT_OK_AND_ASSIGN(slow_, driver().CreateStream(0, {}));
    ASSERT_OK_AND_ASSIGN(event_, driver().CreateEvent(0));
    MakeGreenContext();
  }

  void TearDown() override {
    if (instance_ == nullptr) return;
    EXPECT_OK(driver().SetCurrentDevice(0));
    EXPECT_OK(driver().SynchronizeDevice(0));
    EXPECT_OK(driver().DestroyEvent(0, event_));
    EXPECT_OK(driver().DestroyStream(slow_));
    instance_.reset();
    if (green_ != nullptr) Cuda("cuGreenCtxDestroy", green_);
    EXPECT_THAT(backend_.violations(), IsEmpty());
  }

  // By name, since the build's headers may be older than green contexts.
  template <typename... Args>
  void Cuda(const char* name, Args... args) {
    const auto function =
        LibraryFunction<CUresult (*)(Args...)>::Optional(*cuda_, name);
    ASSERT_TRUE(function) << name;
    EXPECT_EQ(function(args...), CUDA_SUCCESS) << name;
  }

  Instance* allocator() { return instance_.get(); }
  Driver& driver() { return *instance_->driver; }
  Kernels& kernels() {
    return GetParam() ? gpu_.kernels() : backend_.kernels();
  }

  void EnterGreen() { Cuda("cuCtxSetCurrent", context_); }
  void* NewStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    void* made = nullptr;
    Cuda("cuStreamCreateWithPriority", &made, flags, 0);
    return made;
  }
  void* Allocate(void* on) {
    void* block = nullptr;
    EXPECT_EQ(blockyard_allocator_malloc(allocator(), &block, kBytes, 0, on,
                                         BLOCKYARD_POOL_DEFAULT),
              BLOCKYARD_OK)
        << blockyard_last_error();
    return block;
  }
  void Free(void* block) {
    EXPECT_EQ(blockyard_allocator_free(allocator(), block), BLOCKYARD_OK);
  }

  // These two are the program's own work, in the thread's current context.
  void Fill(void* block, uint8_t value, void* on) {
    Cuda("cuMemsetD8Async", block, value, kBytes, on);
  }
  void FillLate(void* block, uint8_t value, void* on) {
    EXPECT_OK(kernels().Delay(slow_, absl::Milliseconds(100)));
    EXPECT_OK(driver().RecordEvent(event_, slow_));
    Cuda("cuStreamWaitEvent", on, event_, 0U);
    Fill(block, value, on);
  }

  void ExpectFilled(void* block, uint8_t value) {
    ASSERT_OK(driver().SynchronizeDevice(0));
    ASSERT_OK(
        kernels().Verify(side_, {ToAddress(block), kBytes}, value * kOnes));
    EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
  }
  // A late fill that is not waited for would overwrite this one.
  void ExpectSafeReuse(void* on) {
    void* block = Allocate(on);
    Fill(block, 2, on);
    ExpectFilled(block, 2);
    Free(block);
  }
  bool LateFillHasStarted() { return driver().IsEventDone(0, event_).value(); }

  StreamRef side_;  // Of the primary context.
  CUcontext context_ = nullptr;

 private:
  void MakeGreenContext() {
    using Resource = std::array<uint64_t, 64>;  // Room for a CUdevResource.
    Resource all = {};
    Resource part = {};
    unsigned parts = 1;
    void* description = nullptr;
    Cuda("cuDeviceGetDevResource", 0, all.data(), /*type: SMs*/ 1);
    Cuda("cuDevSmResourceSplitByCount", part.data(), &parts, all.data(),
         nullptr, 0U, 16U);
    Cuda("cuDevResourceGenerateDesc", &description, part.data(), 1U);
    Cuda("cuGreenCtxCreate", &green_, description, 0, /*default stream*/ 1U);
    Cuda("cuCtxFromGreenCtx", &context_, green_);
  }

  TestDriver gpu_;
  SimulatedDriver backend_;
  CudaDouble state_ = {.backend = &backend_};
  std::optional<SharedLibrary> cuda_;
  std::unique_ptr<Instance> instance_;
  StreamRef slow_;
  EventHandle event_ = {};
  void* green_ = nullptr;
};

TEST_P(GreenContextTest, AnotherStreamWaitsForWorkOnItsDefaultStream) {
  void* block = Allocate(kNull);
  EnterGreen();
  FillLate(block, 1, kNull);
  Free(block);
  ExpectSafeReuse(side_.handle);
}

TEST_P(GreenContextTest, ThePrimaryDefaultStreamWaitsForItsDefaultStream) {
  EnterGreen();
  void* block = Allocate(kNull);
  FillLate(block, 1, kNull);
  ASSERT_EQ(blockyard_free_on_stream(allocator(), block, kNull), BLOCKYARD_OK);
  ASSERT_OK(driver().SetCurrentDevice(0));
  ExpectSafeReuse(kNull);
}

TEST_P(GreenContextTest, ItsDefaultStreamWaitsForThePrimaryDefaultStream) {
  void* block = Allocate(kNull);
  FillLate(block, 1, kNull);
  Free(block);
  EnterGreen();
  ExpectSafeReuse(kNull);
}

TEST_P(GreenContextTest, RecordingItsDefaultStreamCoversTheWorkSoFar) {
  void* block = Allocate(side_.handle);
  EnterGreen();
  FillLate(block, 1, kNull);
  ASSERT_EQ(blockyard_allocator_record_stream(allocator(), block, kNull),
            BLOCKYARD_OK);
  ASSERT_OK(driver().SetCurrentDevice(0));
  Free(block);
  ExpectSafeReuse(side_.handle);
}

TEST_P(GreenContextTest, EmptyingTheCacheWaitsForItsDefaultStream) {
  EnterGreen();
  void* block = Allocate(kNull);
  FillLate(block, 1, kNull);
  Free(block);
  ASSERT_EQ(blockyard_allocator_empty_cache(allocator(), 0), BLOCKYARD_OK);
  EXPECT_TRUE(LateFillHasStarted());
}

TEST_P(GreenContextTest, CopiesFillsAndWaitsAreInOrderWithItsDefaultStream) {
  EnterGreen();
  void* block = Allocate(kNull);
  FillLate(block, 1, kNull);
  ASSERT_EQ(blockyard_memset_async(allocator(), block, 2, kBytes, kNull),
            BLOCKYARD_OK);
  ExpectFilled(block, 2);

  FillLate(block, 3, kNull);
  ASSERT_EQ(blockyard_memset_async(allocator(), block, 4, kBytes, kNull),
            BLOCKYARD_OK);
  Fill(block, 5, kNull);
  ExpectFilled(block, 5);

  FillLate(block, 6, kNull);
  std::vector<uint8_t> bytes(16);
  ASSERT_EQ(blockyard_memcpy(allocator(), bytes.data(), block, bytes.size(),
                             BLOCKYARD_COPY_DEVICE_TO_HOST),
            BLOCKYARD_OK);
  EXPECT_THAT(bytes, Each(6));

  // Only the first of these copies takes the full path.
  auto* halves = static_cast<char*>(block);
  for (const uint8_t value : {8, 9}) {
    FillLate(block, 1, kNull);
    Cuda("cuMemsetD8Async", block, value, kBytes / 2, kNull);
    ASSERT_EQ(
        blockyard_memcpy_async(allocator(), halves + kBytes / 2, halves,
                               kBytes / 2, BLOCKYARD_COPY_INFERRED, kNull),
        BLOCKYARD_OK);
    ExpectFilled(block, value);
  }

  FillLate(block, 7, kNull);
  ASSERT_EQ(blockyard_allocator_stream_synchronize(allocator(), kNull, 0),
            BLOCKYARD_OK);
  EXPECT_TRUE(LateFillHasStarted());
}

TEST_P(GreenContextTest, ItsOwnStreamsAreServedWhetherDeclaredOrNot) {
  for (const bool declared : {false, true}) {
    EnterGreen();
    void* own = NewStream();
    ASSERT_OK(driver().SetCurrentDevice(0));
    if (declared) {
      ASSERT_EQ(blockyard_stream_declare(allocator(), own, 0, 0), BLOCKYARD_OK)
          << blockyard_last_error();
    }
    void* block = Allocate(own);
    FillLate(block, 1, own);
    Free(block);
    ExpectSafeReuse(side_.handle);
    if (declared) {
      ASSERT_EQ(blockyard_stream_retire(allocator(), own), BLOCKYARD_OK);
    }
    Cuda("cuStreamDestroy_v2", own);
  }
}

TEST_P(GreenContextTest, ADeviceEventCoversItsWork) {
  EnterGreen();
  void* block = Allocate(kNull);
  FillLate(block, 1, kNull);
  ASSERT_OK_AND_ASSIGN(const EventHandle end, driver().CreateEvent(0));
  ASSERT_OK(driver().RecordDeviceEvent(end, 0));
  ASSERT_OK(driver().WaitForEvent(side_, end));
  Fill(block, 2, side_.handle);
  ExpectFilled(block, 2);
  EXPECT_OK(driver().DestroyEvent(0, end));
}

TEST_P(GreenContextTest, ACaptureSurvivesAFreeInIt) {
  for (const bool green : {false, true}) {
    for (const unsigned flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
      SCOPED_TRACE(testing::Message() << green << ", " << flags);
      ASSERT_OK(driver().SetCurrentDevice(0));
      if (green) EnterGreen();
      const StreamRef capturing = {0, NewStream(flags)};
      EnterGreen();
      void* block = Allocate(kNull);
      ASSERT_OK(kernels().BeginCapture(capturing, CaptureMode::kGlobal));
      Free(block);
      ASSERT_OK_AND_ASSIGN(const GraphHandle graph,
                           kernels().EndCapture(capturing));
      EXPECT_OK(kernels().DestroyGraph(graph));
      Cuda("cuStreamDestroy_v2", capturing.handle);
    }
  }
}

TEST_P(GreenContextTest, ItStaysCurrent) {
  EnterGreen();
  Free(Allocate(kNull));
  CUcontext current = nullptr;
  Cuda("cuCtxGetCurrent", &current);
  EXPECT_EQ(current, context_);
}

TEST_P(GreenContextTest, AContextOfTheProgramsOwnIsRefusedByName) {
  void* block = Allocate(kNull);
  CUcontext own = nullptr;
  Cuda("cuCtxCreate_v2", &own, 0U, 0);
  void* own_stream = NewStream();
  const auto expect_refused = [](int code) {
    EXPECT_EQ(code, BLOCKYARD_ERROR_INVALID_STATE);
    EXPECT_THAT(blockyard_last_error(), HasSubstr("cuCtxCreate"));
  };
  for (void* on : {kNull, own_stream}) {
    expect_refused(blockyard_allocator_record_stream(allocator(), block, on));
    expect_refused(blockyard_memset_async(allocator(), block, 1, kBytes, on));
  }
  expect_refused(blockyard_stream_declare(allocator(), own_stream, 0, 0));
  Free(block);
  for (void* on : {kNull, own_stream}) {
    expect_refused(blockyard_allocator_malloc(allocator(), &block, kBytes, 0,
                                              on, BLOCKYARD_POOL_DEFAULT));
    EXPECT_EQ(block, nullptr);
  }
  Free(Allocate(side_.handle));  // The refused requests left nothing live.
  Cuda("cuCtxDestroy_v2", own);
}

INSTANTIATE_TEST_SUITE_P(Drivers, GreenContextTest, testing::Bool(),
                         [](const auto& tested) {
                           return tested.param ? "cuda" : "double";
                         });

}  // namespace
}  // namespace blockyard::internal
