#include "trace/numbers.h"

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"

namespace blockyard::internal {
namespace {

std::optional<uint64_t> ParseDigits(absl::string_view text, int base) {
  uint64_t value = 0;
  const auto [stop, error] =
      std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || stop != text.data() + text.size())
    return std::nullopt;
  return value;
}

bool IsDigits(absl::string_view text) {
  return !text.empty() && absl::c_all_of(text, absl::ascii_isdigit);
}

bool IsZeros(absl::string_view text) {
  return text.find_first_not_of('0') == absl::string_view::npos;
}

absl::Status NotWhole() {
  return absl::InvalidArgumentError("is not a whole number");
}

absl::StatusOr<uint64_t> ParseDecimal(absl::string_view digits) {
  if (const auto value = ParseDigits(digits, 10)) return *value;
  return IsDigits(digits) ? absl::InvalidArgumentError("is too large")
                          : NotWhole();
}

// "1,048,576", with any one mark between the groups.
std::optional<uint64_t> ParseGrouped(absl::string_view text) {
  const size_t mark = text.find_first_of(",. '_");
  if (mark == 0 || mark > 3 || text[0] == '0') return std::nullopt;
  const std::vector<absl::string_view> groups =
      absl::StrSplit(text, text[mark]);
  for (size_t i = 1; i < groups.size(); ++i) {
    if (groups[i].size() != 3) return std::nullopt;
  }
  return ParseDigits(absl::StrJoin(groups, ""), 10);
}

// Exact only if the digits reach down to the units.
absl::StatusOr<uint64_t> ParseScientific(absl::string_view whole,
                                         absl::string_view fraction,
                                         absl::string_view exponent) {
  uint32_t shift = 0;
  if (!IsDigits(absl::StrCat(whole, fraction)) ||
      !absl::SimpleAtoi(exponent, &shift)) {
    return NotWhole();
  }
  if (shift > fraction.size()) {
    return absl::InvalidArgumentError(
        "looks rounded by a spreadsheet; format the column as whole numbers "
        "and export it again");
  }
  if (!IsZeros(fraction.substr(shift))) return NotWhole();
  return ParseDecimal(absl::StrCat(whole, fraction.substr(0, shift)));
}

absl::StatusOr<uint64_t> ParseFormatted(absl::string_view text,
                                        char separator) {
  const size_t e = text.find_first_of("eE");
  const absl::string_view mantissa = text.substr(0, e);
  const size_t mark = mantissa.find_last_of(".,");
  const bool has_mark = mark != absl::string_view::npos;
  const absl::string_view whole = mantissa.substr(0, mark);
  const absl::string_view fraction = has_mark ? mantissa.substr(mark + 1) : "";
  if (e != absl::string_view::npos) {
    return ParseScientific(whole, fraction, text.substr(e + 1));
  }
  const std::optional<uint64_t> grouped = ParseGrouped(text);
  if (grouped.has_value()) {
    // Whoever separates cells with commas does not use them for decimals.
    if (has_mark && IsDigits(whole) && IsZeros(fraction) &&
        !(text[mark] == ',' && separator == ',')) {
      return absl::InvalidArgumentError(
          absl::StrCat("could mean ", whole, " or ", *grouped,
                       "; write it with digits only"));
    }
    return *grouped;
  }
  if (!IsZeros(fraction)) return NotWhole();
  if (const std::optional<uint64_t> value = ParseGrouped(whole);
      value.has_value() && !absl::StrContains(whole, text[mark])) {
    return *value;
  }
  return ParseDecimal(whole);
}

}  // namespace

absl::StatusOr<uint64_t> ParseWholeNumber(absl::string_view text,
                                          char separator) {
  if (const auto value = ParseDigits(text, 10)) return *value;
  if (text.empty()) return absl::InvalidArgumentError("is empty");
  if (text[0] == '-') return absl::InvalidArgumentError("is negative");
  if (absl::StartsWithIgnoreCase(text, "0x")) return ParsePointer(text);
  // No-break, narrow and thin spaces, and the typographic apostrophe.
  return ParseFormatted(
      absl::StrReplaceAll(
          text,
          {{"\u00A0", " "}, {"\u202F", " "}, {"\u2009", " "}, {"\u2019", "'"}}),
      separator);
}

absl::StatusOr<uint64_t> ParsePointer(absl::string_view text) {
  if (text == "(nil)") return 0;
  if (absl::StartsWithIgnoreCase(text, "0x")) text.remove_prefix(2);
  if (const auto value = ParseDigits(text, 16)) return *value;
  return absl::InvalidArgumentError("is not a hexadecimal number of 64 bits");
}

}  // namespace blockyard::internal
