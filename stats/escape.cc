#include "stats/escape.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/format.h"

namespace blockyard::internal {
namespace {

bool IsControl(std::string_view character) {
  const auto lead = static_cast<uint8_t>(character[0]);
  if (lead == 0xC2) return static_cast<uint8_t>(character[1]) < 0xA0;
  // The line and paragraph separators end a line for some readers.
  return lead < 0x20 || lead == 0x7F || character == "\u2028" ||
         character == "\u2029";
}

// Writes in hex the bytes that are invalid or belong to a `hidden` character.
std::string Escape(std::string_view text, bool (*hidden)(std::string_view)) {
  std::string escaped;
  while (!text.empty()) {
    const size_t length = Utf8Length(text);
    const std::string_view next = text.substr(0, std::max<size_t>(length, 1));
    text.remove_prefix(next.size());
    if (length > 0 && !hidden(next)) {
      escaped += next;
      continue;
    }
    for (const char byte : next) {
      SafeAppendFormat(&escaped, "\\x%02x", static_cast<uint8_t>(byte));
    }
  }
  return escaped;
}

}  // namespace

size_t Utf8Length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (lead < 0xC2 || lead > 0xF4 || length > text.size()) return 0;
  char32_t code_point = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code_point = code_point << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
  return code_point < kSmallest[length] || code_point > 0x10FFFF || surrogate
             ? 0
             : length;
}

std::string EscapeInvalidUtf8(std::string_view text) {
  return Escape(text, [](std::string_view /*character*/) { return false; });
}

std::string Printable(std::string_view text) { return Escape(text, IsControl); }

std::string PrometheusLabel(std::string_view text) {
  // The newline is the only control character that the format can escape.
  const std::string visible = Escape(text, [](std::string_view character) {
    return character != "\n" && IsControl(character);
  });
  return absl::StrCat(
      "\"",
      absl::StrReplaceAll(visible,
                          {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}),
      "\"");
}

std::string CsvCell(std::string_view text) {
  if (text.empty()) return "";
  const bool risky =
      std::string_view("=+-@' ").find(text[0]) != std::string_view::npos;
  return absl::StrCat(risky ? "\"'" : "\"",
                      absl::StrReplaceAll(Printable(text), {{"\"", "\"\""}}),
                      "\"");
}

}  // namespace blockyard::internal
