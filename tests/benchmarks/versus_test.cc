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
    {"bert_serve", "time segments_limit"},
    {"fsdp_train", "segments_limit"},
    {"dataframe", "segments_reserved"},
    {"detection", "segments_limit"},
    {"comb", "segments_reserved"},
    {"decode", "time segments_limit"},
    {"layers", "segments_limit segments_reserved"},
    {"phases", "time segments_limit"},
    {"server", "time"},
    {"survivors", "limit full segments_limit segments_reserved"},
    {"medium_128_training", "limit full reserved"},
    {"decoding:1", "time segments_limit"},
    {"beams:1", "segments_limit"},
    {"serving:1", "time segments_limit"},
    {"serving_streams:1", "time segments_limit"},
    {"longest_first:1", "segments_limit segments_reserved"},
    {"swaps:1", "segments_limit segments_reserved"},
    {"training:1", "time"},
    {"small_tensors:1", "time"},
    {"sharded:1", "segments_limit"},
    {"rollouts:1", "time"},
    {"survivors:1", "limit full segments_limit segments_reserved"},
    {"comb:1", "segments_reserved"},
    {"phases:1", "time"},
    {"appending:1", "time segments_reserved"},
    {"pipeline:1", "time segments_limit"},
    {"decoding:2", "time segments_limit"},
    {"beams:2", "segments_limit"},
    {"serving:2", "time"},
    {"serving_streams:2", "limit full time segments_limit"},
    {"batching:2", "time segments_limit"},
    {"longest_first:2", "segments_reserved"},
    {"engine:2", "segments_limit"},
    {"sharded:2", "segments_limit segments_reserved"},
    {"rollouts:2", "time segments_limit"},
    {"survivors:2", "limit full segments_reserved"},
    {"phases:2", "time segments_limit segments_reserved"},
    {"appending:2", "time segments_limit"},
    {"pipeline:2", "limit full time segments_limit"},
    {"tables:2", "limit time"},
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
