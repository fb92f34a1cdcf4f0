// What a failed request says.

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <regex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/types.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/scenarios/scenario.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr StreamRef kLegacy;

class Shortages : public Scenario {
 protected:
  std::string Refusal(size_t bytes) {
    const auto result = allocator().Allocate(bytes, kLegacy);
    EXPECT_THAT(result, IsOutOfMemory());
    return std::string(result.status().message());
  }

  // The setting that follows `words` in a message.
  static std::string After(const std::string& words,
                           const std::string& message) {
    std::smatch match;
    EXPECT_TRUE(std::regex_search(message, match,
                                  std::regex(words + R"((\d+ ?[MG]iB))")))
        << message;
    return match[1];
  }
};
BLOCKYARD_RUN_SCENARIOS(Shortages, OnBothBackings());

TEST_P(Shortages, SayHowMuchIsMissingAndALimitThatIsEnough) {
  Start("limit:256MiB");
  Allocate(128 * kMiB, kLegacy);
  Free(Allocate(96 * kMiB, kLegacy));
  const std::string message = Refusal(200 * kMiB);
  EXPECT_THAT(message,
              AllOf(HasSubstr("72.00 MiB is missing"),
                    HasSubstr("96.00 MiB can serve, and is counted already"),
                    HasSubstr("256.00 MiB, set by the `limit` option"),
                    Not(HasSubstr("Processes"))));
  EXPECT_EQ(After("at least ", message), "328 MiB");
  ASSERT_OK(allocator().Configure("limit:326MiB"));
  EXPECT_THAT(Refusal(200 * kMiB), HasSubstr("2.00 MiB is missing"));
  ASSERT_OK(allocator().Configure("limit:328MiB"));
  Allocate(200 * kMiB, kLegacy);
}

TEST_P(Shortages, SayWhyAFragmentedCacheCannotServe) {
  Start("limit:64MiB");
  std::vector<Range> blocks(64);
  for (Range& block : blocks) block = Allocate(kMiB, kLegacy);
  for (size_t i = 0; i < blocks.size(); i += 2) Free(blocks[i]);
  const std::string message = Refusal(16 * kMiB);
  EXPECT_THAT(
      message,
      AllOf(HasSubstr("16.00 MiB is missing"),
            HasSubstr(on_pages() ? "32.00 MiB lies in pages that live"
                                 : "32.00 MiB lies between live blocks"),
            HasSubstr("32.00 MiB in 32 blocks of 1.00 MiB")));
  EXPECT_EQ(message.find("backing:pages") == std::string::npos, on_pages());
  ASSERT_OK(allocator().Configure("limit:" + After("at least ", message)));
  Allocate(16 * kMiB, kLegacy);
}

TEST_P(Shortages, SayWhatALockedPoolKeeps) {
  Start("limit:128MiB");
  const PoolId pool = Value(allocator().CreatePool(0, {.locked = true}));
  Free(Allocate(96 * kMiB, kLegacy, pool));
  EXPECT_THAT(Refusal(64 * kMiB),
              AllOf(HasSubstr("32.00 MiB is missing"),
                    HasSubstr("96.00 MiB is kept for graphs and locked pools"),
                    HasSubstr("release pools")));
}

TEST_P(Shortages, NameTheSettingThatMadeTheLimitUntilItChanges) {
  Start("limit:8MiB");
  ASSERT_OK(allocator().SetLimit(0, 4 * kMiB));
  EXPECT_THAT(Refusal(kGiB), HasSubstr("raise blockyard_set_limit"));
  ASSERT_OK(allocator().NameLimit(0, 4 * kMiB, "my_fraction"));
  EXPECT_THAT(Refusal(kGiB),
              AllOf(HasSubstr("raise my_fraction"), Not(HasSubstr("`limit`"))));
  ASSERT_OK(allocator().Configure("limit:6MiB"));
  EXPECT_THAT(Refusal(kGiB), HasSubstr("raise the `limit` option"));
}

TEST_P(Shortages, ListTheLargestScopesAsPlainText) {
  Start("limit:256MiB");
  Scopes scopes(allocator());
  size_t bytes = 0;
  for (const std::string& name :
       {std::string("least"), std::string(1000, 'x'), std::string("a\n\x1b[m"),
        std::string("most")}) {
    ASSERT_OK(scopes.Push(name));
    Allocate(bytes += 16 * kMiB, kLegacy);
  }
  EXPECT_THAT(
      Refusal(kGiB),
      HasSubstr(absl::StrCat(
          R"(64.00 MiB in "most"; 48.00 MiB in "a\x0a\x1b[m"; 32.00 MiB in ")",
          std::string(48, 'x'), "...\".\n")));
}

TEST_P(Shortages, SuggestASpillThatIsEnough) {
  Start("limit:64MiB");
  const std::string message = Refusal(100 * kMiB);
  if (!on_pages() || !Value(driver().Describe(0)).has_host_pages) {
    EXPECT_THAT(message, Not(HasSubstr("spill")));
    return;
  }
  ASSERT_OK(allocator().Configure("spill:" + After("spill:", message)));
  Allocate(100 * kMiB, kLegacy);
}

TEST_P(Shortages, NameTheProcessesThatFillTheDevice) {
  Start();
  Allocate(64 * kMiB, kLegacy);
  const size_t total = Value(driver().Describe(0)).total_bytes;
  if (simulated() == nullptr) {
    // A container may show this process under another number.
    EXPECT_THAT(Refusal(total), HasSubstr(" in process "));
    return;
  }
  simulated()->SetOutsideBytes(0, total - (100 * kMiB));
  EXPECT_THAT(
      Refusal(100 * kMiB),
      AllOf(HasSubstr("64.00 MiB is missing"),
            HasSubstr(absl::StrCat(" in process 0; 64.00 MiB in process ",
                                   getpid(), " (this one)")),
            HasSubstr("free 64.00 MiB that other libraries or processes")));
}

TEST_P(Shortages, OfAnAbsurdSizeBlameTheSize) {
  EXPECT_THAT(Refusal(SIZE_MAX),
              AllOf(HasSubstr("check the size"), Not(HasSubstr("missing"))));
}

TEST_P(Shortages, OfATrialLeaveNoTrace) {
  Start("limit:0");
  Observe([](const Event& /*event*/) { ADD_FAILURE(); });
  EXPECT_THAT(
      allocator().Allocate(1, kLegacy, kDefaultPool, {.is_trial = true}),
      IsOutOfMemory());
  EXPECT_EQ(Stats().failures, 0);
}

}  // namespace
}  // namespace blockyard::internal
