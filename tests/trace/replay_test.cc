#include "trace/replay.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/counters.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver.h"
#include "tests/trace/trace_text.h"
#include "trace/fit.h"
#include "trace/read.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

Trace TraceOf(const std::string& rows) {
  return ReadContent("action,id,bytes,stream\n" + rows).value().traces[0];
}

Trace Shipped(const std::string& name) {
  return ReadTraceFile(ShippedTracePath(name)).value().traces[0];
}

// 64 MiB on stream 0, shared with stream 1 and freed; then two more.
Trace SharedBlock() {
  return TraceOf(
      "alloc,1,67108864,0\nrecord,1,,1\nfree,1,,\n"
      "alloc,2,67108864,0\nalloc,3,0,0\nalloc,4,67108864,1\nstep,,,\n");
}

TEST(ReplayTest, GivesThePeaksAndLeavesNothingLive) {
  SimulatedDriver driver;
  Allocator allocator(driver);
  ASSERT_OK_AND_ASSIGN(const ReplayResult result,
                       Replay(SharedBlock(), allocator, {.device = 1}));
  EXPECT_TRUE(result.completed());
  EXPECT_EQ(result.peak_requested_bytes, 128 * kMiB);
  ASSERT_OK_AND_ASSIGN(const Counters stats, allocator.Stats(1));
  EXPECT_GE(result.peak_reserved_bytes, 128 * kMiB);
  EXPECT_EQ(result.peak_reserved_bytes, stats.reserved_bytes.peak());
  EXPECT_EQ(stats.allocated_bytes.current(), 0);
  EXPECT_EQ(driver.resources().streams, 0);
}

TEST(ReplayTest, StopsAtTheRowThatRunsOutOfMemory) {
  SimulatedDriver driver;
  Allocator allocator(driver, {.limit = {.bytes = 100 * kMiB}});
  ASSERT_OK_AND_ASSIGN(const ReplayResult result,
                       Replay(SharedBlock(), allocator));
  EXPECT_EQ(result.out_of_memory_row, 5);
  EXPECT_THAT(result.out_of_memory_message, HasSubstr("64"));
}

TEST(ReplayTest, CheckCatchesAnAllocatorThatReusesTooSoon) {
  class HastyDriver : public SimulatedDriver {
    absl::StatusOr<bool> IsEventDone(int /*device*/,
                                     EventHandle /*event*/) override {
      return true;
    }
  };
  HastyDriver driver;
  Allocator allocator(driver);
  const Trace trace = SharedBlock();
  Replayer replayer(trace, allocator,
                    {.kernels = &driver.kernels(), .check_words = true});
  ASSERT_OK(replayer.RunUntil(4));
  ASSERT_OK(driver.Advance({}));  // Stream 0 overtakes stream 1.
  ASSERT_OK_AND_ASSIGN(const ReplayResult result, replayer.Finish());
  EXPECT_EQ(result.wrong_words, 64 * kMiB / sizeof(uint32_t));
  EXPECT_THAT(driver.violations(), Contains(HasSubstr("race")));
}

TEST(FitTest, TraceCompletesUnderTheLimitButNotJustBelow) {
  const Trace trace = Shipped("resnet50_train");
  SimulatedDriver driver({.host_visible = false});
  for (const Backing backing : {Backing::kPages, Backing::kSegments}) {
    std::vector<double> progress;
    ASSERT_OK_AND_ASSIGN(
        const Fit fit,
        FitTrace(trace, driver, {.backing = backing},
                 [&](double done) { progress.push_back(done); }));
    const size_t limit = fit.limit_bytes;
    for (const size_t bytes : {limit, limit - kFitPrecision}) {
      Allocator allocator(driver,
                          {.backing = backing, .limit = {.bytes = bytes}});
      ASSERT_OK_AND_ASSIGN(const ReplayResult result, Replay(trace, allocator));
      EXPECT_EQ(result.completed(), bytes == limit);
    }
    ASSERT_FALSE(progress.empty());
    EXPECT_LT(progress.back(), 1);
  }
}

