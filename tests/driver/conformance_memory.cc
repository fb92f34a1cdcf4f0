// Devices, segments, pinned memory, copies and peers.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <thread>
#include <vector>

#include "tests/driver/conformance.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::AnyOf;
using ::testing::Each;
using enum absl::StatusCode;

std::vector<uint8_t> Counting(size_t size) {
  std::vector<uint8_t> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = i % 251;
  return bytes;
}

std::vector<uint8_t> BytesOf(Range host) {
  const auto* const bytes = static_cast<const uint8_t*>(ToPointer(host.begin));
  return {bytes, bytes + host.bytes};
}

TEST_P(ConformanceTest, DescribesItsDevices) {
  EXPECT_THAT(driver().name(), AnyOf("cuda", "hip", "simulated"));
  EXPECT_GE(driver().device_count(), 1);
  EXPECT_NE(info_.name, "");
  EXPECT_THAT(info_.page_granularity, AnyOf(size_t{0}, 2 * kMiB));
  ASSERT_OK_AND_ASSIGN(const MemoryInfo memory, driver().QueryMemory(0));
  EXPECT_EQ(memory.total_bytes, info_.total_bytes);
  EXPECT_GT(memory.free_bytes, 0);
  EXPECT_LT(memory.free_bytes, memory.total_bytes);
}

TEST_P(ConformanceTest, ADeviceInUseIsActiveAndAnAbsentOneIsNot) {
  EXPECT_TRUE(driver().IsActive(0));
  EXPECT_FALSE(driver().IsActive(-1));
  EXPECT_FALSE(driver().IsActive(driver().device_count()));
}

TEST_P(ConformanceTest, RefusesDevicesThatDoNotExist) {
  for (const int device : {-1, driver().device_count()}) {
    const std::vector<absl::Status> results = {
        driver().Describe(device).status(),
        driver().SetCurrentDevice(device),
        driver().QueryMemory(device).status(),
        driver().SynchronizeDevice(device),
        driver().AllocateSegment(device, kMiB).status(),
        driver().AllocatePinned(device, kMiB).status(),
        driver().CreateStream(device, {}).status(),
        driver().SynchronizeStream({.device = device}),
        driver().CreateEvent(device).status(),
        driver().Fill(block_, 0, {.device = device}),
        driver().CanAccessPeer(0, device).status(),
    };
    EXPECT_THAT(results, Each(StatusIs(kInvalidArgument)));
  }
}

TEST_P(ConformanceTest, EachThreadChoosesItsOwnDevice) {
  const int last = driver().device_count() - 1;
  const std::optional<int> mine = driver().CurrentDevice();
  std::thread([&] {
    ASSERT_OK(driver().SetCurrentDevice(last));
    EXPECT_EQ(driver().CurrentDevice(), last);
    NewSegment(kMiB, 0);
    EXPECT_EQ(driver().CurrentDevice(), last);
  }).join();
  EXPECT_EQ(driver().CurrentDevice(), mine);
}

TEST_P(ConformanceTest, CallsChooseNoDeviceForTheirThread) {
  std::thread([&] {
    const std::optional<int> before = driver().CurrentDevice();
    // HIP cannot tell that a thread has not chosen.
    EXPECT_TRUE(!before.has_value() || driver().name() == "hip");
    const int last = driver().device_count() - 1;
    const StreamRef stream = NewStream({}, last);
    EXPECT_OK(driver().Fill(NewSegment(kMiB, last), 1, stream));
    EXPECT_OK(driver().SynchronizeEvent(last, Record(stream)));
    EXPECT_OK(driver().DescribePointer(NewPinned(kMiB).begin));
    EXPECT_OK(driver().DeviceOfStream(stream.handle));
    EXPECT_OK(driver().QueryMemory(last));
    EXPECT_EQ(driver().CurrentDevice(), before);
  }).join();
}

