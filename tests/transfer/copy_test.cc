#include "transfer/copy.h"

#include <cstdint>

#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/transfer/fixture.h"

namespace blockyard::internal {
namespace {

using enum CopyKind;
using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr size_t kBytes = 1000;

auto IsRefused(const char* naming) {
  return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(naming));
}

class CopyTest : public TransferTest {};
INSTANTIATE_TEST_SUITE_P(Drivers, CopyTest,
                         OnBothBackings(LaggingSpec(), CudaSpec()),
                         SettingName);

TEST_P(CopyTest, EveryDirectionMovesTheBytesBlockingAndAsync) {
  const StreamRef stream = NewStream();
  const Bytes content = Pattern(kBytes);
  for (const Timing timing : {kBlocking, Timing(stream.handle)}) {
    for (const bool inferred : {false, true}) {
      Bytes result(kBytes);
      const auto hop = [&](Address to, Address from, CopyKind direction) {
        EXPECT_OK(Copy(allocator(), to, from, kBytes,
                       inferred ? kInferred : direction, timing));
        return to;
      };
      Address at = ToAddress(content.data());
      at = hop(NewBlock(kBytes), at, kHostToDevice);
      at = hop(NewBlock(kBytes), at, kDeviceToDevice);
      at = hop(NewPinned(Bytes(kBytes)), at, kDeviceToHost);
      hop(ToAddress(result.data()), at, kHostToHost);
      if (timing != kBlocking) {
        ASSERT_OK(allocator().SynchronizeStream(stream));
      }
      EXPECT_EQ(result, content);
    }
  }
}

TEST_P(CopyTest, FillSetsJustItsRangeOfDeviceOrPinnedMemory) {
  const StreamRef stream = NewStream();
  for (const Address block : {NewBlock(4), NewPinned(Bytes(4))}) {
    ASSERT_OK(Fill(allocator(), {block, 4}, 7, kBlocking));
    ASSERT_OK(Fill(allocator(), {block + 1, 2}, 9, stream.handle));
    ASSERT_OK(allocator().SynchronizeStream(stream));
    EXPECT_EQ(Read(block, 4), Bytes({7, 9, 9, 7}));
  }
}

TEST_P(CopyTest, BlockOfManyPagesIsFilledAndCopiedWhole) {
  constexpr size_t kLarge = 70 * kMiB + 3;
  const Address from = NewBlock(kLarge);
  const Address to = NewBlock(kLarge);
  ASSERT_OK(Fill(allocator(), {from, kLarge}, 5, kBlocking));
  ASSERT_OK(Copy(allocator(), to, from, kLarge, kInferred, kBlocking));
  for (const size_t offset : {size_t{0}, 32 * kMiB - 1, kLarge - 2}) {
    EXPECT_EQ(Read(to + offset, 2), Bytes({5, 5})) << offset;
  }
}

TEST_P(CopyTest, RunningPastTheRequestedSizeIsRefusedAndWritesNothing) {
  const Address small = NewBlock(kBytes);
  const Address large = NewBlock(2 * kBytes);
  const Address pinned = NewPinned(Bytes(kBytes));
  Write(small, Pattern(kBytes));
  Write(large, Bytes(2 * kBytes));

  for (const Timing timing : {kBlocking, Timing(nullptr)}) {
    const auto copy = [&](Address to, Address from, size_t bytes) {
      return Copy(allocator(), to, from, bytes, kInferred, timing);
    };
    EXPECT_THAT(copy(small, large, kBytes + 1), IsRefused("dst is too short"));
    EXPECT_THAT(copy(large, small + 1, kBytes), IsRefused("src is too short"));
    EXPECT_THAT(copy(pinned + 1, large, kBytes), IsRefused("dst is too short"));
    EXPECT_THAT(copy(small + kBytes + 1, large, 1), IsRefused("dst"));
    EXPECT_THAT(copy(small + 1, large, SIZE_MAX), IsRefused("dst"));
    EXPECT_THAT(Fill(allocator(), {small + 1, kBytes}, 0, timing),
                IsRefused("dst is too short"));
    EXPECT_THAT(CopyPeer(allocator(), small, 0, large, 0, kBytes + 1, timing),
                IsRefused("dst is too short"));
  }
  EXPECT_EQ(Read(small, kBytes), Pattern(kBytes));
  EXPECT_EQ(Read(large, 2 * kBytes), Bytes(2 * kBytes));
}

TEST_P(CopyTest, FreedBlockIsRefused) {
  const Address live = NewBlock(kBytes);
  for (const Address freed :
       {NewBlock(kBytes), NewBlock(40 * kMiB), NewPinned(Bytes(kBytes))}) {
    ASSERT_OK(allocator().Free(freed));
    const auto is_freed = [](const char* argument) {
      return StatusIs(absl::StatusCode::kNotFound,
                      AllOf(HasSubstr(argument), HasSubstr("freed")));
    };
    EXPECT_THAT(Copy(allocator(), freed, live, 8, kInferred, kBlocking),
                is_freed("dst"));
    EXPECT_THAT(Copy(allocator(), live, freed + 8, 8, kInferred, nullptr),
                is_freed("src"));
    EXPECT_THAT(Fill(allocator(), {freed, 8}, 0, nullptr), is_freed("dst"));
  }
}

TEST_P(CopyTest, DirectionMustMatchThePointers) {
  const Address block = NewBlock(kBytes);
  const Address foreign = Value(driver().AllocateSegment(0, kBytes));
  Bytes own(kBytes);
  const Address host = ToAddress(own.data());
  const auto copy = [&](Address to, Address from, CopyKind direction) {
    return Copy(allocator(), to, from, 8, direction, kBlocking);
  };
  for (const Address device : {block, foreign}) {
    EXPECT_THAT(copy(host, device, kHostToDevice),
                IsRefused("direction is host to device, but dst is pageable"));
    EXPECT_THAT(copy(device, host, kDeviceToHost),
                IsRefused("but dst is memory of device 0"));
    EXPECT_THAT(copy(device, host, kDeviceToDevice), IsRefused("but src"));
    EXPECT_THAT(copy(host, device, kHostToHost), IsRefused("but src"));
    EXPECT_OK(copy(device, host, kHostToDevice));
  }
  EXPECT_OK(driver().FreeSegment(0, foreign));
}

TEST_P(CopyTest, MappedPinnedMemoryMayStandForDeviceMemory) {
  const Address block = NewBlock(kBytes);
  ASSERT_OK(Copy(allocator(), block, NewPinned(Pattern(kBytes)), kBytes,
                 kDeviceToDevice, kBlocking));
  EXPECT_EQ(Read(block, kBytes), Pattern(kBytes));
}

TEST_P(CopyTest, NullOverlappingAndWrappingRangesAreRefused) {
  const Address block = NewBlock(kBytes);
  Bytes own(2);
  const Address host = ToAddress(own.data());
  const auto copy = [&](Address to, Address from, size_t bytes) {
    return Copy(allocator(), to, from, bytes, kInferred, kBlocking);
  };
  EXPECT_THAT(copy(0, block, 1), IsRefused("dst is null"));
  EXPECT_THAT(copy(block, 0, 1), IsRefused("src is null"));
  EXPECT_THAT(copy(block + 7, block, 8), IsRefused("overlap"));
  EXPECT_THAT(copy(block, block + 7, 8), IsRefused("overlap"));
  EXPECT_OK(copy(block + 8, block, 8));
  EXPECT_THAT(copy(host, host + 1, SIZE_MAX), IsRefused("address space"));
  EXPECT_THAT(Fill(allocator(), {host, 2}, 0, kBlocking),
              IsRefused("dst is pageable"));
}

TEST_P(CopyTest, ZeroBytesSucceedWithAnyPointers) {
  EXPECT_OK(Copy(allocator(), 0, 0, 0, kHostToDevice, kBlocking));
  EXPECT_OK(CopyPeer(allocator(), 0, 0, 0, 0, 0, nullptr));
  EXPECT_OK(Fill(allocator(), {}, 0, nullptr));
}

TEST_P(CopyTest, BlocksMayBeFreedRightAfterAnAsyncCopyOrFill) {
  const StreamRef owner = NewStream();
  const StreamRef worker = NewStream();
  const Address source = NewPinned(Pattern(kBytes));
  const Address staged = NewBlock(kBytes, owner);
  const Address filled = NewBlock(kBytes, owner);
  const Address result = NewPinned(Bytes(kBytes));

  ASSERT_OK(kernels().Delay(worker, absl::Milliseconds(300)));
  const Timing timing = worker.handle;
  EXPECT_OK(Copy(allocator(), staged, source, kBytes, kInferred, timing));
  EXPECT_OK(Copy(allocator(), result, staged, kBytes, kInferred, timing));
  EXPECT_OK(Fill(allocator(), {filled, kBytes}, 1, timing));
  for (const Address block : {source, staged, filled}) {
    EXPECT_OK(allocator().Free(block));
  }
  EXPECT_NE(NewPinned(Bytes(kBytes)), source);
  EXPECT_THAT(NewBlock(kBytes, owner),
              testing::Not(testing::AnyOf(staged, filled)));

  ASSERT_OK(allocator().SynchronizeStream(worker));
  EXPECT_EQ(Read(result, kBytes), Pattern(kBytes));
}

TEST_P(CopyTest, ForeignAndDefaultStreamsAreRecordedToo) {
  const StreamRef foreign = Value(driver().CreateStream(0, {}));
  const Address block = NewBlock(kBytes);
  for (const StreamRef stream :
       {foreign, StreamRef{},
        StreamRef{0, ToPointer(StreamRef::kPerThreadHandle)}}) {
    const Address source = NewPinned(Pattern(kBytes));
    ASSERT_OK(kernels().Delay(stream, absl::Milliseconds(100)));
    ASSERT_OK(
        Copy(allocator(), block, source, kBytes, kInferred, stream.handle));
    ASSERT_OK(allocator().Free(source));
    NewPinned(Bytes(kBytes));
    ASSERT_OK(driver().SynchronizeStream(stream));
    EXPECT_EQ(Read(block, kBytes), Pattern(kBytes));
  }
  EXPECT_OK(driver().DestroyStream(foreign));
}

TEST_P(CopyTest, BlockingCopyFollowsEarlierWorkOnTheDefaultStream) {
  const Address block = NewBlock(4);
  ASSERT_OK(kernels().Delay({}, absl::Milliseconds(20)));
  ASSERT_OK(kernels().Stamp({}, {block, 4}, 0x03030303));
  EXPECT_EQ(Read(block, 4), Bytes(4, 3));
}

TEST_P(CopyTest, SymbolIsWrittenAtAnOffsetWithinItsSize) {
  const Range symbol = {Value(driver().AllocateSegment(0, kKiB)), 6};
  const Bytes pair = {1, 2};
  const Range source = {ToAddress(pair.data()), 2};
  const auto copy = [&](size_t offset, Range from, CopyKind direction) {
    return CopyToSymbol(allocator(), symbol, offset, from, direction,
                        kBlocking);
  };
  ASSERT_OK(Fill(allocator(), {symbol.begin, 8}, 0, kBlocking));
  EXPECT_OK(copy(1, source, kHostToDevice));
  EXPECT_OK(copy(4, {symbol.begin + 1, 2}, kDeviceToDevice));
  EXPECT_THAT(copy(5, source, kInferred), IsRefused("symbol is too short"));
  EXPECT_THAT(copy(SIZE_MAX, source, kInferred), IsRefused("offset"));
  EXPECT_THAT(copy(0, source, kDeviceToHost), IsRefused("direction"));
  EXPECT_THAT(CopyToSymbol(allocator(), source, 0, {symbol.begin, 1}, kInferred,
                           kBlocking),
              IsRefused("cudaGetSymbolAddress"));
  EXPECT_EQ(Read(symbol.begin, 8), Bytes({0, 1, 2, 0, 1, 2, 0, 0}));
  EXPECT_OK(driver().FreeSegment(0, symbol.begin));
}

TEST_P(CopyTest, AsyncCopiesAndFillsAreCapturedIntoAGraph) {
  const StreamRef stream = NewStream();
  const Address block = NewBlock(4);
  const Address result = NewPinned(Bytes(4));

  ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
  EXPECT_OK(Fill(allocator(), {block, 4}, 6, stream.handle));
  EXPECT_OK(Copy(allocator(), result, block, 4, kInferred, stream.handle));
  ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(stream));
  EXPECT_EQ(Read(result, 4), Bytes(4));

