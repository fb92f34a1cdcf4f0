#include <csetjmp>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "api/blockyard.h"
#include "api/thc/blockyard_thc.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/api/transfer/process_fixture.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

static_assert(offsetof(THCStream, device) == 8 &&
              offsetof(THCStream, refcount) == 12 && sizeof(THCStream) == 16);
static_assert(offsetof(THCDeviceAllocator, realloc) == 8 &&
              offsetof(THCDeviceAllocator, free) == 16 &&
              offsetof(THCDeviceAllocator, emptyCache) == 24 &&
              offsetof(THCDeviceAllocator, cacheInfo) == 32 &&
              offsetof(THCDeviceAllocator, state) == 40);

constexpr int kNonBlocking = 1;
constexpr size_t kLarge = 32 * kMiB;

class ThcTest : public ProcessTest {
 protected:
  ThcTest() {
    blockyard_thc_set_error_handler(
        [](const char* message, void* errors) {
          static_cast<std::vector<std::string>*>(errors)->emplace_back(message);
        },
        &errors_);
  }
  ~ThcTest() override {
    EXPECT_THAT(errors_, testing::IsEmpty());
    blockyard_thc_set_error_handler(nullptr, nullptr);
  }

  std::vector<std::string> TakeErrors() { return std::exchange(errors_, {}); }

  static THCDeviceAllocator& table() { return *THCCachingAllocator_get(); }
  static void* Malloc(size_t size, void* stream = nullptr) {
    void* block = nullptr;
    EXPECT_EQ(table().malloc(table().state, &block, size, stream), 0);
    return block;
  }
  static void Free(void* block) {
    EXPECT_EQ(table().free(table().state, block), 0);
  }

  // Whether a block recorded on `stream` waits for that stream, and only that.
  static void ExpectReuseWaitsFor(THCStream* stream) {
    const StreamRef reader = {stream->device, stream->stream};
    void* const block = Malloc(kLarge);
    THCCachingAllocator_recordStream(block, stream);
    ASSERT_OK(kernels().Hold(reader));
    Free(block);
    EXPECT_EQ(THCCachingAllocator_currentMemoryAllocated(0), 0);
    void* const other = Malloc(kLarge);
    EXPECT_NE(other, block);

    ASSERT_OK(kernels().Resume(reader));
    simulated().AdvanceAll();
    EXPECT_EQ(Malloc(kLarge), block);
    Free(block);
    Free(other);
  }

 private:
  std::vector<std::string> errors_;
};

TEST_F(ThcTest, MallocTakesSegmentsOfTheCurrentDevice) {
  ASSERT_EQ(blockyard_set_device(nullptr, 1), BLOCKYARD_OK);
  void* const block = Malloc(1000);
  blockyard_block_info info = {.struct_size = sizeof(info)};
  ASSERT_EQ(blockyard_get_block_info(nullptr, block, &info), BLOCKYARD_OK);
  EXPECT_EQ(info.device, 1);
  EXPECT_EQ(info.backing, BLOCKYARD_BACKING_SEGMENTS);
  EXPECT_EQ(THCCachingAllocator_currentMemoryAllocated(1), 1024);
  EXPECT_EQ(THCCachingAllocator_currentMemoryAllocated(0), 0);
  Free(block);
}

TEST_F(ThcTest, ZeroBytesGiveABlockOf512) {
  void* const block = Malloc(0);
  EXPECT_NE(block, nullptr);
  EXPECT_EQ(THCCachingAllocator_currentMemoryAllocated(0), 512);
  Free(block);
}

TEST_F(ThcTest, TableReturnsCudaErrors) {
  void* block = nullptr;
  EXPECT_EQ(table().realloc, nullptr);
  EXPECT_EQ(table().malloc(table().state, &block, SIZE_MAX, nullptr), 2);
  EXPECT_EQ(table().malloc(table().state, nullptr, 1, nullptr), 1);
  EXPECT_EQ(table().free(table().state, nullptr), 0);
  EXPECT_EQ(table().free(table().state, static_cast<void*>(&block)), 17);
  block = Malloc(1);
  Free(block);
  EXPECT_EQ(table().free(table().state, block), 17);
}

