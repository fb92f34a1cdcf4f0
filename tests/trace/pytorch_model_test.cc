#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/trace/trace_text.h"
#include "trace/pytorch_model/model.h"
#include "trace/pytorch_model/replay.h"
#include "trace/read.h"
#include "trace/trace.h"

namespace blockyard::internal::pytorch_model {
namespace {

constexpr double kThreeDecimals = 0.0005;
// Two bisections try different limits, and completing is not monotonic.
constexpr double kBisectionLuck = 0.004;

double OverPeak(uint64_t bytes, const Trace& trace) {
  return static_cast<double>(bytes) /
         static_cast<double>(trace.peak_requested_bytes);
}

// Over the peak request.
struct Ratios {
  double by_default;
  double expandable;
};

// As PyTorch 2.11 reserved on an H200.
void ExpectReserved(const Trace& trace, Ratios measured) {
  const auto reserved = [&](Mode mode) {
    return OverPeak(Replay(trace, mode).usage.peak_reserved_bytes, trace);
  };
  EXPECT_NEAR(reserved(Mode::kDefault), measured.by_default, kThreeDecimals);
  EXPECT_NEAR(reserved(Mode::kExpandable), measured.expandable, kThreeDecimals);
}

TEST(PytorchModelTest, ReservesWhatPytorchDidOnTheEightTraces) {
  const struct {
    const char* name;
    Ratios reserved;
  } jobs[] = {
      {"bert_serve", {7.311, 4.479}},     {"fsdp_train", {1.271, 1.132}},
      {"gnn_train", {4.079, 1.080}},      {"gpt2_train", {1.773, 1.072}},
      {"llama_generate", {1.579, 1.136}}, {"llama_lora", {2.882, 1.185}},
      {"moe_train", {1.517, 1.072}},      {"resnet50_train", {1.220, 1.008}},
  };
  for (const auto& job : jobs) {
    SCOPED_TRACE(job.name);
    ASSERT_OK_AND_ASSIGN(const TraceFile file,
                         ReadTraceFile(ShippedTracePath(job.name)));
    ExpectReserved(file.traces[0], job.reserved);
  }
}

TEST(PytorchModelTest, RunsOutOfMemoryOnTheTracesWherePytorchDid) {
  std::string default_completes;
  std::string expandable_fails;
  int expandable_failures_at_two_percent = 0;
  for (const std::string& name : ShippedTraceNames()) {
    ASSERT_OK_AND_ASSIGN(const TraceFile file,
                         ReadTraceFile(ShippedTracePath(name)));
    const Trace& trace = file.traces[0];
    const auto completes = [&](Mode mode, size_t percent) {
      return Replay(trace, mode, trace.peak_requested_bytes * percent / 100)
          .completed();
    };
    if (completes(Mode::kDefault, 105)) default_completes += name + " ";
    if (!completes(Mode::kExpandable, 105)) expandable_fails += name + " ";
    expandable_failures_at_two_percent += !completes(Mode::kExpandable, 102);
  }
  EXPECT_EQ(default_completes, "fsdp_train gpt2_train resnet50_train ");
  EXPECT_EQ(expandable_fails, "bert_serve ");
  EXPECT_EQ(expandable_failures_at_two_percent, 4);
}

// The limits and pages come from an independent model of the same rules.
struct Pattern {
  const char* name;
  Ratios reserved;
  Ratios smallest_limit;
  uint64_t pages_mapped;
};

void ExpectFigures(const std::string& path, const Pattern& expected) {
  SCOPED_TRACE(expected.name);
  ASSERT_OK_AND_ASSIGN(const TraceFile file, ReadTraceFile(path));
  const Trace& trace = file.traces[0];
  ExpectReserved(trace, expected.reserved);
  EXPECT_EQ(Replay(trace, Mode::kExpandable).usage.pages_mapped,
            expected.pages_mapped);
  ASSERT_OK_AND_ASSIGN(const size_t by_default,
                       FindSmallestLimit(trace, Mode::kDefault));
  ASSERT_OK_AND_ASSIGN(const size_t expandable,
                       FindSmallestLimit(trace, Mode::kExpandable));
  EXPECT_NEAR(OverPeak(by_default, trace), expected.smallest_limit.by_default,
              kBisectionLuck);
  EXPECT_NEAR(OverPeak(expandable, trace), expected.smallest_limit.expandable,
              kBisectionLuck);
}

TEST(PytorchModelTest, GivesTheKnownFiguresOfTheSixPatterns) {
  for (const Pattern& pattern : {
           Pattern{"decode", {11.102, 1.020}, {1.015, 1.010}, 200},
           Pattern{"server", {2.034, 1.503}, {1.649, 1.191}, 263},
           Pattern{"layers", {1.000, 1.000}, {1.000, 1.000}, 3307},
           Pattern{"survivors", {1.941, 1.941}, {1.002, 1.529}, 396},
           Pattern{"comb", {1.500, 1.504}, {1.500, 1.128}, 308},
           Pattern{"phases", {2.406, 1.843}, {1.140, 1.046}, 3774},
       }) {
    ExpectFigures(ShippedTracePath(absl::StrCat("patterns/", pattern.name)),
                  pattern);
  }
}

TEST(PytorchModelTest, GivesTheKnownFiguresOfAnOutsideTrainingJob) {
  const char* const folder = std::getenv("BLOCKYARD_OUTSIDE_DATA");
  if (folder == nullptr) GTEST_SKIP() << "BLOCKYARD_OUTSIDE_DATA is not set";
  ExpectFigures(
      absl::StrCat(folder, "/pytorch-snapshots/medium_128_training.csv"),
      {"medium_128_training", {1.029, 1.021}, {1.009, 1.021}, 345});
}

TEST(PytorchModelTest, DefaultSizesASegmentByItsFirstRequest) {
  const auto reserved_for = [](size_t bytes) {
    Model model(Mode::kDefault);
    EXPECT_TRUE(model.Allocate(bytes, 0).has_value());
    return model.usage().reserved_bytes;
  };
  EXPECT_EQ(reserved_for(0), 0);
  EXPECT_EQ(reserved_for(kMiB), 2 * kMiB);
  EXPECT_EQ(reserved_for(kMiB + 1), 20 * kMiB);
  EXPECT_EQ(reserved_for(10 * kMiB), 10 * kMiB);
  EXPECT_EQ(reserved_for(10 * kMiB + 1), 12 * kMiB);
}

TEST(PytorchModelTest, MemoryReachesAnotherStreamOnlyThroughTheDriver) {
  Model model(Mode::kDefault, 100 * kMiB);
  model.Free(model.Allocate(60 * kMiB, 1).value());
  EXPECT_TRUE(model.Allocate(60 * kMiB, 2).has_value());
  EXPECT_EQ(model.usage().segments_allocated, 2);
  EXPECT_EQ(model.usage().segments_freed, 1);
  EXPECT_EQ(model.usage().retries, 1);
  EXPECT_FALSE(model.Allocate(60 * kMiB, 1).has_value());
}

TEST(PytorchModelTest, ExpandableUnmapsWholePagesAndFillsTheLowestGap) {
  Model model(Mode::kExpandable);
  ASSERT_TRUE(model.Allocate(10 * kMiB, 0).has_value());
  const Model::Block middle = model.Allocate(60 * kMiB, 0).value();
  ASSERT_TRUE(model.Allocate(10 * kMiB, 0).has_value());
  model.Free(middle);
  model.EmptyCache();
  EXPECT_EQ(model.usage().pages_unmapped, 2);
  EXPECT_EQ(model.usage().reserved_bytes, 40 * kMiB);

  ASSERT_TRUE(model.Allocate(60 * kMiB, 0).has_value());
  EXPECT_EQ(model.usage().pages_mapped, 6);
  EXPECT_EQ(model.usage().reserved_bytes, 80 * kMiB);
}

TEST(PytorchModelTest, ReplayEmptiesTheCacheAndNamesTheRowThatFailed) {
  const Trace trace = {.rows = {{.bytes = 30 * kMiB, .action = Action::kAlloc},
                                {.bytes = 30 * kMiB, .action = Action::kFree},
                                {.action = Action::kEmptyCache},
                                {.bytes = 50 * kMiB, .action = Action::kAlloc}},
                       .slot_count = 1,
                       .peak_requested_bytes = 50 * kMiB};
  EXPECT_EQ(Replay(trace, Mode::kDefault).usage.peak_reserved_bytes, 50 * kMiB);
  EXPECT_EQ(Replay(trace, Mode::kDefault, 48 * kMiB).out_of_memory_row, 3);
}

}  // namespace
}  // namespace blockyard::internal::pytorch_model
