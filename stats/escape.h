#ifndef BLOCKYARD_STATS_ESCAPE_H_
#define BLOCKYARD_STATS_ESCAPE_H_

#include <cstddef>
#include <string>
#include <string_view>

// Keeps a user's name from being read as anything but text. Every result is
// valid UTF-8: a byte that is not becomes the four characters \xNN.
namespace blockyard::internal {

// The length of the well-formed character that starts `text`, or 0. Requires
// that `text` is not empty.
size_t Utf8Length(std::string_view text);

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
