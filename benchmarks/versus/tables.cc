#include "benchmarks/versus/tables.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "benchmarks/versus/comparison.h"
#include "benchmarks/workloads/catalog.h"

namespace blockyard::benchmarks {
namespace {

// For peak reserved over peak requested, on the recorded jobs.
constexpr double kMostMeanRatio = 1.02;
constexpr double kMostRatio = 1.05;

const char* Word(bool met) { return met ? "met" : "MISSED"; }

std::string FormatFigures(Target target, const Comparison& comparison) {
  const Verdict& verdict = comparison.verdicts.at(target);
  const auto format = [&](double figure) {
    return target == Target::kTime
               ? absl::StrFormat("%.0f", figure)
               : absl::StrFormat("%.3f",
                                 figure / comparison.peak_requested_mib);
  };
  return absl::StrCat(verdict.blockyard ? format(*verdict.blockyard) : "-", "/",
                      format(verdict.pytorch));
}

std::string FormatMean(const std::vector<Entry>& entries) {
  int count = 0;
  double log_sum = 0;
  double most = 0;
  for (const auto& [name, origin, comparison] : entries) {
    if (origin != Origin::kTuned && origin != Origin::kHeldOut) continue;
    const double ratio = *comparison.verdicts.at(Target::kReserved).blockyard /
                         comparison.peak_requested_mib;
    ++count;
    log_sum += std::log(ratio);
    most = std::max(most, ratio);
  }
  if (count == 0) return "";
  const double mean = std::exp(log_sum / count);
  return absl::StrFormat(
      "\nPeak reserved on pages, %d recorded jobs: geometric mean %.4f (%.2f "
      "%s), highest %.4f (%.2f %s)\n",
      count, mean, kMostMeanRatio, Word(mean <= kMostMeanRatio), most,
      kMostRatio, Word(most <= kMostRatio));
}

std::string FormatShare(const std::vector<Entry>& entries, bool generated,
                        const std::function<bool(const Comparison&)>& meets) {
  int count = 0;
  int met = 0;
  for (const Entry& entry : entries) {
    if ((entry.origin == Origin::kGenerated) != generated) continue;
    ++count;
    met += meets(entry.comparison) ? 1 : 0;
  }
  if (count == 0) return "-";
  return absl::StrFormat("%d of %d (%.1f%%)", met, count, 100.0 * met / count);
}

std::string FormatWorst(const std::vector<Entry>& entries, Target target,
                        size_t count) {
  std::vector<const Entry*> misses;
  for (const Entry& entry : entries) {
    if (entry.origin == Origin::kGenerated &&
        !entry.comparison.verdicts.at(target).met) {
      misses.push_back(&entry);
    }
  }
  std::ranges::sort(misses, std::greater(), [&](const Entry* entry) {
    return entry->comparison.verdicts.at(target).score();
  });
  misses.resize(std::min(misses.size(), count));
  std::string text;
  for (const Entry* entry : misses) {
    const double score = entry->comparison.verdicts.at(target).score();
    absl::StrAppendFormat(
        &text, "  %-18s %-15s %-26s %s\n", TermsOf(target).name,
        FormatFigures(target, entry->comparison),
        score > 1 ? absl::StrFormat("%.3f times the allowed", score)
                  : "fails under the allowed",
        entry->name);
  }
  return text;
}

}  // namespace

std::string FormatHeading(const ComparisonSettings& settings) {
  std::string legend =
      "SIMULATED: blockyard on the simulated driver / a model of PyTorch. "
      "Memory is over the peak request.\n";
  std::string columns = absl::StrFormat("%-22s %6s", "workload", "MiB");
  for (const Target target : settings.targets) {
    const TargetTerms& terms = TermsOf(target);
    absl::StrAppendFormat(&legend, "  %-18s %s; allowed %.2fx + %.0f %s\n",
                          terms.name, terms.meaning, terms.factor, terms.margin,
                          target == Target::kTime ? "ms" : "MiB");
    absl::StrAppendFormat(&columns, " %20s", terms.name);
  }
  if (settings.targets.contains(Target::kTime)) {
    absl::StrAppend(&columns, "  pages: new+moved/expandable");
  }
  return absl::StrCat(legend, "\n", columns, "\n");
}

std::string FormatLine(const Entry& entry) {
  const Comparison& comparison = entry.comparison;
  std::string line =
      absl::StrFormat("%-22s %6.0f", entry.name, comparison.peak_requested_mib);
  for (const auto& [target, verdict] : comparison.verdicts) {
    absl::StrAppendFormat(&line, " %13s %-6s",
                          FormatFigures(target, comparison), Word(verdict.met));
  }
  if (comparison.verdicts.contains(Target::kTime)) {
    absl::StrAppendFormat(&line, "  %d+%d/%d",
                          comparison.blockyard_work.new_pages,
                          comparison.blockyard_work.moved_pages(),
                          comparison.expandable_work.new_pages);
  }
  return line + "\n";
}

std::string FormatSummary(const std::vector<Entry>& entries,
                          const ComparisonSettings& settings, size_t worst) {
  std::string text = absl::StrFormat("\n%-20s %20s %22s\n", "Targets met",
                                     "traces", "generated");
  const auto add_shares = [&](const char* name, const auto& meets) {
    absl::StrAppendFormat(&text, "  %-18s %20s %22s\n", name,
                          FormatShare(entries, /*generated=*/false, meets),
                          FormatShare(entries, /*generated=*/true, meets));
  };
  std::string misses;
  for (const Target target : settings.targets) {
    add_shares(TermsOf(target).name, [&](const Comparison& comparison) {
      return comparison.verdicts.at(target).met;
    });
    misses += FormatWorst(entries, target, worst);
  }
  add_shares("all of these", [](const Comparison& comparison) {
    return std::ranges::all_of(
        comparison.verdicts, [](const auto& each) { return each.second.met; });
  });
  if (!misses.empty()) {
    absl::StrAppend(&text, "\nThe worst generated workloads\n", misses);
  }
  if (settings.targets.contains(Target::kReserved)) text += FormatMean(entries);
  return text;
}

}  // namespace blockyard::benchmarks
