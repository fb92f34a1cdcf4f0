#ifndef BLOCKYARD_TRACE_TEXT_H_
#define BLOCKYARD_TRACE_TEXT_H_

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace blockyard::internal {

// Keeps what is UTF-8 already, and reads the other bytes as Latin-1.
std::string ToValidUtf8(absl::string_view text);

// A file's text for an error message: short, escaped and in quotes.
std::string Quoted(absl::string_view text);

// `failure` with "PLACE: " before its message.
absl::Status At(absl::string_view place, const absl::Status& failure);
absl::Status AtLine(size_t line, const absl::Status& failure);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_TEXT_H_
