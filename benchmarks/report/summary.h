#ifndef BLOCKYARD_BENCHMARKS_REPORT_SUMMARY_H_
#define BLOCKYARD_BENCHMARKS_REPORT_SUMMARY_H_

#include <string>
#include <vector>

#include "benchmarks/results.h"

namespace blockyard::benchmarks {

inline constexpr char kMeanName[] = "geometric mean";

// The distinct values of one field in a section's rows, in order of appearance.
std::vector<std::string> Distinct(const std::vector<Result>& rows,
                                  const std::string& section,
                                  std::string Result::* field);

// Null if there is none.
const Result* FindResult(const std::vector<Result>& rows,
                         const std::string& section, const std::string& name,
                         const std::string& allocator);

// One row for each measurement that `rows` repeat: with the median of each
// figure, the worst of each completion, or else the first error.
std::vector<Result> MergeRounds(const std::vector<Result>& rows);

// Adds a kMeanName row for each allocator that measured every trace of
// `section`: geometric means of times and ratios, and counts of completions.
void AddMeans(std::vector<Result>& rows, const std::string& section);

// Beside each "X_ns", adds "X_speedup": the baseline's time over this one's.
// Beside "reserved_ratio", adds "reserved_over_baseline".
void AddComparisons(std::vector<Result>& rows, const std::string& baseline);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_REPORT_SUMMARY_H_
