#include "trace/text.h"

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "stats/converter.h"
#include "stats/escape.h"

namespace blockyard::internal {

std::string ToValidUtf8(absl::string_view text) {
  std::optional<Converter> latin1;  // Few texts need it.
  return ReplaceInvalidUtf8({text.data(), text.size()},
                            [&](char byte, std::string& valid) {
                              if (!latin1.has_value())
                                latin1.emplace("ISO-8859-1", "UTF-8");
                              latin1->Convert({&byte, 1}, valid);
                            });
}

std::string Quoted(absl::string_view text) {
  constexpr size_t kShownBytes = 60;
  return absl::StrCat(
      "\"", absl::Utf8SafeCHexEscape(ToValidUtf8(text.substr(0, kShownBytes))),
      text.size() > kShownBytes ? "...\"" : "\"");
}

absl::Status At(absl::string_view place, const absl::Status& failure) {
  return {failure.code(), absl::StrCat(place, ": ", failure.message())};
}

absl::Status AtLine(size_t line, const absl::Status& failure) {
  return At(absl::StrCat("line ", line), failure);
}

}  // namespace blockyard::internal