TEST_P(ConformanceTest, ProfilingTurnsOnAndOffWithoutAProfiler) {
  EXPECT_THAT(driver().SetProfiling(0, true),
              AnyOf(IsOk(), StatusIs(kUnimplemented)));
  EXPECT_THAT(driver().SetProfiling(0, false),
              AnyOf(IsOk(), StatusIs(kUnimplemented)));
}

TEST_P(ConformanceTest, SegmentsAreAlignedAndKeepTheirOwnContents) {
  std::vector<Range> segments;
  for (const size_t bytes : {size_t{4}, size_t{516}, kMiB + 4, 33 * kMiB}) {
    segments.push_back(NewSegment(bytes));
    EXPECT_EQ(segments.back().begin % 512, 0);
    ASSERT_OK(kernels().Stamp(a_, segments.back(), bytes));
  }
  for (const Range segment : segments) {
    EXPECT_THAT(WrongWords(segment, segment.bytes), IsOkAndHolds(0));
  }
}

TEST_P(ConformanceTest, ASegmentCountsAgainstFreeMemoryUntilFreed) {
  constexpr size_t kBytes = 256 * kMiB;
  // Other processes may be allocating too.
  bool followed = false;
  for (int attempt = 0; attempt < 10 && !followed; ++attempt) {
    ASSERT_OK_AND_ASSIGN(const MemoryInfo before, driver().QueryMemory(0));
    ASSERT_OK_AND_ASSIGN(const Address address,
                         driver().AllocateSegment(0, kBytes));
    ASSERT_OK_AND_ASSIGN(const MemoryInfo during, driver().QueryMemory(0));
    ASSERT_OK(driver().FreeSegment(0, address));
    ASSERT_OK_AND_ASSIGN(const MemoryInfo after, driver().QueryMemory(0));
    followed = std::min(before.free_bytes, after.free_bytes) >=
               during.free_bytes + kBytes;
  }
  EXPECT_TRUE(followed);
}

