#include "allocator/options.h"

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace blockyard::internal {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;

TEST(Options, AreReadWithSpacesAndInAnyCase) {
  ASSERT_OK_AND_ASSIGN(
      const Options options,
      ParseOptions(" Backing : Segments, limit:8 GiB,,reuse_pending:True ,"));
  EXPECT_EQ(options.backing, Backing::kSegments);
  EXPECT_EQ(options.limit.Resolve(80 * kGiB), 8 * kGiB);
  EXPECT_TRUE(options.reuse_pending);
}

TEST(Options, GiveLimitsInBytesUnitsOrShares) {
  for (const auto& [text, bytes] : {std::pair("1048576", kMiB),
                                    {"1.5GiB", 1536 * kMiB},
                                    {"2gb", 2000000000},
                                    {"64M", 64 * kMiB},
                                    {"90%", 9 * kGiB},
                                    {"0", 0},
                                    {"none", SIZE_MAX}}) {
    ASSERT_OK_AND_ASSIGN(const Options options,
                         ParseOptions(std::string("limit:") + text));
    EXPECT_EQ(options.limit.Resolve(10 * kGiB), bytes) << text;
  }
}

TEST(Options, CanLiftTheLargestSizeThatSplits) {
  ASSERT_OK_AND_ASSIGN(
      const Options options,
      ParseOptions("max_split_size:none", {.max_split_size = kGiB}));
  EXPECT_EQ(options.max_split_size, SIZE_MAX);
}

TEST(Options, NameWhatIsWrong) {
  for (const auto& [text, cause] :
       {std::pair("limt:1GiB", "unknown option \"limt\""),
        {"limit=1GiB", "key:value"},
        {"limit:0.9", "option limit: expected a limit"},
        {"limit:-1", "not \"-1\""},
        {"limit:101%", "0% to 100%"},
        {"limit:1e9", "not \"1e9\""},
        {"limit:99999999999999999999", "option limit"},
        {"backing:page", "pages or segments"},
        {"driver:metal", "cuda or hip or simulated"},
        {"page_size:3MiB", "multiple of 2MiB"},
        {"max_split_size:128", "at least 20MiB"},
        {"nvtx:maybe", "true or false"}}) {
    EXPECT_THAT(ParseOptions(text).status(),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr(cause)));
  }
}

TEST(Options, AreWrittenAsTheyAreRead) {
  for (const auto& [key, value] : {std::pair("limit", "12.5%"),
                                   {"host_limit", "4096"},
                                   {"handover", "all_streams"},
                                   {"record", "a:b.csv"},
                                   {"slack", "2%"}}) {
    ASSERT_OK_AND_ASSIGN(const Options options,
                         ParseOptions(std::string(key) + ":" + value));
    EXPECT_THAT(FormatOption(options, key), IsOkAndHolds(value));
  }
  EXPECT_THAT(FormatOption({}, "limit"), IsOkAndHolds(""));
}

TEST(Options, ChangeInARunningAllocatorOnlyIfLive) {
  EXPECT_OK(CheckLiveChange({}, {.limit = {.bytes = kGiB}}));
  EXPECT_THAT(CheckLiveChange({}, {.backing = Backing::kSegments}),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("backing")));
}

}  // namespace
}  // namespace blockyard::internal