  ASSERT_OK(kernels().Launch(graph, stream));
  ASSERT_OK(allocator().SynchronizeStream(stream));
  EXPECT_EQ(Read(result, 4), Bytes(4, 6));
  EXPECT_OK(kernels().DestroyGraph(graph));
}

TEST_P(CopyTest, BlockingCallNeverBreaksACapture) {
  const Address block = NewBlock(4);
  for (const bool blocking : {false, true}) {
    const StreamRef stream =
        Value(allocator().CreateStream(0, {.blocking = blocking}));
    ASSERT_OK(kernels().BeginCapture(stream, CaptureMode::kGlobal));
    EXPECT_THAT(Fill(allocator(), {block, 4}, 1, kBlocking),
                StatusIs(blocking ? absl::StatusCode::kFailedPrecondition
                                  : absl::StatusCode::kOk));
    ASSERT_OK_AND_ASSIGN(const GraphHandle graph, kernels().EndCapture(stream));
    EXPECT_OK(kernels().DestroyGraph(graph));
  }
}

// These look inside the driver, or need its second device.
class SimulatedCopyTest : public TransferTest {};
INSTANTIATE_TEST_SUITE_P(Drivers, SimulatedCopyTest,
                         OnBothBackings(LaggingSpec()), SettingName);

TEST_P(SimulatedCopyTest, CopyBetweenBlocksOnAnAnnouncedStreamIsOneDriverCall) {
  const StreamRef stream =
      Value(allocator().CreateStream(0, {}, /*announced=*/true));
  const Address to = NewBlock(kBytes, stream);
  const Address from = NewPinned(Bytes(kBytes));
  ASSERT_OK(Copy(allocator(), to, from, 8, kInferred, stream.handle));

  const uint64_t before = simulated()->call_count();
  ASSERT_OK(Copy(allocator(), to, from, 8, kInferred, stream.handle));
  EXPECT_EQ(simulated()->call_count() - before, 1);
}

