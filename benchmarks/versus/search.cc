#include "benchmarks/versus/search.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "benchmarks/workloads/random.h"
#include "benchmarks/workloads/recipe.h"

namespace blockyard::benchmarks {

absl::StatusOr<std::vector<Find>> Search(
    const std::vector<Recipe>& starts, int mutations, uint64_t seed,
    absl::FunctionRef<absl::StatusOr<double>(const Recipe&)> score) {
  std::vector<Find> finds;
  for (const Recipe& start : starts) {
    BLOCKYARD_ASSIGN_OR_RETURN(const double value, score(start));
    finds.push_back({start, value});
  }
  const auto rank = [&] {
    std::ranges::sort(finds, std::greater(), &Find::score);
  };
  rank();
  Random random(seed);
  for (int i = 0; i < mutations; ++i) {
    Find& parent = finds[random.Below(1 + random.Below(finds.size()))];
    const Recipe mutant = parent.recipe.Mutate(random);
    BLOCKYARD_ASSIGN_OR_RETURN(const double value, score(mutant));
    if (value <= parent.score) continue;
    parent = {mutant, value};
    rank();
  }
  return finds;
}

}  // namespace blockyard::benchmarks
