#ifndef BLOCKYARD_TRACE_CSV_TABLE_H_
#define BLOCKYARD_TRACE_CSV_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "trace/input_file.h"
#include "trace/line_reader.h"
#include "trace/read_limits.h"

namespace blockyard::internal {

// A table of text, as a program, a person or a spreadsheet saves it. It knows
// nothing of traces.
class CsvTable {
 public:
  // A position in a row. An absent column's cells are all empty.
  enum class Column : size_t {};
  static constexpr Column kAbsent{SIZE_MAX};

  CsvTable(InputFile& file, const ReadLimits& limits);

  // Reads up to the first line that `is_header` accepts with some separator;
  // it may call Find. False if there is none near the top.
  absl::StatusOr<bool> FindHeader(absl::FunctionRef<bool()> is_header);
  // The lines above the header.
  const std::vector<std::string>& titles() const { return titles_; }
  // The column with one of these lower-case names.
  Column Find(absl::Span<const absl::string_view> names) const;
  // Refuses a header in which two columns have one of `names`.
  absl::Status CheckUnique(absl::Span<const absl::string_view> names) const;

  // Calls `on_row` for each row but empty ones and comments. Errors get their
  // line. A last row that was cut short is left out.
  absl::Status ForEachRow(
      absl::FunctionRef<absl::Status()> on_row,
      absl::FunctionRef<void(absl::string_view)> on_comment =
          [](absl::string_view) {});
  std::optional<size_t> line_cut_short() const { return line_cut_short_; }

  // The current row's cells.
  absl::string_view Text(Column column) const {
    const auto index = static_cast<size_t>(column);
    return index < cells_.size() ? cells_[index] : absl::string_view();
  }
  absl::StatusOr<uint64_t> Number(Column column);
  absl::StatusOr<uint64_t> Pointer(Column column);
  // "COLUMN "CELL" PROBLEM".
  absl::Status BadCell(Column column, absl::string_view problem);

 private:
  // Fills cells_. False if the text ends inside quotes.
  bool Split(absl::string_view text);
  // Splits the current line, and the next ones while a quote is open. False if
  // the file was cut inside the quote.
  absl::StatusOr<bool> SplitRow();
  absl::Status CheckWidth() const;

  const ReadLimits& limits_;
  LineReader lines_;
  char separator_ = ',';
  std::vector<std::string> titles_;
  std::vector<std::string> header_;
  std::vector<absl::string_view> cells_;  // Into the line or the next two.
  std::string unquoted_;
  std::string joined_lines_;
  bool missed_last_cell_ = false;  // BadCell was given an empty last cell.
  std::optional<size_t> line_cut_short_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_CSV_TABLE_H_