TEST_P(SimulatedCopyTest, PeerCopiesNeedNoPeerAccess) {
  const StreamRef stream = NewStream(1);
  const Address first = NewBlock(kBytes, {0});
  const Address second = NewBlock(kBytes, {1});
  const Address third = NewBlock(kBytes, {0});
  const Address fourth = NewBlock(kBytes, {1});
  Write(first, Pattern(kBytes));
  ASSERT_OK(CopyPeer(allocator(), second, 1, first, 0, kBytes, kBlocking));
  ASSERT_OK(CopyPeer(allocator(), third, 0, second, 1, kBytes, stream.handle));
  ASSERT_OK(Copy(allocator(), fourth, third, kBytes, kInferred, stream.handle));
  ASSERT_OK(allocator().SynchronizeStream(stream));
  EXPECT_EQ(Read(fourth, kBytes), Pattern(kBytes));
}

TEST_P(SimulatedCopyTest, PeerCopyChecksBothDevices) {
  const Address zero = NewBlock(kBytes, {0});
  const Address one = NewBlock(kBytes, {1});
  EXPECT_THAT(CopyPeer(allocator(), one, 2, zero, 0, 1, kBlocking),
              StatusIs(absl::StatusCode::kOutOfRange, HasSubstr("dst_device")));
  EXPECT_THAT(CopyPeer(allocator(), one, 1, zero, -1, 1, kBlocking),
              StatusIs(absl::StatusCode::kOutOfRange, HasSubstr("src_device")));
  EXPECT_THAT(CopyPeer(allocator(), one, 1, zero, 1, 1, kBlocking),
              IsRefused("src_device is 1, but src is memory of device 0"));
}

