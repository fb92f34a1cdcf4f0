#ifndef BLOCKYARD_BENCHMARKS_VERSUS_SEARCH_H_
#define BLOCKYARD_BENCHMARKS_VERSUS_SEARCH_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "benchmarks/workloads/recipe.h"

namespace blockyard::benchmarks {

struct Find {
  Recipe recipe;
  double score = 0;
};

// Climbs from each of `starts` towards higher scores, by `mutations` tries in
// all. The highest finds get most of the tries. Returns the best descendant of
// each start, highest first. Requires at least one start.
absl::StatusOr<std::vector<Find>> Search(
    const std::vector<Recipe>& starts, int mutations, uint64_t seed,
    absl::FunctionRef<absl::StatusOr<double>(const Recipe&)> score);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_VERSUS_SEARCH_H_
