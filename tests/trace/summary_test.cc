#include "trace/summary.h"

#include <malloc.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "allocator/allocator.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/format_bytes.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/trace/trace_text.h"
#include "trace/pytorch_model/model.h"
#include "trace/pytorch_model/replay.h"
#include "trace/pytorch_model/shadow.h"
#include "trace/read.h"
#include "trace/replay.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

using pytorch_model::Mode;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

auto HasLine(const std::string& title, const std::string& value) {
  return ContainsRegex("\n  " + title + " +" + value);
}

class SummaryTest : public testing::Test {
 protected:
  Address Allocate(size_t bytes, int device = 0) {
    return allocator_.Allocate(bytes, {.device = device}).value();
  }
  void UseBriefly(size_t bytes) { ASSERT_OK(allocator_.Free(Allocate(bytes))); }
  std::string Finish() { return summary_->Finish().value(); }

  SimulatedDriver driver_{{.host_visible = false}};
  Allocator allocator_{driver_};
  std::unique_ptr<Summary> summary_ = Summary::Start(allocator_).value();
};

TEST_F(SummaryTest, GivesThePeaksBesidePyTorchs) {
  UseBriefly(300 * kMiB);
  UseBriefly(510 * kMiB);
  const std::string text = Finish();
  EXPECT_THAT(text, HasLine("Peak live", "510.00 MiB"));
  EXPECT_THAT(text, HasLine("Peak reserved", "510.00 MiB"));
  EXPECT_THAT(text, HasLine("PyTorch's default", "810.00 MiB  estimate"));
  EXPECT_THAT(text,
              HasLine("PyTorch's expandable segments", "520.00 MiB  estimate"));
  EXPECT_THAT(text, Not(ContainsRegex("saved no|spilled|failed|device 1")));
}

TEST_F(SummaryTest, EstimatesAreThoseOfAReplayOfTheSameJob) {
  const Trace trace =
      ReadTraceFile(ShippedTracePath("fsdp_train")).value().traces[0];
  ASSERT_OK(Replay(trace, allocator_));
  const auto peak = [&](Mode mode) {
    return FormatBytes(
        pytorch_model::Replay(trace, mode).usage.peak_reserved_bytes);
  };
  const std::string text = Finish();
  EXPECT_THAT(text, HasLine("PyTorch's default", peak(Mode::kDefault)));
  EXPECT_THAT(
      text, HasLine("PyTorch's expandable segments", peak(Mode::kExpandable)));
}

TEST_F(SummaryTest, SaysWhenNothingWasSaved) {
  UseBriefly(100 * kMiB);
  EXPECT_THAT(Finish(), HasSubstr("saved no memory over PyTorch's default."));
}

TEST_F(SummaryTest, PeaksOutlastResets) {
  UseBriefly(100 * kMiB);
  ASSERT_OK(allocator_.EmptyCache(0));
  ASSERT_OK(allocator_.ResetPeaks(0));
  ASSERT_OK(allocator_.ResetTotals(0));
  UseBriefly(40 * kMiB);
  const std::string text = Finish();
  EXPECT_THAT(text, HasLine("Peak live", "100.00 MiB"));
  EXPECT_THAT(text, HasLine("Peak reserved", "100.00 MiB"));
}

TEST_F(SummaryTest, EmptyingTheCacheEmptiesPyTorchsToo) {
  UseBriefly(100 * kMiB);
  ASSERT_OK(allocator_.EmptyCache(0));
  UseBriefly(200 * kMiB);
  EXPECT_THAT(Finish(), HasLine("PyTorch's default", "200.00 MiB"));
}

TEST_F(SummaryTest, PrivatePoolsAreApartInPyTorchToo) {
  UseBriefly(100 * kMiB);
  ASSERT_OK(allocator_.Allocate(100 * kMiB, {}, *allocator_.CreatePool(0)));
  EXPECT_THAT(Finish(), HasLine("PyTorch's default", "200.00 MiB"));
}

TEST_F(SummaryTest, PyTorchIsHeldToTheJobsLimit) {
  ASSERT_OK(allocator_.SetLimit(0, 700 * kMiB));
  UseBriefly(400 * kMiB);
  Allocate(20 * kMiB);  // It pins the default's segment.
  Allocate(600 * kMiB);
  const std::string text = Finish();
  EXPECT_THAT(text, HasLine("PyTorch's default",
                            "out of memory  estimate, with 700.00 MiB"));
  EXPECT_THAT(text, Not(HasSubstr("over PyTorch's default")));
}

TEST_F(SummaryTest, TellsOfSpillsAndFailures) {
  ASSERT_OK(allocator_.Configure("limit:256MiB,spill:256MiB"));
  Allocate(256 * kMiB);
  Allocate(64 * kMiB);
  ASSERT_FALSE(allocator_.Allocate(kGiB, {}).ok());
  const std::string text = Finish();
  EXPECT_THAT(text, HasLine("Peak live", "320.00 MiB"));
  EXPECT_THAT(text, HasLine("Peak reserved", "256.00 MiB"));
  EXPECT_THAT(text, HasLine("Peak spilled to the host", "64.00 MiB"));
  EXPECT_THAT(text, HasLine("Requests that failed", "1 "));
}

TEST_F(SummaryTest, OnlyMissesAndReleasesCountAsMapping) {
  const auto spent = [&] { return allocator_.Stats(0)->mapping_nanoseconds; };
  UseBriefly(100 * kMiB);
  const uint64_t after_miss = spent();
  EXPECT_GT(after_miss, 0);
  UseBriefly(100 * kMiB);
  EXPECT_EQ(spent(), after_miss);
  ASSERT_OK(allocator_.EmptyCache(0));
  EXPECT_GT(spent(), after_miss);
}

TEST_F(SummaryTest, IsEmptyIfNoDeviceWasUsed) {
  ASSERT_OK(allocator_.AllocatePinned(1000));
  EXPECT_EQ(Finish(), "");
}

TEST_F(SummaryTest, FollowsEveryCallOfManyThreads) {
  std::vector<std::jthread> threads;
  for (const int device : {0, 1, 0, 1}) {
    threads.emplace_back([this, device] {
      for (int round = 0; round < 20'000; ++round) {
        ASSERT_OK(allocator_.Free(Allocate(kMiB / 2, device)));
      }
    });
  }
  threads.clear();
  // One lost free would pin a block, and three would call for more memory.
  EXPECT_THAT(Finish(), ContainsRegex("device 0 .*default +2.00 MiB.*"
                                      "device 1 .*default +2.00 MiB"));
}

TEST(ShadowTest, RecordsLevelOffThoughSizesAndStreamsNeverRepeat) {
  for (const Mode mode : {Mode::kDefault, Mode::kExpandable}) {
    pytorch_model::Shadow shadow(mode);
    shadow.set_limit(kGiB);
    uint64_t id = 0;
    const auto host_bytes_after = [&](uint64_t calls) {
      while (++id < calls) {
        shadow.Allocate(id, 100 * id, /*stream=*/id);
        shadow.Free(id);
      }
      return mallinfo2().uordblks;
    };
    const size_t early = host_bytes_after(1000);
    EXPECT_LT(host_bytes_after(50'000), early + 256 * kKiB);
    EXPECT_FALSE(shadow.ran_out_under().has_value());
  }
}

}  // namespace
}  // namespace blockyard::internal
