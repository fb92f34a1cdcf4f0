#ifndef BLOCKYARD_STATS_ESCAPE_H_
#define BLOCKYARD_STATS_ESCAPE_H_

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

// Keeps a user's name from being read as anything but text. Every result is
// valid UTF-8: a byte that is not becomes the four characters \xNN.
namespace blockyard::internal {

// Keeps what is UTF-8, and has `replace` append something for each other byte.
std::string ReplaceInvalidUtf8(
    std::string_view text,
    absl::FunctionRef<void(char byte, std::string& result)> replace);

std::string EscapeInvalidUtf8(std::string_view text);
// For a terminal: the bytes of control characters become \xNN too.
std::string Printable(std::string_view text);

// With its quotes.
std::string PrometheusLabel(std::string_view text);

// One line, which a spreadsheet does not take for a formula. Empty if `text`
// is.
std::string CsvCell(std::string_view text);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_ESCAPE_H_
