#include "trace/csv_table.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "base/status_macros.h"
#include "trace/input_file.h"
#include "trace/numbers.h"
#include "trace/read_limits.h"
#include "trace/text.h"

namespace blockyard::internal {
namespace {

absl::string_view Trim(absl::string_view text) {
  constexpr absl::string_view kNoBreakSpace = "\u00A0";
  const auto is_plain = [](char c) { return c > ' ' && c < '\x7F'; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) {
    return text;
  }
  do {
    text = absl::StripAsciiWhitespace(text);
  } while (absl::ConsumePrefix(&text, kNoBreakSpace) ||
           absl::ConsumeSuffix(&text, kNoBreakSpace));
  return text;
}

bool IsEmptyOrComment(absl::Span<const absl::string_view> cells) {
  if (absl::StartsWith(cells[0], "#")) cells.remove_prefix(1);
  return absl::c_all_of(cells,
                        [](absl::string_view cell) { return cell.empty(); });
}

}  // namespace

CsvTable::CsvTable(InputFile& file, const ReadLimits& limits)
    : limits_(limits), lines_(file, limits.line_bytes) {}

absl::StatusOr<bool> CsvTable::FindHeader(absl::FunctionRef<bool()> is_header) {
  while (titles_.size() <= limits_.lines_above_header) {
    BLOCKYARD_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more) break;
    for (const char separator : {',', ';', '\t', '|'}) {
      separator_ = separator;
      if (!Split(lines_.line())) continue;
      header_.clear();
      for (const absl::string_view cell : cells_) {
        header_.push_back(absl::AsciiStrToLower(cell));
      }
      if (is_header()) return true;
    }
    titles_.emplace_back(lines_.line());
  }
  return false;
}

CsvTable::Column CsvTable::Find(
    absl::Span<const absl::string_view> names) const {
  const auto found = absl::c_find_first_of(header_, names);
  return found == header_.end() ? kAbsent : Column(found - header_.begin());
}

absl::Status CsvTable::CheckUnique(
    absl::Span<const absl::string_view> names) const {
  const auto is_named = [&](absl::string_view name) {
    return absl::c_linear_search(names, name);
  };
  if (absl::c_count_if(header_, is_named) <= 1) return absl::OkStatus();
  return AtLine(lines_.number(), absl::InvalidArgumentError(absl::StrCat(
                                     "two columns give the ", Quoted(names[0]),
                                     "; remove one")));
}

bool CsvTable::Split(absl::string_view text) {
  cells_.clear();
  unquoted_.clear();
  unquoted_.reserve(text.size());  // So that cells_ can point into it.
  for (size_t at = 0; at <= text.size(); ++at) {
    while (at < text.size() && text[at] == ' ') ++at;
    const size_t start = at;
    const size_t unquoted_start = unquoted_.size();
    const bool quoted = at < text.size() && text[at] == '"';
    while (quoted && at < text.size() && text[at] == '"') {
      const size_t close = text.find('"', at + 1);
      if (close == absl::string_view::npos) return false;
      const size_t from = at == start ? at + 1 : at;  // "" stands for ".
      unquoted_.append(text.data() + from, close - from);
      at = close + 1;
    }
    const size_t rest = at;
    while (at < text.size() && text[at] != separator_) ++at;
    absl::string_view cell(text.data() + rest, at - rest);
    if (quoted) {
      unquoted_.append(cell.data(), cell.size());
      cell = absl::string_view(unquoted_).substr(unquoted_start);
    }
    cells_.push_back(Trim(cell));
  }
  return true;
}

absl::StatusOr<bool> CsvTable::SplitRow() {
  if (Split(lines_.line())) return true;
  const size_t first_line = lines_.number();
  absl::Status never_closed =
      AtLine(first_line, absl::InvalidArgumentError("a quote is never closed"));
  joined_lines_ = std::string(lines_.line());
  // Counting quotes finds the end without splitting the row again and again.
  for (bool open = true; open;) {
    const bool had_line_break = lines_.has_line_break();
    BLOCKYARD_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more && !had_line_break && lines_.number() == first_line + 1) {
      return false;
    }
    if (!more || joined_lines_.size() > limits_.line_bytes) return never_closed;
    absl::StrAppend(&joined_lines_, "\n", lines_.line());
    open = absl::c_count(lines_.line(), '"') % 2 == 0;
  }
  if (Split(joined_lines_)) return true;
  return never_closed;
}

absl::Status CsvTable::CheckWidth() const {
  for (size_t i = header_.size(); i < cells_.size(); ++i) {
    if (cells_[i].empty()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the row has ", cells_.size(),
                     " cells, but the header has ", header_.size()));
  }
  return absl::OkStatus();
}

absl::Status CsvTable::ForEachRow(
    absl::FunctionRef<absl::Status()> on_row,
    absl::FunctionRef<void(absl::string_view)> on_comment) {
  while (header_.back().empty()) header_.pop_back();
  size_t narrowest = header_.size();
  size_t empty_rows = 0;
  while (true) {
    BLOCKYARD_ASSIGN_OR_RETURN(const bool more, lines_.Next());
    if (!more) return absl::OkStatus();
    const size_t line = lines_.number();
    BLOCKYARD_ASSIGN_OR_RETURN(const bool closed, SplitRow());
    if (closed && IsEmptyOrComment(cells_)) {
      if (!cells_[0].empty()) on_comment(cells_[0]);
      if (++empty_rows <= limits_.empty_rows_in_a_run) continue;
      return AtLine(line, OverLimit(limits_.empty_rows_in_a_run, "empty rows"));
    }
    empty_rows = 0;
    const bool may_be_cut = !lines_.has_line_break();
    const bool is_cut = !closed || (may_be_cut && cells_.size() < narrowest);
    narrowest = std::min(narrowest, cells_.size());
    absl::Status status = CheckWidth();
    if (status.ok() && !is_cut) status = on_row();
    if (is_cut || (may_be_cut && missed_last_cell_)) {
      line_cut_short_ = line;
    } else if (!status.ok()) {
      return AtLine(line, status);
    }
  }
}

absl::StatusOr<uint64_t> CsvTable::Number(Column column) {
  absl::StatusOr<uint64_t> value = ParseWholeNumber(Text(column), separator_);
  if (value.ok()) return value;
  return BadCell(column, value.status().message());
}

absl::StatusOr<uint64_t> CsvTable::Pointer(Column column) {
  absl::StatusOr<uint64_t> value = ParsePointer(Text(column));
  if (value.ok()) return value;
  return BadCell(column, value.status().message());
}

absl::Status CsvTable::BadCell(Column column, absl::string_view problem) {
  const auto index = static_cast<size_t>(column);
  const absl::string_view text = Text(column);
  missed_last_cell_ =
      index + 1 == cells_.size() && (text.empty() || text == "0x");
  return absl::InvalidArgumentError(
      text.empty()
          ? absl::StrCat("the ", header_[index], " cell is empty")
          : absl::StrCat(header_[index], " ", Quoted(text), " ", problem));
}

}  // namespace blockyard::internal
