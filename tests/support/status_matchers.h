#ifndef BLOCKYARD_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define BLOCKYARD_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <ostream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace absl {

// Otherwise GoogleTest prints the bytes.
template <typename T>
void PrintTo(const StatusOr<T>& result, std::ostream* out) {
  if (result.ok()) {
    *out << "OK: " << testing::PrintToString(*result);
  } else {
    *out << result.status();
  }
}

}  // namespace absl

namespace blockyard::internal {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline testing::AssertionResult Succeeded(const char* expression,
                                          const absl::Status& status) {
  if (status.ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << expression << "\nfailed: " << status;
}

template <typename Result>
testing::AssertionResult ResultSucceeded(const char* expression,
                                         const Result& result) {
  return Succeeded(expression, StatusOf(result));
}

class StatusMatcher {
 public:
  using is_gtest_matcher = void;

  StatusMatcher(absl::StatusCode code,
                testing::Matcher<const std::string&> message)
      : code_(code), message_(std::move(message)) {}

  template <typename Result>
  bool MatchAndExplain(const Result& result, std::ostream* /*out*/) const {
    const absl::Status status = StatusOf(result);
    return status.code() == code_ &&
           message_.Matches(std::string(status.message()));
  }
  void DescribeTo(std::ostream* out) const {
    *out << "is " << code_ << " with a message that ";
    message_.DescribeTo(out);
  }
  void DescribeNegationTo(std::ostream* out) const {
    *out << "is not so that it ";
    DescribeTo(out);
  }

 private:
  absl::StatusCode code_;
  testing::Matcher<const std::string&> message_;
};

// These two match a Status or a StatusOr.
inline StatusMatcher StatusIs(
    absl::StatusCode code,
    testing::Matcher<const std::string&> message = testing::_) {
  return {code, std::move(message)};
}
inline StatusMatcher IsOk() { return StatusIs(absl::StatusCode::kOk); }

MATCHER_P(IsOkAndHolds, value, "") {
  return arg.ok() && testing::ExplainMatchResult(value, *arg, result_listener);
}

}  // namespace blockyard::internal

// These two take a Status or a StatusOr.
#define EXPECT_OK(...) \
  EXPECT_PRED_FORMAT1(::blockyard::internal::ResultSucceeded, (__VA_ARGS__))
#define ASSERT_OK(...) \
  ASSERT_PRED_FORMAT1(::blockyard::internal::ResultSucceeded, (__VA_ARGS__))

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN_INNER(result, target, ...)                 \
  auto result = (__VA_ARGS__);                                          \
  ASSERT_TRUE(                                                          \
      ::blockyard::internal::Succeeded(#__VA_ARGS__, result.status())); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSERT_OK_AND_ASSIGN(target, ...)                               \
  ASSERT_OK_AND_ASSIGN_INNER(BLOCKYARD_JOIN(result_, __LINE__), target, \
                             __VA_ARGS__)

#endif  // BLOCKYARD_TESTS_SUPPORT_STATUS_MATCHERS_H_
