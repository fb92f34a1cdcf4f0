#include "benchmarks/plan.h"

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <tuple>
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
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "allocator/options.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/entrant.h"
#include "benchmarks/isolation.h"
#include "benchmarks/measures/replay.h"
#include "benchmarks/measures/workload.h"
#include "benchmarks/workloads/catalog.h"
#include "driver/driver.h"
#include "driver/open_driver.h"

using Words = std::vector<std::string>;

ABSL_FLAG(
    Words, traces, {},
    "Shipped traces by name or by group (tuned, held_out, patterns or all), "
    "recipes such as serving:7, or files of your own. They may also follow "
    "the flags. The default is tuned.");
ABSL_FLAG(Words, allocators, {},
          "Any of blockyard-torch, blockyard-pages, blockyard-segments, "
          "pytorch-default, pytorch-expandable, floor-nothing, floor-stream, "
          "cudaMalloc, cudaMallocAsync, cub and rmm-pool; or blockyard, "
          "pytorch, floor or none. The default is all.");
ABSL_FLAG(std::string, variants, "",
          "More settings of blockyard to run side by side, with semicolons "
          "between them: 'slack:0%;backing:segments,max_split_size:64MiB'.");
ABSL_FLAG(Words, sections, Words({"replay", "calls", "transfers"}),
          "Any of replay, calls, transfers, latency (percentiles and the "
          "slowest call), stalls (calls that wait for others' work), lag (the "
          "device a step behind the host), model (PyTorch against its model) "
          "and scale (10 million rows); or all.");
ABSL_FLAG(Words, limits, Words({"1.05"}),
          "Limits to replay under, as multiples of the peak request.");
ABSL_FLAG(int, rounds, 1,
          "How often the allocators take turns at everything, each time in new "
          "processes. Figures are medians over the rounds.");
ABSL_FLAG(int, cold_passes, 1, "Cold passes, each on a fresh allocator.");
ABSL_FLAG(int, warm_passes, 5, "Warm passes. Times are medians.");
ABSL_FLAG(std::string, driver, "",
          "cuda, hip or simulated. The default is a GPU if there is one.");
ABSL_FLAG(std::string, json, "", "A file to write every figure to.");
ABSL_FLAG(unsigned, timeout, 60,
          "Seconds that one allocator may spend on one trace or case; 0 for "
          "no limit.");

