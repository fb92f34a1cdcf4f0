// Scenarios that fill the device, so nothing else may be using it.

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "driver/shared_library.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenario.h"

namespace blockyard::internal {
namespace {

absl::StatusOr<SharedLibrary> OpenFromToolkit(const std::string& name) {
  std::vector<std::string> names;
  for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
    for (const char* version : {"", ".13", ".12", ".11"}) {
      names.push_back(absl::StrCat(folder, name, ".so", version));
    }
  }
  return SharedLibrary::Open(names);
}

class FullDevice : public Scenario {
 protected:
  size_t FreeBytes() { return Value(driver().QueryMemory(0)).free_bytes; }

  void FillAndFree() {
    const StreamRef a = NewStream();
    std::vector<Address> blocks;
    absl::StatusOr<Address> block;
    while ((block = allocator().Allocate(256 * kMiB, a)).ok()) {
      blocks.push_back(*block);
    }
    EXPECT_THAT(block, IsOutOfMemory());
    for (const Address address : blocks) EXPECT_OK(allocator().Free(address));
  }

  // Comes last in a test, as it skips the test if there is no cuBLAS.
  void ExpectRoomForOtherLibraries(size_t bytes = 512 * kMiB) {
    ASSERT_OK_AND_ASSIGN(const Address direct,
                         driver().AllocateSegment(0, bytes));
    if (simulated() == nullptr) ExpectCublasStarts();
    EXPECT_OK(driver().FreeSegment(0, direct));
  }

  // Whether the runtime is there to be asked.
  bool ExpectNoRuntimeError() {
    if (simulated() != nullptr) return true;
    absl::StatusOr<SharedLibrary> runtime = OpenFromToolkit("libcudart");
    if (!runtime.ok()) return false;
    EXPECT_EQ(LibraryFunction<int (*)()>(*runtime, "cudaGetLastError")(), 0);
    return true;
  }

 private:
  static void ExpectCublasStarts() {
    absl::StatusOr<SharedLibrary> cublas = OpenFromToolkit("libcublas");
    if (!cublas.ok()) GTEST_SKIP() << cublas.status();
    const LibraryFunction<int (*)(void**)> create(*cublas, "cublasCreate_v2");
    const LibraryFunction<int (*)(void*)> destroy(*cublas, "cublasDestroy_v2");
    ASSERT_OK(cublas->CheckComplete());
    void* handle = nullptr;
    ASSERT_EQ(create(&handle), 0);
    EXPECT_EQ(destroy(handle), 0);
  }
};
BLOCKYARD_RUN_SCENARIOS(FullDevice, OnBothBackings());

TEST_P(FullDevice, EmptyingTheCacheLeavesRoomForOtherLibraries) {
  const size_t free_bytes = FreeBytes();
  FillAndFree();
  EXPECT_GE(PeakReserved(), free_bytes - 512 * kMiB);
  EXPECT_EQ(ReservedAfterEmptying(), 0);
  ExpectRoomForOtherLibraries();
}

TEST_P(FullDevice, ALimitLeavesRoomForOtherLibraries) {
  const size_t limit = FreeBytes() - kGiB;
  Start(absl::StrCat("limit:", limit));
  FillAndFree();
  EXPECT_GT(Reserved(), limit - 256 * kMiB);
  EXPECT_LE(PeakReserved(), limit);
  ExpectRoomForOtherLibraries();
}

TEST_P(FullDevice, SpillingLeavesRoomForOtherLibraries) {
  if (!on_pages()) GTEST_SKIP() << "needs pages";
  Start("spill:2GiB");
  const size_t free_bytes = FreeBytes();
  Range last;
  for (size_t bytes = 0; bytes < free_bytes; bytes += last.bytes) {
    last = Allocate(kGiB, {});
    ASSERT_NE(last.begin, 0);
  }
  EXPECT_GT(Stats().spilled_live_bytes, 0);
  EXPECT_GT(Reserved(), free_bytes - kGiB);
  Stamp(last, {}, 1);
  Verify(last, {}, 1);
  ExpectRoomForOtherLibraries(256 * kMiB);
}

TEST_P(FullDevice, AnObserverOfAReleaseMayHaveThatMemory) {
  const size_t most = FreeBytes() / 10 * 6;
  Free(Allocate(most, {}));
  bool asked = false;
  Range block;
  Observe([&](const Event& event) {
    if (event.kind == Event::Kind::kRelease && !std::exchange(asked, true))
      block = Allocate(most, {});
  });
  EXPECT_OK(allocator().EmptyCache(0));
  ASSERT_NE(block.begin, 0);
  Stamp(block, {}, 1);
}

TEST_P(FullDevice, ARefusalByTheDriverLeavesNoErrorBehind) {
  const StreamRef a = NewStream();
  const size_t tenth = FreeBytes() / 10;
  Free(Allocate(6 * tenth, a));
  const Range larger = Allocate(7 * tenth, a);
  bool asked = ExpectNoRuntimeError();
  for (const size_t bytes : {20 * tenth, 3 * tenth + 256 * kMiB}) {
    EXPECT_THAT(allocator().Allocate(bytes, a), IsOutOfMemory());
    asked = ExpectNoRuntimeError();
  }
  EXPECT_LT(Reserved(), 8 * tenth);
  Stamp(larger, a, 1);
  Stamp(Allocate(2 * tenth, a), a, 2);
  Verify(larger, a, 1);
  if (!asked) GTEST_SKIP() << "No CUDA runtime to ask for its last error.";
}

}  // namespace
}  // namespace blockyard::internal
