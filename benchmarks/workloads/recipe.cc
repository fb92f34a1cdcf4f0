#include "benchmarks/workloads/recipe.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "benchmarks/workloads/job.h"
#include "benchmarks/workloads/random.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

const std::vector<Kind>& AllKinds() {
  static const auto* const kKinds = [] {
    auto* const kinds = new std::vector<Kind>();
    for (const auto& some :
         {InferenceKinds(), TrainingKinds(), FragmentKinds()}) {
      kinds->insert(kinds->end(), some.begin(), some.end());
    }
    for (Kind& kind : *kinds) {
      kind.parameters.insert(kind.parameters.begin(), {"gib", 1, 70});
    }
    return kinds;
  }();
  return *kKinds;
}

Recipe::Recipe(const Kind& kind, uint64_t seed)
    : kind_(&kind), seed_(seed), values_(kind.parameters.size()) {
  // Or every kind would draw the same size from one seed.
  for (const char letter : absl::string_view(kind.name)) {
    seed = seed * 131 + letter;
  }
  Random random(seed);
  for (size_t i = 0; i < values_.size(); ++i) {
    const Parameter& parameter = kind.parameters[i];
    Set(i, random.LogUniform(parameter.least, parameter.most));
  }
}

absl::StatusOr<Recipe> Recipe::Parse(absl::string_view text) {
  const auto error = [&](const auto&... cause) {
    return absl::InvalidArgumentError(absl::StrCat(text, ": ", cause...));
  };
  const std::vector<absl::string_view> parts = absl::StrSplit(text, ':');
  const auto kind = absl::c_find_if(
      AllKinds(), [&](const Kind& each) { return each.name == parts[0]; });
  if (kind == AllKinds().end()) return error("no such kind of workload");
  uint64_t seed = 0;
  if (parts.size() < 2 || !absl::SimpleAtoi(parts[1], &seed)) {
    return error("a seed must follow the kind, as in ", kind->name, ":1");
  }
  Recipe recipe(*kind, seed);
  for (size_t i = 2; i < parts.size(); ++i) {
    const std::pair<absl::string_view, absl::string_view> setting =
        absl::StrSplit(parts[i], absl::MaxSplits('=', 1));
    const size_t index = recipe.Find(setting.first);
    if (index == kind->parameters.size()) {
      return error("no parameter is called ", setting.first);
    }
    const Parameter& parameter = kind->parameters[index];
    double value = 0;
    if (!absl::SimpleAtod(setting.second, &value) ||
        !(value >= parameter.least && value <= parameter.most)) {
      return error(parameter.name, " must be from ", parameter.least, " to ",
                   parameter.most);
    }
    recipe.Set(index, value);
  }
  return recipe;
}

Recipe Recipe::Nth(size_t index) {
  const std::vector<Kind>& kinds = AllKinds();
  return {kinds[index % kinds.size()], index / kinds.size() + 1};
}

std::string Recipe::Name() const { return Format(/*whole=*/false); }

std::string Recipe::Describe() const { return Format(/*whole=*/true); }

internal::Trace Recipe::Generate() const {
  Job job(seed_);
  kind_->generate(*this, job);
  return std::move(job).Finish();
}

Recipe Recipe::Mutate(Random& random) const {
  Recipe mutant = *this;
  for (size_t left = 1 + random.Below(2); left > 0; --left) {
    const size_t index = random.Below(values_.size());
    const Parameter& parameter = kind_->parameters[index];
    // Mostly a step nearby, and sometimes a leap off a local peak.
    mutant.Set(index, random.Chance(0.7)
                          ? values_[index] * random.LogUniform(0.5, 2)
                          : random.LogUniform(parameter.least, parameter.most));
  }
  return mutant;
}

double Recipe::Value(absl::string_view name) const {
  return values_.at(Find(name));
}

size_t Recipe::Find(absl::string_view name) const {
  const auto found =
      absl::c_find_if(kind_->parameters,
                      [&](const Parameter& each) { return each.name == name; });
  return found - kind_->parameters.begin();
}

void Recipe::Set(size_t index, double value) {
  const Parameter& parameter = kind_->parameters[index];
  value = std::clamp(value, parameter.least, parameter.most);
  values_[index] = parameter.is_count
                       ? std::round(value)
                       : std::stod(absl::StrFormat("%.4g", value));
}

std::string Recipe::Format(bool whole) const {
  const Recipe drawn(*kind_, seed_);
  std::string text = absl::StrCat(kind_->name, ":", seed_);
  for (size_t i = 0; i < values_.size(); ++i) {
    if (!whole && values_[i] == drawn.values_[i]) continue;
    absl::StrAppend(&text, ":", kind_->parameters[i].name, "=", values_[i]);
  }
  return text;
}

}  // namespace blockyard::benchmarks
