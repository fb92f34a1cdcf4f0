#include "base/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/bytes.h"
#include "base/format_bytes.h"

namespace blockyard::internal {

namespace {

// The files of a control group that give its limit and its usage, and the key
// of the file cache in that usage, which the kernel can drop.
struct GroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* cache;
};
constexpr GroupFiles kVersion1 = {
    "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
    "total_inactive_file"};
constexpr GroupFiles kVersion2 = {"/sys/fs/cgroup", "memory.max",
                                  "memory.current", "inactive_file"};

// The first word of a file, or the one after `key`, if that is a number.
std::optional<size_t> ReadNumber(const std::string& path,
                                 const std::string& key = "") {
  std::ifstream file(path);
  std::string word;
  while (word != key && file >> word) {
  }
  size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

size_t LessMargin(size_t free_bytes, size_t total_bytes) {
  return Excess(free_bytes, std::clamp(total_bytes / 16, 256 * kMiB, 8 * kGiB));
}

// The least that `group` or any group above it can spare. In a container the
// mount may itself be one of those, and the folders below it do not exist.
size_t GroupBytesToSpare(const std::string& root, const GroupFiles& files,
                         std::string group) {
  size_t least = SIZE_MAX;
  for (;; group.resize(group.rfind('/'))) {
    const std::string folder = absl::StrCat(root, files.mount, group, "/");
    if (const std::optional<size_t> limit = ReadNumber(folder + files.limit)) {
      const size_t used =
          Excess(ReadNumber(folder + files.usage).value_or(0),
                 ReadNumber(folder + "memory.stat", files.cache).value_or(0));
      least = std::min(least, LessMargin(Excess(*limit, used), *limit));
    }
    if (!group.starts_with('/')) return least;
  }
}

}  // namespace

size_t HostMemoryBytes() {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

size_t HostBytesToSpare(const std::string& root) {
  const auto host_bytes = [&root](const char* key) {
    return ReadNumber(root + "/proc/meminfo", key).value_or(0) * kKiB;
  };
  size_t least =
      LessMargin(host_bytes("MemAvailable:"), host_bytes("MemTotal:"));
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // Each line has a number, the controllers and the group.
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (fields[1].empty() || absl::StrContains(fields[1], "memory")) {
      least = std::min(
          least,
          GroupBytesToSpare(root, fields[1].empty() ? kVersion2 : kVersion1,
                            fields[2]));
    }
  }
  return least;
}

absl::Status CheckHostCanSpare(size_t bytes) {
  const size_t spare = HostBytesToSpare();
  if (bytes <= spare) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the host or this process's control group can spare only ",
                   FormatBytes(spare), " of memory, not ", FormatBytes(bytes)));
}

}  // namespace blockyard::internal
