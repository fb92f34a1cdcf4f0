#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "benchmarks/versus/search.h"
#include "benchmarks/workloads/catalog.h"
#include "benchmarks/workloads/random.h"
#include "benchmarks/workloads/recipe.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/trace/trace_text.h"
#include "trace/read.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

using internal::kGiB;
using internal::Trace;
using ::testing::HasSubstr;

std::string Calls(const Recipe& recipe) {
  return internal::Describe(
      internal::TraceFile{.traces = {recipe.Generate()}, .labels = {""}});
}

// Mutation reaches the ends of each parameter's range, where seeds rarely go.
TEST(RecipeTest, WorkloadsAndTheirMutantsStayInBounds) {
  Random random(1);
  for (size_t i = 0; i < 4 * AllKinds().size(); ++i) {
    Recipe recipe = Recipe::Nth(i);
    for (int generation = 0; generation < 20; ++generation) {
      const Trace trace = recipe.Generate();
      EXPECT_GT(trace.peak_requested_bytes, kGiB / 4) << recipe.Name();
      EXPECT_LT(trace.peak_requested_bytes, 100 * kGiB) << recipe.Name();
      EXPECT_LT(trace.rows.size(), 100'000) << recipe.Name();
      recipe = recipe.Mutate(random);
    }
  }
}

TEST(RecipeTest, NameGivesTheSameCallsAgain) {
  Random random(1);
  for (const Kind& kind : AllKinds()) {
    const Recipe mutant = Recipe(kind, 1).Mutate(random);
    ASSERT_OK_AND_ASSIGN(const Recipe parsed, Recipe::Parse(mutant.Name()));
    EXPECT_TRUE(Calls(parsed) == Calls(mutant)) << mutant.Name();
    EXPECT_TRUE(Calls(Recipe(kind, 2)) != Calls(mutant)) << mutant.Name();
  }
}

TEST(RecipeTest, BadTextGetsItsCause) {
  const auto error = [](const char* text) {
    return std::string(Recipe::Parse(text).status().message());
  };
  EXPECT_THAT(error("brush:1"), HasSubstr("no such kind"));
  EXPECT_THAT(error("comb"), HasSubstr("a seed must follow"));
  EXPECT_THAT(error("comb:1:tooth=9"), HasSubstr("called tooth"));
  EXPECT_THAT(error("comb:1:teeth=nan"), HasSubstr("teeth must be from"));
}

// The reader checks that every row names a live block, and finds the peak anew.
TEST(CatalogTest, WrittenWorkloadReadsBack) {
  const std::string path = testing::TempDir() + "/workload.csv";
  for (const Kind& kind : AllKinds()) {
    SCOPED_TRACE(kind.name);
    const Trace trace = Recipe(kind, 1).Generate();
    ASSERT_OK(WriteTrace(trace, path));
    ASSERT_OK_AND_ASSIGN(const internal::TraceFile file,
                         internal::ReadTraceFile(path));
    EXPECT_EQ(file.traces[0].rows.size(), trace.rows.size());
    EXPECT_EQ(file.traces[0].stream_count, trace.stream_count);
    EXPECT_EQ(file.traces[0].peak_requested_bytes, trace.peak_requested_bytes);
  }
}

TEST(SearchTest, ClimbsToTheHighestScore) {
  ASSERT_OK_AND_ASSIGN(const Recipe start, Recipe::Parse("comb:1:gib=1"));
  const auto size = [](const Recipe& recipe) -> absl::StatusOr<double> {
    return recipe.Value("gib");
  };
  ASSERT_OK_AND_ASSIGN(const std::vector<Find> finds,
                       Search({start, start}, 500, 1, size));
  EXPECT_EQ(finds[0].score, 70);
  EXPECT_EQ(finds[0].recipe.Value("gib"), 70);
}

}  // namespace
}  // namespace blockyard::benchmarks
