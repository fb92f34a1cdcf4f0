#ifndef BLOCKYARD_BENCHMARKS_WORKLOADS_RECIPE_H_
#define BLOCKYARD_BENCHMARKS_WORKLOADS_RECIPE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "benchmarks/workloads/job.h"
#include "benchmarks/workloads/random.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

class Recipe;

// A number that shapes a workload. Requires 0 < least <= most.
struct Parameter {
  const char* name;
  double least;
  double most;
  bool is_count = false;
};

// A family of workloads. Each also has the parameter `gib`, its rough peak.
struct Kind {
  const char* name;
  void (*generate)(const Recipe&, Job&);
  std::vector<Parameter> parameters;
};

std::vector<Kind> InferenceKinds();
std::vector<Kind> TrainingKinds();
std::vector<Kind> FragmentKinds();
const std::vector<Kind>& AllKinds();

// All that decides one generated workload. As text it is "KIND:SEED", and then
// ":NAME=VALUE" for each parameter that is not to be drawn from the seed.
class Recipe {
 public:
  // `kind` must outlive the recipe.
  Recipe(const Kind& kind, uint64_t seed);
  static absl::StatusOr<Recipe> Parse(absl::string_view text);
  // An endless series that takes the kinds in turn.
  static Recipe Nth(size_t index);

  // The shortest text that parses to this recipe.
  std::string Name() const;
  // The text with every parameter spelled out.
  std::string Describe() const;
  internal::Trace Generate() const;
  // A recipe with one or two parameters changed.
  Recipe Mutate(Random& random) const;

  // For generators. These two require that the kind has the parameter.
  double Value(absl::string_view name) const;
  int Count(absl::string_view name) const {
    return static_cast<int>(Value(name));
  }
  double peak_mib() const { return 1024 * Value("gib"); }

 private:
  // The number of parameters if there is no such one.
  size_t Find(absl::string_view name) const;
  // Rounds `value`, so that its text gives it back exactly.
  void Set(size_t index, double value);
  std::string Format(bool whole) const;

  const Kind* kind_;
  uint64_t seed_;
  std::vector<double> values_;  // One for each of the kind's parameters.
};

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_WORKLOADS_RECIPE_H_
