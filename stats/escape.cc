#include "stats/escape.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/format.h"
#include "stats/converter.h"

namespace blockyard::internal {
namespace {

void AppendHex(char byte, std::string& text) {
  SafeAppendFormat(&text, "\\x%02x", static_cast<uint8_t>(byte));
}

// The length of the control character that starts `text`, which is UTF-8, or 0.
size_t ControlLength(std::string_view text) {
  if (absl::ascii_iscntrl(text[0])) return 1;
  if (text[0] == '\xC2' && static_cast<uint8_t>(text[1]) < 0xA0) return 2;
  // The line and paragraph separators end a line for some readers.
  return text.starts_with("\u2028") || text.starts_with("\u2029") ? 3 : 0;
}

std::string EscapeControls(std::string_view text, bool keep_newlines) {
  const std::string valid = EscapeInvalidUtf8(text);
  std::string escaped;
  for (std::string_view rest = valid; !rest.empty();) {
    const size_t length =
        keep_newlines && rest[0] == '\n' ? 0 : ControlLength(rest);
    if (length == 0) escaped += rest[0];
    for (const char byte : rest.substr(0, length)) AppendHex(byte, escaped);
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return escaped;
}

}  // namespace

std::string ReplaceInvalidUtf8(
    std::string_view text,
    absl::FunctionRef<void(char byte, std::string& result)> replace) {
  if (std::ranges::all_of(text, absl::ascii_isascii)) return std::string(text);
  // From UTF-8 to itself, iconv would let numbers beyond Unicode through.
  Converter checker("UTF-8", "UTF-16LE");
  std::string discarded;
  std::string result;
  while (true) {
    const size_t valid = checker.Convert(text, discarded);
    result += text.substr(0, valid);
    if (valid == text.size()) return result;
    replace(text[valid], result);
    text.remove_prefix(valid + 1);
  }
}

std::string EscapeInvalidUtf8(std::string_view text) {
  return ReplaceInvalidUtf8(text, AppendHex);
}

std::string Printable(std::string_view text) {
  return EscapeControls(text, /*keep_newlines=*/false);
}

std::string PrometheusLabel(std::string_view text) {
  // The newline is the only control character that the format can escape.
  const std::string visible = EscapeControls(text, /*keep_newlines=*/true);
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
