#ifndef BLOCKYARD_TRACE_READ_LIMITS_H_
#define BLOCKYARD_TRACE_READ_LIMITS_H_

#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/bytes.h"

namespace blockyard::internal {

// Bounds on the time and memory that a file can cost. docs/traces.md lists
// them.
struct ReadLimits {
  size_t file_bytes = 2 * kGiB;  // Both packed and unpacked.
  size_t line_bytes = kMiB;
  size_t lines_above_header = 100;
  // A spreadsheet may pad its export to 2^20 rows.
  size_t empty_rows_in_a_run = 2'000'000;
  size_t rows = 50'000'000;
  size_t devices = 256;
  size_t label_bytes = 256 * kMiB;  // Of all distinct labels together.
  // Of a pickle or a JSON file.
  size_t data_nesting = 64;
  size_t data_bytes_in_memory = 4 * kGiB;
};

inline absl::Status OverLimit(size_t limit, absl::string_view of_what) {
  return absl::OutOfRangeError(
      absl::StrCat("more than the limit of ", limit, " ", of_what));
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_READ_LIMITS_H_
