#include "benchmarks/workloads/catalog.h"

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "benchmarks/workloads/recipe.h"
#include "trace/read.h"
#include "trace/text.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

namespace fs = std::filesystem;
using internal::Action;

struct Group {
  const char* name;
  const char* folder;
  Origin origin;
};

constexpr Group kGroups[] = {{"tuned", "traces", Origin::kTuned},
                             {"held_out", "traces/held_out", Origin::kHeldOut},
                             {"patterns", "traces/patterns", Origin::kPattern}};

absl::Status Read(const std::string& path, Origin origin,
                  std::vector<NamedTrace>& traces) {
  BLOCKYARD_ASSIGN_OR_RETURN(internal::TraceFile file,
                             internal::ReadTraceFile(path));
  for (const std::string& note : file.notes) {
    std::cerr << path << ": " << note << "\n";
  }
  const std::string stem = internal::ToValidUtf8(
      fs::path(std::string(absl::StripSuffix(path, ".gz"))).stem().string());
  for (internal::Trace& trace : file.traces) {
    if (trace.peak_requested_bytes == 0) continue;
    std::string name = stem;
    if (file.traces.size() > 1) absl::StrAppend(&name, "/device", trace.device);
    traces.push_back({std::move(name), origin, std::move(trace)});
  }
  return traces.empty() ? absl::InvalidArgumentError(
                              path + ": every request is for 0 bytes")
                        : absl::OkStatus();
}

}  // namespace

std::string UserPath(const std::string& path) {
  const char* const folder = std::getenv("BUILD_WORKING_DIRECTORY");
  return folder == nullptr || path.empty() ? path
                                           : (fs::path(folder) / path).string();
}

absl::StatusOr<fs::path> FindDataFolder(const std::string& program) {
  std::error_code ignored;
  for (const std::string& start :
       {program + ".runfiles/blockyard", program, std::string("./.")}) {
    for (fs::path folder = fs::absolute(start, ignored);
         folder.has_relative_path(); folder = folder.parent_path()) {
      if (fs::is_directory(folder / "benchmarks/traces", ignored)) {
        return folder / "benchmarks";
      }
    }
  }
  return absl::NotFoundError(
      "cannot find benchmarks/traces; run this from the project's folder");
}

absl::StatusOr<std::vector<NamedTrace>> LoadTraces(const fs::path& data_folder,
                                                   const std::string& word) {
  std::error_code ignored;
  std::vector<NamedTrace> traces;
  for (const Group& group : kGroups) {
    const std::set<fs::path> paths(
        fs::directory_iterator(data_folder / group.folder, ignored), {});
    for (const fs::path& path : paths) {
      if (word == group.name || word == "all"
              ? path.extension() == ".gz"
              : path.filename() == word + ".csv.gz") {
        BLOCKYARD_RETURN_IF_ERROR(Read(path, group.origin, traces));
      }
    }
  }
  if (!traces.empty()) return traces;

  if (absl::StrContains(word, ':') && !fs::exists(UserPath(word), ignored)) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Recipe recipe, Recipe::Parse(word));
    traces.push_back({recipe.Name(), Origin::kGenerated, recipe.Generate()});
  } else {
    BLOCKYARD_RETURN_IF_ERROR(Read(UserPath(word), Origin::kFile, traces));
  }
  return traces;
}

absl::Status WriteTrace(const internal::Trace& trace, const std::string& path) {
  std::ofstream out(path);
  out << "action,id,bytes,stream\n";
  std::vector<uint64_t> ids(trace.slot_count);
  uint64_t next_id = 0;
  for (const internal::Row row : trace.rows) {
    switch (const Action action = row.action; action) {
      case Action::kAlloc:
        ids[row.slot] = next_id++;
        out << "alloc," << ids[row.slot] << "," << row.bytes << ","
            << row.stream << "\n";
        break;
      case Action::kFree:
        out << "free," << ids[row.slot] << ",,\n";
        break;
      case Action::kRecord:
        out << "record," << ids[row.slot] << ",," << row.stream << "\n";
        break;
      case Action::kStep:
        out << "step,,,\n";
        break;
      case Action::kEmptyCache:
        out << "empty_cache,,,\n";
        break;
    }
  }
  return out.flush() ? absl::OkStatus()
                     : absl::ErrnoToStatus(errno, "cannot write " + path);
}

}  // namespace blockyard::benchmarks
