#ifndef BLOCKYARD_BENCHMARKS_VERSUS_TABLES_H_
#define BLOCKYARD_BENCHMARKS_VERSUS_TABLES_H_

#include <cstddef>
#include <string>
#include <vector>

#include "benchmarks/versus/comparison.h"
#include "benchmarks/workloads/catalog.h"

namespace blockyard::benchmarks {

struct Entry {
  std::string name;
  Origin origin = Origin::kFile;
  Comparison comparison;
};

// A table with a line for each workload, in parts, so that each line can be
// shown as soon as it is known.
std::string FormatHeading(const ComparisonSettings& settings);
std::string FormatLine(const Entry& entry);

// How many workloads meet each target, the `worst` generated ones that do not,
// and the recorded jobs' geometric mean.
std::string FormatSummary(const std::vector<Entry>& entries,
                          const ComparisonSettings& settings, size_t worst);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_VERSUS_TABLES_H_