namespace blockyard::benchmarks {
namespace {

namespace fs = std::filesystem;

absl::Status BadFlag(absl::string_view flag, absl::string_view value,
                     absl::string_view expected) {
  return absl::InvalidArgumentError(
      absl::StrCat("--", flag, ": \"", value, "\" is not ", expected));
}

absl::StatusOr<std::set<std::string>> ChooseSections() {
  std::set<std::string> all = {"replay", "calls",     "latency", "lag",
                               "scale",  "transfers", "stalls",  "model"};
  std::set<std::string> chosen;
  for (const std::string& section : absl::GetFlag(FLAGS_sections)) {
    if (section == "all") return all;
    if (!all.contains(section)) {
      return BadFlag("sections", section, "one of " + absl::StrJoin(all, ", "));
    }
    chosen.insert(section);
  }
  if (chosen.contains("latency")) chosen.insert("replay");
  return chosen;
}

absl::StatusOr<ReplaySettings> ChooseReplaySettings() {
  ReplaySettings settings{.cold_passes = absl::GetFlag(FLAGS_cold_passes),
                          .warm_passes = absl::GetFlag(FLAGS_warm_passes)};
  if (std::min(settings.cold_passes, settings.warm_passes) < 1) {
    return absl::InvalidArgumentError(
        "--cold_passes and --warm_passes must be at least 1");
  }
  for (const std::string& text : absl::GetFlag(FLAGS_limits)) {
    double& limit = settings.limits.emplace_back();
    const bool valid =
        absl::SimpleAtod(text, &limit) && limit >= 1 && limit <= 100;
    if (!valid) return BadFlag("limits", text, "a number from 1 to 100");
  }
  return settings;
}

absl::StatusOr<std::vector<Workload>> ChooseWorkloads(const fs::path& data,
                                                      Words words) {
  if (words.empty()) words = {"tuned"};
  std::vector<Workload> workloads;
  std::set<std::string> names;
  for (const std::string& word : words) {
    BLOCKYARD_ASSIGN_OR_RETURN(std::vector<NamedTrace> loaded,
                               LoadTraces(data, word));
    for (auto& [name, origin, trace] : loaded) {
      while (!names.insert(name).second) name += '+';
      workloads.push_back(MakeWorkload(name, std::move(trace)));
    }
  }
  return workloads;
}

// "DRIVER\nDEVICE".
absl::StatusOr<std::string> FindDevice() {
  const std::string wanted = absl::GetFlag(FLAGS_driver);
  auto driver = internal::OpenDriver(wanted);
  if (!driver.ok() && wanted.empty())
    driver = internal::OpenDriver("simulated");
  BLOCKYARD_RETURN_IF_ERROR(driver.status());
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::DeviceInfo device,
                             (*driver)->Describe(0));
  return absl::StrCat(std::string((*driver)->name()), "\n", device.name);
}

bool IsNamed(const Entrant& entrant, const std::string& name) {
  return absl::EqualsIgnoreCase(entrant.name, name) ||
         absl::StartsWithIgnoreCase(entrant.name, name + "-");
}

absl::StatusOr<std::vector<Entrant>> ChooseEntrants(const fs::path& data,
                                                    const std::string& driver) {
  const std::string base = "driver:" + driver;
  std::vector<Entrant> entrants = {
      BlockyardEntrant("blockyard-pages", base + ",backing:pages"),
      BlockyardEntrant("blockyard-segments", base + ",backing:segments")};
  for (const auto& peers :
       {TorchEntrants(data / "allocators"), CudaEntrants(), RmmEntrants()}) {
    for (Entrant peer : peers) {
      peer.options = base;
      // The shim leads, as it is the path that most users take.
      const auto place = peer.is_blockyard ? entrants.begin() : entrants.end();
      entrants.insert(place, std::move(peer));
    }
  }
  const Words names = absl::GetFlag(FLAGS_allocators);
  for (const std::string& name : names) {
    const auto matches = [&](const Entrant& entrant) {
      return IsNamed(entrant, name);
    };
    if (name != "none" && absl::c_none_of(entrants, matches)) {
      return BadFlag("allocators", name, "an allocator; see --help");
    }
  }
  std::erase_if(entrants, [&](const Entrant& entrant) {
    const auto matches = [&](const std::string& name) {
      return IsNamed(entrant, name);
    };
    const bool needs_cuda = !entrant.is_blockyard || entrant.is_process_wide;
    return (needs_cuda && driver != "cuda") ||
           (!names.empty() && absl::c_none_of(names, matches));
  });
  const Words variants = absl::StrSplit(absl::GetFlag(FLAGS_variants), ';',
                                        absl::SkipWhitespace());
  for (const std::string& variant : variants) {
    BLOCKYARD_RETURN_IF_ERROR(internal::ParseOptions(variant).status());
    const auto is_repeat = [&](const Entrant& other) {
      return other.name == variant;
    };
    if (absl::c_any_of(entrants, is_repeat)) continue;
    entrants.insert(
        absl::c_find_if(entrants,
                        [](const Entrant& e) { return !e.is_blockyard; }),
        BlockyardEntrant(variant, absl::StrCat(base, ",", variant)));
  }
  if (entrants.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--allocators: none of these runs on the ", driver, " driver"));
  }
  return entrants;
}

// The arguments that are not flags.
Words ParseFlags(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "replays allocation traces through blockyard and its peers.\n"
      "Usage: benchmarks [FLAGS] [TRACE_FILE...]");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) {
    return absl::StartsWith(file, "benchmarks/");
  };
  absl::SetFlagsUsageConfig(usage);
  const std::vector<char*> rest = absl::ParseCommandLine(argc, argv);
  return {rest.begin() + 1, rest.end()};
}

}  // namespace

absl::StatusOr<Plan> PlanFromCommandLine(int argc, char** argv) {
  const Words files = ParseFlags(argc, argv);
  Words traces = absl::GetFlag(FLAGS_traces);
  traces.insert(traces.end(), files.begin(), files.end());

  Plan plan{.rounds = absl::GetFlag(FLAGS_rounds),
            .json_path = UserPath(absl::GetFlag(FLAGS_json)),
            .timeout_seconds = absl::GetFlag(FLAGS_timeout)};
  if (plan.rounds < 1) {
    return absl::InvalidArgumentError("--rounds must be at least 1");
  }
  BLOCKYARD_ASSIGN_OR_RETURN(plan.sections, ChooseSections());
  BLOCKYARD_ASSIGN_OR_RETURN(plan.replay, ChooseReplaySettings());
  plan.replay.latency = plan.sections.contains("latency");
  BLOCKYARD_ASSIGN_OR_RETURN(const fs::path data, FindDataFolder(argv[0]));
  BLOCKYARD_ASSIGN_OR_RETURN(plan.workloads, ChooseWorkloads(data, traces));
  BLOCKYARD_ASSIGN_OR_RETURN(const std::string found,
                             CallIsolated(FindDevice, plan.timeout_seconds));
  const Words parts = absl::StrSplit(found, absl::MaxSplits('\n', 1));
  plan.driver = parts[0];
  plan.device = parts[1];
  BLOCKYARD_ASSIGN_OR_RETURN(plan.entrants, ChooseEntrants(data, plan.driver));
  // Better to learn it now than after the run.
  if (!plan.json_path.empty() &&
      !std::ofstream(plan.json_path, std::ios::app)) {
    return absl::ErrnoToStatus(errno, "--json: cannot write " + plan.json_path);
  }
  return plan;
}

}  // namespace blockyard::benchmarks
