// Compares blockyard, on the simulated driver, with the model of PyTorch's
// allocators. See benchmarks/README.md.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "allocator/options.h"
#include "base/status_macros.h"
#include "benchmarks/versus/comparison.h"
#include "benchmarks/versus/search.h"
#include "benchmarks/versus/tables.h"
#include "benchmarks/workloads/catalog.h"
#include "benchmarks/workloads/recipe.h"

using Words = std::vector<std::string>;

ABSL_FLAG(Words, targets, {},
          "Any of limit, full, reserved, time, segments_limit and "
          "segments_reserved. The default is all.");
ABSL_FLAG(bool, quick, false,
          "Only check that blockyard completes under the allowed limit, "
          "instead of bisecting for its smallest.");
ABSL_FLAG(std::string, options, "", "blockyard's options, as in 'slack:2%'.");
ABSL_FLAG(std::string, device, "0",
          "The simulated device's size. 0 means 80GiB, or four times a "
          "workload's peak if that is more.");
ABSL_FLAG(unsigned, generated, 0, "How many generated workloads to add.");
ABSL_FLAG(unsigned, skip, 0, "How many of their series to pass over first.");
ABSL_FLAG(Words, kinds, {}, "Generate only these kinds; see --list.");
ABSL_FLAG(bool, each, false, "Give every generated workload a line too.");
ABSL_FLAG(unsigned, worst, 5, "How many of the worst to name for a target.");
ABSL_FLAG(int, search, 0,
          "For each target, mutate the generated workloads this many times in "
          "all, towards those on which blockyard does worst.");
ABSL_FLAG(uint64_t, seed, 1, "Seeds the search.");
ABSL_FLAG(std::string, write, "",
          "Only write the one workload that is named to this file.");
ABSL_FLAG(bool, list, false,
          "Only list the kinds of generated workload, or spell out the "
          "parameters of those that are named.");

namespace blockyard::benchmarks {
namespace {

absl::StatusOr<ComparisonSettings> ChooseSettings() {
  ComparisonSettings settings{.quick = absl::GetFlag(FLAGS_quick)};
  for (const std::string& name : absl::GetFlag(FLAGS_targets)) {
    const auto* const terms = absl::c_find_if(
        kTargets, [&](const TargetTerms& each) { return each.name == name; });
    if (terms == kTargets.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--targets: \"", name, "\" is no target; see --help"));
    }
    settings.targets.insert(terms->target);
  }
  if (settings.targets.empty()) {
    for (const auto& terms : kTargets) settings.targets.insert(terms.target);
  }
  BLOCKYARD_ASSIGN_OR_RETURN(
      settings.options, internal::ParseOptions(absl::GetFlag(FLAGS_options)));
  BLOCKYARD_ASSIGN_OR_RETURN(settings.device_bytes,
                             internal::ParseBytes(absl::GetFlag(FLAGS_device)));
  return settings;
}

absl::StatusOr<std::vector<Recipe>> ChooseGenerated(size_t count) {
  const Words kinds = absl::GetFlag(FLAGS_kinds);
  const size_t first = absl::GetFlag(FLAGS_skip);
  std::vector<Recipe> recipes;
  for (size_t i = first; i < first + count; ++i) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        Recipe recipe,
        kinds.empty() ? Recipe::Nth(i)
                      : Recipe::Parse(absl::StrCat(kinds[i % kinds.size()], ":",
                                                   i / kinds.size() + 1)));
    recipes.push_back(std::move(recipe));
  }
  return recipes;
}

absl::Status List(const Words& words) {
  for (const std::string& word : words) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Recipe recipe, Recipe::Parse(word));
    std::cout << recipe.Describe() << "\n";
  }
  if (!words.empty()) return absl::OkStatus();
  for (const Kind& kind : AllKinds()) {
    std::cout << absl::StrFormat("%-16s", kind.name);
    for (const Parameter& each : kind.parameters) {
      std::cout << " " << each.name << "=" << each.least << ".." << each.most;
    }
    std::cout << "\n";
  }
  return absl::OkStatus();
}

absl::Status Write(const std::filesystem::path& data, const Words& words) {
  std::vector<NamedTrace> traces;
  if (words.size() == 1) {
    BLOCKYARD_ASSIGN_OR_RETURN(traces, LoadTraces(data, words[0]));
  }
  if (traces.size() != 1) {
    return absl::InvalidArgumentError("--write needs exactly one workload");
  }
  return WriteTrace(traces[0].trace, UserPath(absl::GetFlag(FLAGS_write)));
}

// Names the workload in an error, so that it can be run again alone.
absl::StatusOr<Entry> Enter(const NamedTrace& workload,
                            const ComparisonSettings& settings) {
  absl::StatusOr<Comparison> comparison = Compare(workload.trace, settings);
  if (!comparison.ok()) {
    return absl::InternalError(
        absl::StrCat(workload.name, ": ", comparison.status().message()));
  }
  return Entry{workload.name, workload.origin, *std::move(comparison)};
}

