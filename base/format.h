#ifndef BLOCKYARD_BASE_FORMAT_H_
#define BLOCKYARD_BASE_FORMAT_H_

#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"

namespace blockyard::internal {

// Like absl::StrFormat, which ends the process if host memory runs out, as it
// grows its string in a destructor. This throws.
template <typename... Args>
std::string SafeFormat(const absl::FormatSpec<Args...>& format,
                       const Args&... args) {
  std::string text(std::max(absl::SNPrintF(nullptr, 0, format, args...), 0),
                   '\0');
  absl::SNPrintF(text.data(), text.size() + 1, format, args...);
  return text;
}

template <typename... Args>
void SafeAppendFormat(std::string* text,
                      const absl::FormatSpec<Args...>& format,
                      const Args&... args) {
  *text += SafeFormat<Args...>(format, args...);
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_FORMAT_H_