TEST_F(ThcTest, CachedCountsUsedMemoryTooAndPeaksStay) {
  void* const block = Malloc(kLarge);
  EXPECT_EQ(THCCachingAllocator_currentMemoryCached(0), kLarge);
  Free(block);
  EXPECT_EQ(THCCachingAllocator_currentMemoryCached(0), kLarge);
  EXPECT_EQ(table().emptyCache(table().state), 0);
  EXPECT_EQ(THCCachingAllocator_currentMemoryCached(0), 0);
  EXPECT_EQ(THCCachingAllocator_maxMemoryCached(0), kLarge);
  EXPECT_EQ(THCCachingAllocator_maxMemoryAllocated(0), kLarge);
}

TEST_F(ThcTest, EmptyCacheCoversEveryDevice) {
  Free(Malloc(1));
  ASSERT_EQ(blockyard_set_device(nullptr, 1), BLOCKYARD_OK);
  Free(Malloc(1));
  THCCachingAllocator_emptyCache();
  EXPECT_EQ(THCCachingAllocator_currentMemoryCached(0), 0);
  EXPECT_EQ(THCCachingAllocator_currentMemoryCached(1), 0);
}

TEST_F(ThcTest, CacheInfoIsTrueWhileAnotherInterfaceHasSpilled) {
  ASSERT_EQ(blockyard_configure(nullptr, "limit:0,spill:64MiB"), BLOCKYARD_OK);
  void* spilled = nullptr;
  ASSERT_EQ(blockyard_malloc(&spilled, kLarge, 0, nullptr), BLOCKYARD_OK);
  size_t cached = 0;
  size_t largest = 0;
  THCCachingAllocator_cacheInfo(0, &cached, &largest);
  EXPECT_EQ(cached, 0);
  EXPECT_EQ(blockyard_free(spilled), BLOCKYARD_OK);
  ASSERT_EQ(blockyard_configure(nullptr, "limit:none,spill:0"), BLOCKYARD_OK);
}

TEST_F(ThcTest, CacheInfoAddsFreeBytesAndOnlyRaisesTheLargest) {
  THCStream* const stream = THCStream_new(kNonBlocking);
  Free(Malloc(8 * kLarge));  // One segment for all that follow.
  void* const first = Malloc(kLarge);
  void* const live = Malloc(kLarge);
  void* const pending = Malloc(4 * kLarge);
  Free(Malloc(2 * kLarge));
  Free(first);
  THCCachingAllocator_recordStream(pending, stream);
  ASSERT_OK(kernels().Hold({0, stream->stream}));
  Free(pending);

  size_t cached = 5;
  size_t largest = 1;
  EXPECT_EQ(table().cacheInfo(table().state, 0, &cached, &largest), 0);
  EXPECT_EQ(cached, 5 + 3 * kLarge);
  EXPECT_EQ(largest, 2 * kLarge);
  largest = kGiB;
  THCCachingAllocator_cacheInfo(0, &cached, &largest);
  for (const int absent : {2, -1, BLOCKYARD_HOST}) {
    EXPECT_EQ(table().cacheInfo(table().state, absent, &cached, &largest), 0);
  }
  EXPECT_EQ(cached, 5 + 6 * kLarge);
  EXPECT_EQ(largest, kGiB);

  ASSERT_OK(kernels().Resume({0, stream->stream}));
  THCStream_free(stream);
  Free(live);
}

TEST_F(ThcTest, BaseAllocationIsTheWholeSegment) {
  void* const first = Malloc(512);
  void* const second = Malloc(512);
  size_t size = 0;
  void* const base = THCCachingAllocator_getBaseAllocation(second, &size);
  EXPECT_EQ(THCCachingAllocator_getBaseAllocation(first, nullptr), base);
  EXPECT_TRUE((Range{ToAddress(base), size}.Contains(ToAddress(second))));
  EXPECT_EQ(size, THCCachingAllocator_currentMemoryCached(0));
  Free(first);
  Free(second);
}

TEST_F(ThcTest, RecordedStreamDelaysReuse) {
  THCStream* const stream = THCStream_newWithPriority(kNonBlocking, -1);
  ExpectReuseWaitsFor(stream);
  THCStream_free(stream);
}

TEST_F(ThcTest, DefaultStreamOfAnotherDeviceCanBeRecorded) {
  ExpectReuseWaitsFor(THCStream_defaultStream(1));
}

