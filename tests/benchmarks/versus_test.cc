// blockyard against the model of PyTorch, in bytes and in driver calls.

#include <cstddef>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes.h"
#include "benchmarks/versus/comparison.h"
#include "benchmarks/versus/tables.h"
#include "benchmarks/workloads/catalog.h"
#include "benchmarks/workloads/recipe.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace blockyard::benchmarks {
namespace {

// The targets that each workload is known to miss. It must miss exactly these.
const std::map<std::string, std::string> kKnownMisses = {
    {"serving_streams:1", "segments_limit"},
    {"shortest_first:1", "segments_limit"},
    {"survivors:1", "limit full"},
    {"pipeline:1", "segments_reserved"},
    {"serving_streams:2", "limit full"},
    {"batching:2", "reserved"},
    {"survivors:2", "limit full"},
    {"appending:2", "segments_limit"},
    {"tables:2", "reserved"},
};

void ExpectOnlyKnownMisses(const std::string& word) {
  ComparisonSettings settings{.quick = true};
  for (const auto& terms : kTargets) settings.targets.insert(terms.target);
  ASSERT_OK_AND_ASSIGN(const std::vector<NamedTrace> workloads,
                       LoadTraces("benchmarks", word));
  for (const auto& [name, origin, trace] : workloads) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const Comparison comparison, Compare(trace, settings));
    std::vector<std::string> missed;
    for (const auto& [target, verdict] : comparison.verdicts) {
      if (!verdict.met) missed.emplace_back(TermsOf(target).name);
    }
    const auto known = kKnownMisses.find(name);
    EXPECT_EQ(absl::StrJoin(missed, " "),
              known == kKnownMisses.end() ? "" : known->second)
        << FormatLine({name, origin, comparison});
  }
}

TEST(VersusTest, RecordedJobsMeetTheTargets) {
  ExpectOnlyKnownMisses("tuned");
  ExpectOnlyKnownMisses("held_out");
}

TEST(VersusTest, PatternsMeetTheTargets) { ExpectOnlyKnownMisses("patterns"); }

TEST(VersusTest, TwoWorkloadsOfEachKindMeetTheTargets) {
  for (size_t i = 0; i < 2 * AllKinds().size(); ++i) {
    ExpectOnlyKnownMisses(Recipe::Nth(i).Name());
  }
}

TEST(VersusTest, OutsideTrainingJobMeetsTheTargets) {
  const char* const folder = std::getenv("BLOCKYARD_OUTSIDE_DATA");
  if (folder == nullptr) GTEST_SKIP() << "BLOCKYARD_OUTSIDE_DATA is not set";
  ExpectOnlyKnownMisses(
      absl::StrCat(folder, "/pytorch-snapshots/medium_128_training.csv"));
}

// Or a comparison that met everything would pass the tests above.
TEST(VersusTest, HugePagesReserveTooMuch) {
  ASSERT_OK_AND_ASSIGN(const std::vector<NamedTrace> workloads,
                       LoadTraces("benchmarks", "engine:1:gib=1.2"));
  ASSERT_OK_AND_ASSIGN(
      const Comparison comparison,
      Compare(workloads[0].trace, {.targets = {Target::kReserved},
                                   .options = {.page_size = internal::kGiB}}));
  EXPECT_FALSE(comparison.verdicts.at(Target::kReserved).met);
}

}  // namespace
}  // namespace blockyard::benchmarks
