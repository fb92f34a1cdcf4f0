#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "base/bytes.h"
#include "benchmarks/report/report.h"
#include "benchmarks/report/summary.h"
#include "benchmarks/results.h"

namespace blockyard::benchmarks {
namespace {

using Line = std::vector<std::string>;

// The first `labels` columns are set left, and the rest right.
std::string Align(const std::vector<Line>& lines, size_t labels) {
  std::vector<int> widths;
  for (const Line& line : lines) {
    widths.resize(std::max(widths.size(), line.size()));
    for (size_t i = 0; i < line.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(line[i].size()));
    }
  }
  std::string text;
  for (const Line& line : lines) {
    std::string aligned;
    for (size_t i = 0; i < line.size(); ++i) {
      absl::StrAppendFormat(&aligned, "%*s  ",
                            i < labels ? -widths[i] : widths[i], line[i]);
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(aligned), "\n");
  }
  return text;
}

std::string Thousandths(double value) { return absl::StrFormat("%.3f", value); }
std::string Hundredths(double value) { return absl::StrFormat("%.2f", value); }
std::string Whole(double value) { return absl::StrCat(std::llround(value)); }
std::string Time(double ns) {
  return ns < 100 ? absl::StrFormat("%.1f", ns) : Whole(ns);
}
std::string Milliseconds(double ns) { return Hundredths(ns / 1e6); }
std::string Times(double ratio) {
  return ratio < 0.1 ? absl::StrFormat("%.2gx", ratio)
                     : absl::StrFormat("%.*fx", ratio < 10 ? 2 : 1, ratio);
}
std::string Mebibytes(double bytes) { return Whole(bytes / internal::kMiB); }

struct Column {
  std::string metric;
  std::string heading;                      // Two lines.
  std::string (*format)(double) = nullptr;  // Null for completions.
};

// Stands for one column for each limit that was tried.
constexpr char kCompletes[] = "completes_under_";

struct Layout {
  std::string section;
  std::string title;
  std::vector<Column> columns;
};

std::vector<Layout> Layouts() {
  const Column reserved = {"reserved_ratio", "reserved/\nrequested",
                           Thousandths};
  const Column against = {"reserved_over_baseline", "memory vs\nPyTorch",
                          Times};
  return {
      {"replay",
       "Replay. Memory is the peak of the first pass; times are per call; "
       "driver calls and\npage moves are per warm pass.",
       {reserved,
        against,
        {kCompletes},
        {"first_pass_ns", "first\npass, ms", Milliseconds},
        {"cold_ns", "cold\nns", Time},
        {"cold_speedup", "speed vs\nPyTorch", Times},
        {"warm_ns", "warm\nns", Time},
        {"warm_speedup", "speed vs\nPyTorch", Times},
        {"varied_ns", "varied\nns", Time},
        {"varied_speedup", "speed vs\nPyTorch", Times},
        {"driver_calls", "driver\ncalls", Whole},
        {"page_moves", "page\nmoves", Whole},
        {"warm_reserved_ratio", "reserved,\nwarm too", Thousandths},
        {"driver_bytes_beyond_reserved", "uncounted\nMiB", Mebibytes}}},
      {"replay",
       "Latency of single calls, with one reading of the clock: percentiles of "
       "a warm pass,\nand the slowest of a first pass.",
       {{"p50_ns", "p50\nns", Whole},
        {"p99_ns", "p99\nns", Whole},
        {"p99.9_ns", "p99.9\nns", Whole},
        {"slowest_ns", "slowest\nms", Milliseconds}}},
      {"stalls",
       "Calls that may wait for work that is not theirs. A hit is a request "
       "and its free.",
       {{"slowest_ns", "slowest\nms", Milliseconds},
        {"hit_ns", "mean hit\nns", Time},
        {"growth_ns", "growth\nms", Milliseconds}}},
      {"model",
       "PyTorch against its model: with room to spare, halfway down to the "
       "model's\nsmallest limit, at it, and just below. A run agrees if it "
       "ends at the same call\nwith the same peak.",
       {{"runs", "\nruns", Whole},
        {"runs_that_agree", "that\nagree", Whole},
        {"runs_that_end_alike", "that end\nalike", Whole},
        {"peak_reserved_bytes", "peak with\nroom, MiB", Mebibytes},
        {"modelled_peak_bytes", "modelled\nMiB", Mebibytes},
        {"largest_gap_bytes", "largest\ngap, MiB", Mebibytes}}},
      {"lag",
       "Replay with the device a whole step behind the host.",
       {reserved, against, {kCompletes}, {"host_waits", "host\nwaits", Whole}}},
      {"transfers",
       "Copies and pinned memory, in turns with the CUDA runtime's calls. A "
       "small copy is\ntimed until it is queued, and a large one until it "
       "ends.",
       {{"blockyard_ns", "time\nns", Time},
        {"runtime_ns", "runtime's\nns", Time},
        {"added_ns", "added\nns", Whole},
        {"speed_over_runtime", "speed vs\nruntime", Times}}},
      {"scale",
       "Reading a long trace and replaying it on the simulated device.",
       {{"read_seconds", "read\ns", Hundredths},
        {"replay_seconds", "replay\ns", Hundredths},
        {"row_ns", "ns per\nrow", Time},
        {"host_bytes", "host\nMiB", Mebibytes}}},
  };
}

// Those of the layout's columns that have a figure.
std::vector<Column> FilledColumns(const Layout& layout,
                                  const std::vector<Result>& rows) {
  std::set<std::string, std::greater<>> metrics;
  for (const Result& row : rows) {
    if (row.section != layout.section) continue;
    for (const auto& [metric, value] : row.metrics) metrics.insert(metric);
  }
  std::vector<Column> columns;
  for (const Column& column : layout.columns) {
    if (metrics.contains(column.metric)) columns.push_back(column);
    if (column.metric != kCompletes) continue;
    for (const std::string& metric : metrics) {
      if (absl::string_view limit = metric;
          absl::ConsumePrefix(&limit, kCompletes)) {
        columns.push_back({metric, absl::StrCat("fits in\n", limit, "x")});
      }
    }
  }
  return columns;
}

std::string Cell(const Result& row, const Column& column) {
  if (!row.error.empty()) return "failed";
  const auto value = row.metrics.find(column.metric);
  if (value == row.metrics.end()) return "-";
  if (column.format != nullptr) return column.format(value->second);
  if (const auto all = row.metrics.find("traces"); all != row.metrics.end()) {
    return absl::StrCat(value->second, " of ", all->second);
  }
  return value->second == 0 ? "no" : "yes";
}

std::string Label(const Result& row) {
  const auto sampled = row.metrics.find("sampled");
  return sampled != row.metrics.end() && sampled->second != 0
             ? row.allocator + " (sample)"
             : row.allocator;
}

// A line for each trace and allocator.
std::string FormatList(const Layout& layout, const std::vector<Result>& rows) {
  const std::vector<Column> columns = FilledColumns(layout, rows);
  if (columns.empty()) return "";
  std::vector<Line> lines = {
      {"", ""},
      {layout.section == "transfers" || layout.section == "stalls" ? "case"
                                                                   : "trace",
       "allocator"}};
  for (const Column& column : columns) {
    const std::pair<std::string, std::string> heading =
        absl::StrSplit(column.heading, '\n');
    lines[0].push_back(heading.first);
    lines[1].push_back(heading.second);
  }
  const bool grouped =
      Distinct(rows, layout.section, &Result::allocator).size() > 1;
  for (const auto& name : Distinct(rows, layout.section, &Result::name)) {
    if (grouped) lines.emplace_back();
    std::string first_cell = absl::Utf8SafeCHexEscape(name);
    for (const Result& row : rows) {
      if (row.section != layout.section || row.name != name) continue;
      Line& line =
          lines.emplace_back(Line{std::exchange(first_cell, ""), Label(row)});
      for (const Column& column : columns) line.push_back(Cell(row, column));
    }
  }
  return absl::StrCat("\n", layout.title, "\n\n", Align(lines, 2));
}

// A line for each case, and a column for each allocator.
std::string FormatGrid(const std::string& section,
                       const std::vector<Result>& rows) {
  const Line allocators = Distinct(rows, section, &Result::allocator);
  std::vector<Line> lines = {allocators};
  lines[0].insert(lines[0].begin(), section);
  bool compared = false;
  for (const std::string& name : Distinct(rows, section, &Result::name)) {
    Line& line = lines.emplace_back(Line{name});
    for (const std::string& allocator : allocators) {
      const Result* row = FindResult(rows, section, name, allocator);
      line.push_back(row == nullptr ? "-" : Cell(*row, {"call_ns", "", Time}));
      if (row == nullptr || !row->metrics.contains("call_speedup")) continue;
      absl::StrAppend(&line.back(), " (",
                      Times(row->metrics.at("call_speedup")), ")");
      compared = true;
    }
  }
  return absl::StrCat(
      "\nGoogle Benchmark cases: ns per call, over all threads' calls",
      compared ? " (speed vs PyTorch)" : "", ".\n\n", Align(lines, 1));
}

}  // namespace

std::string FormatTables(const Results& results) {
  std::string text = results.driver == "simulated"
                         ? "SIMULATED DEVICE, not a GPU. The times are not "
                           "those of a GPU, and the peers cannot run.\n"
                         : absl::StrCat("Device: ", results.device, " (",
                                        results.driver, ")\n");
  std::vector<std::string> shown;
  for (const Layout& layout : Layouts()) {
    text += FormatList(layout, results.rows);
    shown.push_back(layout.section);
  }
  for (const Result& row : results.rows) {
    if (absl::c_linear_search(shown, row.section)) continue;
    text += FormatGrid(row.section, results.rows);
    shown.push_back(row.section);
  }
  text += '\n';
  for (const std::string& note : results.notes)
    absl::StrAppend(&text, note, "\n");
  for (const Result& row : results.rows) {
    if (row.error.empty()) continue;
    absl::StrAppend(&text, "FAILED: ", row.allocator, ", ", row.section, ", ",
                    absl::Utf8SafeCHexEscape(row.name), ": ", row.error, "\n");
  }
  return text;
}

}  // namespace blockyard::benchmarks