TEST_F(ThcTest, RecordingRetainsAStreamOnceUntilTheFree) {
  const size_t streams = simulated().resources().streams;
  THCStream* const stream = THCStream_new(0);
  void* const own = Malloc(1, stream->stream);
  void* const other = Malloc(1);
  THCCachingAllocator_recordStream(own, stream);
  EXPECT_EQ(stream->refcount, 1);
  THCCachingAllocator_recordStream(other, stream);
  THCCachingAllocator_recordStream(other, stream);
  EXPECT_EQ(stream->refcount, 2);

  Free(own);
  THCStream_free(stream);
  EXPECT_EQ(simulated().resources().streams, streams + 1);
  Free(other);
  EXPECT_EQ(simulated().resources().streams, streams);
}

TEST_F(ThcTest, DefaultStreamsAreNotCounted) {
  THCStream* const stream = THCStream_defaultStream(1);
  THCStream_retain(stream);
  THCStream_retain(nullptr);
  THCStream_free(nullptr);
  EXPECT_THAT(*stream, testing::FieldsAre(nullptr, 1, 0));
  THCStream_free(stream);
  EXPECT_EQ(THCStream_defaultStream(1), stream);
}

TEST_F(ThcTest, APointerInsideABlockStandsForTheBlock) {
  THCStream* const stream = THCStream_new(0);
  auto* const block = static_cast<char*>(Malloc(kLarge));
  size_t size = 0;
  EXPECT_EQ(THCCachingAllocator_getBaseAllocation(block + kLarge - 1, &size),
            block);
  EXPECT_EQ(size, kLarge);

  THCCachingAllocator_recordStream(block + 512, stream);
  THCCachingAllocator_recordStream(block + 1024, stream);
  EXPECT_EQ(stream->refcount, 2);
  Free(block);
  EXPECT_EQ(stream->refcount, 1);
  THCStream_free(stream);
}

TEST_F(ThcTest, OnlyLiveDeviceBlocksAreAccepted) {
  void* pinned = nullptr;
  ASSERT_EQ(blockyard_host_malloc(nullptr, &pinned, 1024), BLOCKYARD_OK);
  void* const freed = Malloc(1024);
  Free(freed);
  for (void* const bad : std::vector<void*>{pinned, freed, nullptr}) {
    size_t size = 3;
    EXPECT_EQ(THCCachingAllocator_getBaseAllocation(bad, &size), nullptr);
    EXPECT_EQ(size, 3);
    THCCachingAllocator_recordStream(bad, THCStream_defaultStream(0));
    EXPECT_THAT(TakeErrors(),
                ElementsAre(HasSubstr("getBaseAllocation: invalid device"),
                            HasSubstr("recordStream: invalid device")));
  }
  EXPECT_EQ(blockyard_free(pinned), BLOCKYARD_OK);
}

TEST_F(ThcTest, BadArgumentsReachTheHandlerByName) {
  EXPECT_EQ(THCCachingAllocator_maxMemoryCached(2), 0);
  EXPECT_EQ(THCCachingAllocator_currentMemoryAllocated(BLOCKYARD_HOST), 0);
  EXPECT_EQ(THCStream_defaultStream(-1), nullptr);
  EXPECT_EQ(THCStream_new(7), nullptr);
  THCCachingAllocator_recordStream(this, nullptr);
  THCCachingAllocator_cacheInfo(0, nullptr, nullptr);
  EXPECT_THAT(TakeErrors(),
              ElementsAre(HasSubstr("device 2"), HasSubstr("device -128"),
                          HasSubstr("device -1"), HasSubstr("flags"),
                          HasSubstr("stream is null"),
                          HasSubstr("cached_and_free is null")));
}

TEST_F(ThcTest, HandlerMayJumpOut) {
  static std::jmp_buf target;
  blockyard_thc_set_error_handler(
      [](const char*, void*) { std::longjmp(target, 1); }, nullptr);
  if (setjmp(target) == 0) {
    THCCachingAllocator_getBaseAllocation(this, nullptr);
    FAIL() << "The handler returned.";
  }
  Free(Malloc(1));
}

TEST_F(ThcTest, DefaultHandlerPrints) {
  blockyard_thc_set_error_handler(nullptr, nullptr);
  testing::internal::CaptureStderr();
  THCCachingAllocator_maxMemoryAllocated(9);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("maxMemoryAllocated"), HasSubstr("device 9")));
}

}  // namespace
}  // namespace blockyard::internal