TEST_P(SimulatedCopyTest, NullStreamIsOrderedOnTheCurrentAndTheOwningDevice) {
  ASSERT_OK(driver().SetCurrentDevice(0));
  const Range block = {NewBlock(4, {1}), 4};
  const Range host = {NewPinned(Bytes(4)), 4};
  ASSERT_OK(kernels().Stamp({1}, block, 0x01010101));
  ASSERT_OK(driver().Fill(host, 9, {0}));

  ASSERT_OK(Copy(allocator(), host.begin, block.begin, 4, kInferred, nullptr));
  ASSERT_OK(kernels().Stamp({1}, block, 0));
  ASSERT_OK(driver().SynchronizeStream({0}));

  simulated()->TouchFromHost(host);
  EXPECT_EQ(*static_cast<uint32_t*>(ToPointer(host.begin)), 0x01010101);
  EXPECT_EQ(driver().CurrentDevice(), 0);
}

TEST_P(SimulatedCopyTest, WorkOnOneDeviceActivatesNoOther) {
  const Address block = NewBlock(kBytes, {1});
  ASSERT_OK(Fill(allocator(), {block, kBytes}, 2, nullptr));
  EXPECT_EQ(Read(block, kBytes), Bytes(kBytes, 2));
  EXPECT_FALSE(simulated()->IsActive(0));
}

TEST_P(SimulatedCopyTest, DriverFailureIsReportedAndLeavesNoEvent) {
  ASSERT_OK(driver().SetCurrentDevice(0));
  const Range block = {NewBlock(kBytes, {1}), kBytes};
  const size_t events = simulated()->resources().events;
  for (const SimulatedCall call :
       {SimulatedCall::kCreateEvent, SimulatedCall::kRecordEvent,
        SimulatedCall::kWaitForEvent, SimulatedCall::kFill,
        SimulatedCall::kSynchronizeStream}) {
    simulated()->FailNextCall(call);
    EXPECT_EQ(Fill(allocator(), block, 1, kBlocking),
              SimulatedDriver::InjectedError());
    EXPECT_EQ(simulated()->resources().events, events);
  }
}

}  // namespace
}  // namespace blockyard::internal
