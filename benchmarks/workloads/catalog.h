#ifndef BLOCKYARD_BENCHMARKS_WORKLOADS_CATALOG_H_
#define BLOCKYARD_BENCHMARKS_WORKLOADS_CATALOG_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {

enum class Origin : uint8_t { kTuned, kHeldOut, kPattern, kGenerated, kFile };

struct NamedTrace {
  std::string name;
  Origin origin = Origin::kFile;
  internal::Trace trace;
};

// `bazel run` starts a program in another folder than the user's.
std::string UserPath(const std::string& path);

// The benchmarks folder: in the runfiles, or around the program or the user.
absl::StatusOr<std::filesystem::path> FindDataFolder(
    const std::string& program);

// The traces that a word on the command line stands for. It may be a group
// (tuned, held_out, patterns or all), the name of a trace in one, a Recipe, or
// a file, which gives a trace for each of its devices.
absl::StatusOr<std::vector<NamedTrace>> LoadTraces(
    const std::filesystem::path& data_folder, const std::string& word);

// In blockyard's own format, without labels.
absl::Status WriteTrace(const internal::Trace& trace, const std::string& path);

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_WORKLOADS_CATALOG_H_
