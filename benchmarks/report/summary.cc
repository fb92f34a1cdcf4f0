#include "benchmarks/report/summary.h"

#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "benchmarks/results.h"

namespace blockyard::benchmarks {

std::vector<std::string> Distinct(const std::vector<Result>& rows,
                                  const std::string& section,
                                  std::string Result::* field) {
  std::vector<std::string> values;
  for (const Result& row : rows) {
    if (row.section == section && !absl::c_linear_search(values, row.*field)) {
      values.push_back(row.*field);
    }
  }
  return values;
}

const Result* FindResult(const std::vector<Result>& rows,
                         const std::string& section, const std::string& name,
                         const std::string& allocator) {
  const auto found = absl::c_find_if(rows, [&](const Result& row) {
    return row.section == section && row.name == name &&
           row.allocator == allocator;
  });
  return found == rows.end() ? nullptr : &*found;
}

std::vector<Result> MergeRounds(const std::vector<Result>& rows) {
  std::vector<Result> merged;
  for (const Result& first : rows) {
    if (FindResult(merged, first.section, first.name, first.allocator))
      continue;
    Result& result = merged.emplace_back(first);
    std::map<std::string, std::vector<double>> samples;
    for (const Result& row : rows) {
      if (row.section != first.section || row.name != first.name ||
          row.allocator != first.allocator) {
        continue;
      }
      if (result.error.empty()) result.error = row.error;
      for (const auto& [metric, value] : row.metrics) {
        samples[metric].push_back(value);
      }
    }
    for (auto& [metric, values] : samples) {
      absl::c_sort(values);
      const bool is_completion = absl::StartsWith(metric, "completes_");
      result.metrics[metric] = values[is_completion ? 0 : values.size() / 2];
    }
  }
  return merged;
}

void AddMeans(std::vector<Result>& rows, const std::string& section) {
  const std::vector<std::string> names = Distinct(rows, section, &Result::name);
  if (names.size() < 2) return;
  const auto count = static_cast<double>(names.size());
  for (const auto& allocator : Distinct(rows, section, &Result::allocator)) {
    Metrics mean = {{"traces", count}};
    bool complete = true;
    for (const Result& row : rows) {
      if (row.section != section || row.allocator != allocator) continue;
      complete &= row.error.empty();
      for (const auto& [metric, value] : row.metrics) {
        if (absl::EndsWith(metric, "_ns") || absl::EndsWith(metric, "_ratio")) {
          mean.try_emplace(metric, 1).first->second *=
              std::pow(value, 1 / count);
        } else if (absl::StartsWith(metric, "completes_")) {
          mean[metric] += value;
        } else if (metric == "sampled") {
          mean[metric] = value;
        }
      }
    }
    if (complete) rows.push_back({section, kMeanName, allocator, mean});
  }
}

void AddComparisons(std::vector<Result>& rows, const std::string& baseline) {
  for (Result& row : rows) {
    const Result* base = FindResult(rows, row.section, row.name, baseline);
    if (base == nullptr) continue;
    Metrics comparisons;
    for (const auto& [metric, value] : row.metrics) {
      const auto theirs = base->metrics.find(metric);
      if (theirs == base->metrics.end()) continue;
      absl::string_view stem = metric;
      if (absl::ConsumeSuffix(&stem, "_ns")) {
        comparisons[absl::StrCat(stem, "_speedup")] = theirs->second / value;
      } else if (metric == "reserved_ratio") {
        comparisons["reserved_over_baseline"] = value / theirs->second;
      }
    }
    row.metrics.merge(std::move(comparisons));
  }
}

}  // namespace blockyard::benchmarks
