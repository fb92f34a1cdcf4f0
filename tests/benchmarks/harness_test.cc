#include <unistd.h>

#include <csignal>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "benchmarks/isolation.h"
#include "benchmarks/measures/step_gates.h"
#include "benchmarks/measures/workload.h"
#include "benchmarks/report/report.h"
#include "benchmarks/report/summary.h"
#include "benchmarks/results.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/trace/trace_text.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

using internal::IsOkAndHolds;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

Task Succeeds() {
  return {"calls", "good", [] { return Metrics{{"call_ns", 0.1}}; }};
}

Task Raises(int signal) {
  return {"calls", "bad", [signal] {
            raise(signal);
            return Metrics();
          }};
}

TEST(IsolationTest, CrashLosesOnlyItsOwnTask) {
  ASSERT_OK_AND_ASSIGN(
      const std::vector<Result> results,
      RunIsolated("peer", absl::OkStatus,
                  {Succeeds(), Raises(SIGKILL), Succeeds()}, 10));
  ASSERT_EQ(results.size(), 3);
  EXPECT_EQ(results[0].metrics, (Metrics{{"call_ns", 0.1}}));
  EXPECT_EQ(results[1].error, "crashed with signal 9");
  EXPECT_EQ(results[2].metrics, results[0].metrics);
}

TEST(IsolationTest, TimeoutEndsTheAllocatorsTurn) {
  const Task hangs = {"calls", "slow", [] {
                        pause();
                        return Metrics();
                      }};
  ASSERT_OK_AND_ASSIGN(
      const std::vector<Result> results,
      RunIsolated("peer", absl::OkStatus, {hangs, Succeeds()}, 1));
  EXPECT_THAT(results[0].error, HasSubstr("--timeout"));
  EXPECT_THAT(results[1].error, HasSubstr("not run"));
}

TEST(IsolationTest, FailedSetUpGivesItsReason) {
  const auto absent = [] { return absl::UnavailableError("no torch"); };
  EXPECT_EQ(RunIsolated("peer", absent, {Succeeds()}, 10).status().message(),
            "no torch");
}

Results TwoTraces() {
  const auto row = [](const char* trace, const char* allocator, double ratio,
                      double ns) {
    return Result{"replay",
                  trace,
                  allocator,
                  {{"reserved_ratio", ratio},
                   {"completes_under_1.05", ratio < 1.05 ? 1 : 0},
                   {"warm_ns", ns}}};
  };
  Results results{.driver = "cuda",
                  .rows = {row("a", "ours", 1, 20),
                           row("b\"", "ours", 4, 80),
                           row("a", "base", 4, 1600),
                           row("b\"", "base", 4, 400),
                           row("a", "broken", 1, 1),
                           {"replay", "b\"", "broken", {}, "crashed"}}};
  AddMeans(results.rows, "replay");
  AddComparisons(results.rows, "base");
  return results;
}

TEST(ReportTest, TableEndsWithGeometricMeansAndRatios) {
  EXPECT_THAT(
      FormatTables(TwoTraces()),
      ContainsRegex("geometric mean +ours +2.000 +0.50x +1 of 2 +40.0 +20.0x"));
}

TEST(ReportTest, AllocatorThatFailedATraceGetsNoMean) {
  const Results results = TwoTraces();
  EXPECT_EQ(FindResult(results.rows, "replay", kMeanName, "broken"), nullptr);
  EXPECT_THAT(FormatTables(results), ContainsRegex("FAILED: broken.*crashed"));
}

TEST(ReportTest, RoundsGiveMediansButHideNoFailure) {
  const auto row = [](double ns, double completes) {
    return Result{
        "replay", "a", "ours", {{"warm_ns", ns}, {"completes_", completes}}};
  };
  const std::vector<Result> merged =
      MergeRounds({row(90, 1),
                   {"replay", "a", "peer"},
                   row(20, 0),
                   {"replay", "a", "peer", {}, "crashed"},
                   row(30, 1)});
  ASSERT_EQ(merged.size(), 2);
  EXPECT_EQ(merged[0].metrics, row(30, 0).metrics);
  EXPECT_EQ(merged[1].error, "crashed");
}

TEST(ReportTest, NamesStayTextInJson) {
  EXPECT_THAT(FormatJson(TwoTraces()), HasSubstr(R"("name": "b\"")"));
}

TEST(WorkloadTest, SampleIsTheBlocksLiveAtThePeak) {
  ASSERT_OK_AND_ASSIGN(
      internal::TraceFile file,
      internal::ReadContent("action,id,bytes,stream\nalloc,1,1,0\nalloc,2,2,0\n"
                            "free,1,,\nalloc,3,30,0\nfree,3,,\nalloc,4,4,0\n"));
  file.traces[0] = SampleAtPeak(file.traces[0]);
  EXPECT_EQ(internal::Describe(file), "device 0: +2@0 +30@0");
}

TEST(WorkloadTest, ScalingChangesEverySizeAndLeavesNoneEmpty) {
  ASSERT_OK_AND_ASSIGN(
      internal::TraceFile file,
      internal::ReadContent(
          "action,id,bytes,stream\nalloc,1,1,0\nalloc,2,200,0\nfree,2,,\n"));
  file.traces[0] = ScaleSizes(file.traces[0], 0.75);
  EXPECT_EQ(internal::Describe(file), "device 0: +1@0 +150@0 -150");
}

TEST(StepGatesTest, WorkWaitsForTheNextStepToEndOrForTheHost) {
  internal::SimulatedDriver driver({.patience = absl::Seconds(20)});
  const internal::StreamRef stream;
  ASSERT_OK_AND_ASSIGN(const internal::EventHandle work, driver.CreateEvent(0));
  StepGates gates(driver, driver.kernels(), {stream});
  const internal::Row row;

  ASSERT_OK(gates.BeginStep({row}));
  ASSERT_OK(driver.RecordEvent(work, stream));
  ASSERT_OK(gates.BeginStep({row}));
  ASSERT_OK_AND_ASSIGN(const bool done_early, driver.IsEventDone(0, work));
  // On a busy machine, the gates may take this thread for waiting.
  EXPECT_TRUE(!done_early || gates.host_waits() > 0);
  ASSERT_OK(gates.BeginStep({row}));
  EXPECT_THAT(driver.IsEventDone(0, work), IsOkAndHolds(true));

  EXPECT_OK(driver.SynchronizeStream(stream));
  EXPECT_GT(gates.host_waits(), 0);
}

}  // namespace
}  // namespace blockyard::benchmarks