TEST(FitTest, LargestLimitThatFailsAboveTheSmallestIsFound) {
  const auto search = [](size_t least, size_t most) {
    return FindLargerLimitThatFails(kGiB, 2 * kGiB, [=](size_t limit) {
      return least <= limit && limit <= most ? absl::ResourceExhaustedError("")
                                             : absl::OkStatus();
    });
  };
  EXPECT_THAT(search(1200 * kMiB, 1280 * kMiB), IsOkAndHolds(1280 * kMiB));
  EXPECT_THAT(search(1026 * kMiB, 1030 * kMiB), IsOkAndHolds(1028 * kMiB));
  EXPECT_THAT(search(0, kGiB - 1), IsOkAndHolds(std::nullopt));
}

TEST(FitTest, TraceLargerThanTheDeviceIsOutOfMemory) {
  SimulatedDriver driver({.device_bytes = 100 * kMiB});
  EXPECT_THAT(FitTrace(SharedBlock(), driver),
              StatusIs(absl::StatusCode::kResourceExhausted));
}

std::vector<DriverSpec> Drivers() {
  return {SimulatedSpec({.host_visible = false}), CudaSpec()};
}

class WordCheckTest : public DriverTest {};

TEST_P(WordCheckTest, CountsTheWordsOfAnOverwrittenBlock) {
  Allocator allocator(driver());
  const Trace trace = SharedBlock();
  Replayer replayer(trace, allocator,
                    {.kernels = &kernels(), .check_words = true});
  ASSERT_OK(replayer.RunUntil(4));
  ASSERT_OK(kernels().Stamp({}, {replayer.address(trace.rows[3].slot), 40}, 0));
  ASSERT_OK_AND_ASSIGN(const ReplayResult result, replayer.Finish());
  EXPECT_EQ(result.wrong_words, 10);
}

INSTANTIATE_TEST_SUITE_P(Drivers, WordCheckTest, testing::ValuesIn(Drivers()),
                         testing::PrintToStringParamName());

class ShippedTraceTest
    : public testing::TestWithParam<std::tuple<DriverSpec, std::string>>,
      protected TestDriver {
 protected:
  void SetUp() override { static_cast<void>(Open(std::get<0>(GetParam()))); }

  static Trace Load() { return Shipped(std::get<1>(GetParam())); }

  void ExpectNoWrongWord(const Trace& trace, const Options& options) {
    Allocator allocator(driver(), options);
    ASSERT_OK_AND_ASSIGN(
        const ReplayResult result,
        Replay(trace, allocator, {.kernels = &kernels(), .check_words = true}));
    EXPECT_EQ(result.wrong_words, 0);
    EXPECT_TRUE(result.completed()) << result.out_of_memory_message;
    EXPECT_EQ(result.peak_requested_bytes, trace.peak_requested_bytes);
  }
};

TEST_P(ShippedTraceTest, PagesKeepEveryWordWhileStreamsLag) {
  ExpectNoWrongWord(Load(), {.backing = Backing::kPages});
}

TEST_P(ShippedTraceTest, SegmentsKeepEveryWordWhileStreamsLag) {
  ExpectNoWrongWord(Load(), {.backing = Backing::kSegments});
}

// At a limit, blocks change stream while work on them is still queued.
class SharedStreamsTest : public ShippedTraceTest {};

TEST_P(SharedStreamsTest, PagesKeepEveryWordAtALimit) {
  const Trace trace = Load();
  ExpectNoWrongWord(trace,
                    {.backing = Backing::kPages,
                     .limit = {.bytes = trace.peak_requested_bytes * 11 / 10}});
}

std::string NameOf(
    const testing::TestParamInfo<ShippedTraceTest::ParamType>& info) {
  return absl::StrCat(std::get<0>(info.param).name, "_",
                      std::get<1>(info.param));
}

INSTANTIATE_TEST_SUITE_P(
    Drivers, ShippedTraceTest,
    testing::Combine(testing::ValuesIn(Drivers()),
                     testing::ValuesIn(ShippedTraceNames())),
    NameOf);
INSTANTIATE_TEST_SUITE_P(Drivers, SharedStreamsTest,
                         testing::Combine(testing::ValuesIn(Drivers()),
                                          testing::Values("bert_serve",
                                                          "fsdp_train")),
                         NameOf);

}  // namespace
}  // namespace blockyard::internal