absl::StatusOr<Entry> Enter(const Recipe& recipe,
                            const ComparisonSettings& settings) {
  return Enter({recipe.Name(), Origin::kGenerated, recipe.Generate()},
               settings);
}

absl::Status SearchForWorst(const Words& words, ComparisonSettings settings) {
  size_t count = absl::GetFlag(FLAGS_generated);
  if (count == 0 && words.empty()) count = AllKinds().size();
  BLOCKYARD_ASSIGN_OR_RETURN(std::vector<Recipe> starts,
                             ChooseGenerated(count));
  for (const std::string& word : words) {
    BLOCKYARD_ASSIGN_OR_RETURN(Recipe recipe, Recipe::Parse(word));
    starts.push_back(std::move(recipe));
  }
  settings.quick = false;  // A climb needs figures.
  std::cout << "SIMULATED: blockyard's figure over the allowed one. Above 1 "
               "is a miss.\n";
  for (const Target target : std::exchange(settings.targets, {})) {
    settings.targets = {target};
    const auto score = [&](const Recipe& recipe) -> absl::StatusOr<double> {
      BLOCKYARD_ASSIGN_OR_RETURN(const Entry entry, Enter(recipe, settings));
      return entry.comparison.verdicts.at(target).score();
    };
    BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<Find> finds,
                               Search(starts, absl::GetFlag(FLAGS_search),
                                      absl::GetFlag(FLAGS_seed), score));
    const size_t shown =
        std::min<size_t>(finds.size(), absl::GetFlag(FLAGS_worst));
    for (size_t i = 0; i < shown; ++i) {
      std::cout << absl::StrFormat("%-18s %8.3f  %s\n", TermsOf(target).name,
                                   finds[i].score, finds[i].recipe.Name())
                << std::flush;
    }
  }
  return absl::OkStatus();
}

absl::Status Tabulate(const std::filesystem::path& data, Words words,
                      const ComparisonSettings& settings) {
  BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<Recipe> recipes,
                             ChooseGenerated(absl::GetFlag(FLAGS_generated)));
  if (words.empty() && recipes.empty()) words = {"all"};
  std::vector<NamedTrace> workloads;
  for (const std::string& word : words) {
    BLOCKYARD_ASSIGN_OR_RETURN(std::vector<NamedTrace> loaded,
                               LoadTraces(data, word));
    for (NamedTrace& each : loaded) workloads.push_back(std::move(each));
  }
  std::cout << FormatHeading(settings);
  std::vector<Entry> entries;
  for (const NamedTrace& workload : workloads) {
    BLOCKYARD_ASSIGN_OR_RETURN(entries.emplace_back(),
                               Enter(workload, settings));
    std::cout << FormatLine(entries.back()) << std::flush;
  }
  for (const Recipe& recipe : recipes) {
    BLOCKYARD_ASSIGN_OR_RETURN(entries.emplace_back(), Enter(recipe, settings));
    if (absl::GetFlag(FLAGS_each)) {
      std::cout << FormatLine(entries.back()) << std::flush;
    }
  }
  std::cout << FormatSummary(entries, settings, absl::GetFlag(FLAGS_worst));
  return absl::OkStatus();
}

absl::Status Run(const std::string& program, const Words& words) {
  if (absl::GetFlag(FLAGS_list)) return List(words);
  BLOCKYARD_ASSIGN_OR_RETURN(const ComparisonSettings settings,
                             ChooseSettings());
  if (absl::GetFlag(FLAGS_search) > 0) return SearchForWorst(words, settings);
  BLOCKYARD_ASSIGN_OR_RETURN(const std::filesystem::path data,
                             FindDataFolder(program));
  if (!absl::GetFlag(FLAGS_write).empty()) return Write(data, words);
  return Tabulate(data, words, settings);
}

}  // namespace
}  // namespace blockyard::benchmarks

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "compares blockyard with a model of PyTorch's allocators.\n"
      "Usage: versus [FLAGS] [WORKLOAD...]\n"
      "A workload is a file, a shipped trace's name, a group (tuned, held_out, "
      "patterns or all),\nor a recipe such as serving:7 or serving:7:gib=20. "
      "The default is all.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::StartsWith(file, "benchmarks/");
  };
  absl::SetFlagsUsageConfig(usage);
  const std::vector<char*> rest = absl::ParseCommandLine(argc, argv);
  const absl::Status status =
      blockyard::benchmarks::Run(argv[0], {rest.begin() + 1, rest.end()});
  if (status.ok()) return 0;
  std::cerr << "versus: " << status.message() << "\n";
  return 1;
}