TEST_P(ConformanceTest, RunningOutOfMemoryLeavesTheDeviceUsable) {
  EXPECT_THAT(driver().AllocateSegment(0, 2 * info_.total_bytes),
              StatusIs(kResourceExhausted));
  const Range segment = NewSegment(kMiB);
  ASSERT_OK(kernels().Stamp(a_, segment, 7));
  EXPECT_THAT(WrongWords(segment, 7), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, RefusesEmptySegmentsAndBadFrees) {
  EXPECT_THAT(driver().AllocateSegment(0, 0), StatusIs(kInvalidArgument));
  ASSERT_OK_AND_ASSIGN(const Address address,
                       driver().AllocateSegment(0, 4 * kMiB));
  EXPECT_THAT(driver().FreeSegment(0, address + 512),
              StatusIs(kInvalidArgument));
  EXPECT_OK(driver().FreeSegment(0, address));
  EXPECT_THAT(driver().FreeSegment(0, address), StatusIs(kInvalidArgument));
  ForgiveViolations();
}

TEST_P(ConformanceTest, VerifyCountsExactlyTheWordsThatDiffer) {
  ASSERT_OK(kernels().Stamp(a_, block_, 0x01020304));
  // Five whole words, and then bytes of three more.
  ASSERT_OK(kernels().Stamp(a_, {block_.begin + 102, 25}, 9));
  ASSERT_OK(driver().Fill({block_.begin + 1003, 6}, 0, a_));
  EXPECT_THAT(WrongWords(block_, 0x01020304), IsOkAndHolds(8));
  EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, KernelsAndTheHostSharePinnedMemory) {
  const Range pinned = NewPinned(64 * kKiB);
  ASSERT_NE(pinned.begin, 0);
  std::memset(ToPointer(pinned.begin), 0x11, pinned.bytes);
  EXPECT_THAT(WrongWords(pinned, 0x11111111), IsOkAndHolds(0));
  ASSERT_OK(kernels().Stamp(a_, pinned, 0x22222222));
  ASSERT_OK(driver().SynchronizeStream(a_));
  EXPECT_THAT(BytesOf(pinned), Each(0x22));
}

TEST_P(ConformanceTest, HostMemoryIsRegisteredOnceAndUnregisteredByItsStart) {
  std::vector<char> memory(kMiB);
  const Range range = {RoundUp(ToAddress(memory.data()), 64 * kKiB),
                       256 * kKiB};
  EXPECT_THAT(driver().UnregisterHost(0, range.begin), StatusIs(kNotFound));
  ASSERT_OK(driver().RegisterHost(0, range));
  EXPECT_EQ(
      driver().DescribePointer(range.begin + 5).value_or(PointerInfo{}).kind,
      MemoryKind::kPinned);
  EXPECT_THAT(driver().RegisterHost(0, range), StatusIs(kAlreadyExists));
  EXPECT_THAT(driver().RegisterHost(0, {range.begin + 128 * kKiB, range.bytes}),
              StatusIs(kAlreadyExists));
  EXPECT_THAT(driver().UnregisterHost(0, range.begin + 64 * kKiB),
              StatusIs(kNotFound));
  EXPECT_OK(driver().UnregisterHost(0, range.begin));
  ASSERT_OK_AND_ASSIGN(const PointerInfo after,
                       driver().DescribePointer(range.begin));
  EXPECT_EQ(after.kind, MemoryKind::kPageable);
}

TEST_P(ConformanceTest, PinnedBlocksCannotBeRegistered) {
  EXPECT_THAT(driver().RegisterHost(0, NewPinned(kMiB)),
              StatusIs(kAlreadyExists));
}

TEST_P(ConformanceTest, DescribesPointersInsideEachKindOfMemory) {
  const Address device = block_.begin + 100;
  const Address pinned = NewPinned(kMiB).begin + 100;
  const Address pageable = ToAddress(&device);
  EXPECT_THAT(
      driver().DescribePointer(device),
      IsOkAndHolds(testing::FieldsAre(MemoryKind::kDevice, 0, device, 0)));
  EXPECT_THAT(
      driver().DescribePointer(pinned),
      IsOkAndHolds(testing::FieldsAre(MemoryKind::kPinned, 0, pinned, pinned)));
  EXPECT_THAT(
      driver().DescribePointer(pageable),
      IsOkAndHolds(testing::FieldsAre(MemoryKind::kPageable, -1, 0, pageable)));
}

TEST_P(ConformanceTest, CopiesOfEveryKindMoveBytesAtAnyAlignment) {
  constexpr size_t kBytes = 300'001;
  const std::vector<uint8_t> source = Counting(kBytes);
  const Address first = block_.begin + 1;
  const Address second = block_.begin + 512 * kKiB + 2;
  const Range pinned = NewPinned(kBytes);
  for (const bool inferred : {false, true}) {
    const auto copy = [&](Address to, Address from, CopyKind kind) {
      return driver().Copy(to, from, kBytes,
                           inferred ? CopyKind::kInferred : kind, a_);
    };
    std::vector<uint8_t> result(kBytes);
    ASSERT_OK(driver().Fill(block_, 0, a_));
    ASSERT_OK(copy(first, ToAddress(source.data()), CopyKind::kHostToDevice));
    ASSERT_OK(copy(second, first, CopyKind::kDeviceToDevice));
    ASSERT_OK(copy(pinned.begin, second, CopyKind::kDeviceToHost));
    ASSERT_OK(
        copy(ToAddress(result.data()), pinned.begin, CopyKind::kHostToHost));
    ASSERT_OK(driver().SynchronizeStream(a_));
    EXPECT_TRUE(result == source) << "inferred: " << inferred;
  }
}

TEST_P(ConformanceTest, CopiesCarryStampsAndFills) {
  ASSERT_OK(kernels().Stamp(a_, block_, 0x04030201));
  ASSERT_OK(driver().Fill({block_.begin + 2, 1}, 9, a_));
  ASSERT_OK(driver().Copy(block_.begin + 5, block_.begin + 1003, 3,
                          CopyKind::kDeviceToDevice, a_));
  std::vector<uint8_t> result(9);
  ASSERT_OK(driver().Copy(ToAddress(result.data()), block_.begin + 1,
                          result.size(), CopyKind::kDeviceToHost, a_));
  ASSERT_OK(driver().SynchronizeStream(a_));
  EXPECT_THAT(result, testing::ElementsAre(2, 9, 4, 1, 4, 1, 2, 1, 2));
}

TEST_P(ConformanceTest, EmptyCopiesAndFillsSucceed) {
  EXPECT_OK(driver().Copy(0, 0, 0, CopyKind::kInferred, a_));
  EXPECT_OK(driver().Fill({}, 1, a_));
}

TEST_P(ConformanceTest, APageableSourceMayChangeOnceTheCopyIsQueued) {
  std::vector<uint32_t> source(1024, 1);
  const Range target = {block_.begin, 4096};
  ASSERT_OK(kernels().Delay(a_, absl::Milliseconds(10)));
  ASSERT_OK(driver().Copy(target.begin, ToAddress(source.data()), target.bytes,
                          CopyKind::kHostToDevice, a_));
  std::ranges::fill(source, 2);
  EXPECT_THAT(WrongWords(target, 1), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, APinnedSourceIsReadOnlyWhenTheCopyRuns) {
  const Range pinned = NewPinned(kMiB);
  ASSERT_NE(pinned.begin, 0);
  std::memset(ToPointer(pinned.begin), 1, pinned.bytes);
  ASSERT_OK(Hold(a_));
  ASSERT_OK(driver().Copy(block_.begin, pinned.begin, kMiB,
                          CopyKind::kHostToDevice, a_));
  std::memset(ToPointer(pinned.begin), 2, pinned.bytes);
  ASSERT_OK(kernels().Resume(a_));
  EXPECT_THAT(WrongWords(block_, 0x02020202), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, CopiesBetweenDevicesNeedNoPeerAccess) {
  const int last = driver().device_count() - 1;
  const Range far = NewSegment(kMiB, last);
  const Range back = NewSegment(kMiB);
  ASSERT_OK(kernels().Stamp(a_, block_, 5));
  ASSERT_OK(driver().CopyPeer(far.begin, last, block_.begin, 0, far.bytes, a_));
  ASSERT_OK(driver().Copy(back.begin, far.begin, back.bytes,
                          CopyKind::kDeviceToDevice, a_));
  EXPECT_THAT(WrongWords(back, 5), IsOkAndHolds(0));
}

TEST_P(ConformanceTest, ADeviceIsNotItsOwnPeer) {
  EXPECT_THAT(driver().CanAccessPeer(0, 0), IsOkAndHolds(false));
  EXPECT_THAT(driver().SetPeerAccess(0, 0, true), StatusIs(kInvalidArgument));
}

TEST_P(ConformanceTest, PeerAccessOpensAnotherDevicesSegments) {
  if (!driver().CanAccessPeer(0, 1).value_or(false)) {
    GTEST_SKIP() << "needs two devices with peer access";
  }
  const Range far = NewSegment(kMiB, 1);
  EXPECT_THAT(driver().SetPeerAccess(0, 1, false),
              StatusIs(kFailedPrecondition));
  ASSERT_OK(driver().SetPeerAccess(0, 1, true));
  Defer([this] { return driver().SetPeerAccess(0, 1, false); });
  EXPECT_THAT(driver().SetPeerAccess(0, 1, true), StatusIs(kAlreadyExists));
  ASSERT_OK(kernels().Stamp(a_, far, 3));
  EXPECT_THAT(WrongWords(far, 3), IsOkAndHolds(0));
}

}  // namespace
}  // namespace blockyard::internal
