#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/device.h"
#include "benchmarks/allocators/entrant.h"
#include "driver/driver.h"

namespace blockyard::benchmarks {
namespace {

// Runs build_torch_peer, and gives the library's path.
absl::StatusOr<std::string> BuildPeer(const std::string& folder) {
  const std::string command =
      absl::StrCat("bash '", absl::StrReplaceAll(folder, {{"'", "'\\''"}}),
                   "/build_torch_peer' 2>&1");
  // NOLINTNEXTLINE(bugprone-command-processor): the path is quoted.
  FILE* const output = popen(command.c_str(), "r");
  if (output == nullptr) return absl::UnavailableError("cannot start a shell");
  std::array<char, 4096> line{};
  std::string last_line;
  while (fgets(line.data(), line.size(), output) != nullptr) {
    last_line = std::string(absl::StripAsciiWhitespace(line.data()));
  }
  if (pclose(output) != 0) return absl::UnavailableError(last_line);
  return last_line;
}

// PyTorch reads its setting once, so a process can hold only one.
absl::StatusOr<std::unique_ptr<Contender>> CreatePeer(
    const std::string& library, bool expandable, Device& device, size_t limit) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (handle == nullptr) {
    unsetenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    unsetenv("PYTORCH_ALLOC_CONF");
    unsetenv("PYTORCH_CUDA_ALLOC_CONF");
    // Every release reads this spelling.
    if (expandable) {
      setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", 1);
    }
    handle = dlopen(library.c_str(), RTLD_NOW);
  }
  if (handle == nullptr) return absl::UnavailableError(dlerror());
  const auto create = reinterpret_cast<Contender* (*)(bool, double)>(
      dlsym(handle, "CreateTorchPeer"));
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::MemoryInfo memory,
                             device.QueryMemory());
  return std::unique_ptr<Contender>(create(
      expandable,
      static_cast<double>(limit) / static_cast<double>(memory.total_bytes)));
}

}  // namespace

std::vector<Entrant> TorchEntrants(const std::string& folder) {
  const auto library =
      std::make_shared<std::optional<absl::StatusOr<std::string>>>();
  std::vector<Entrant> entrants;
  for (const bool expandable : {false, true}) {
    entrants.push_back(
        {.name = expandable ? "pytorch-expandable" : kBaselineName,
         .note = "c10's raw_alloc_with_stream and raw_delete. Reserved is its "
                 "own figure; the limit is its memory fraction.",
         .prepare =
             [=] {
               if (!library->has_value()) *library = BuildPeer(folder);
               return (*library)->status();
             },
         .create =
             [=](Device& device, size_t limit) {
               return CreatePeer(***library, expandable, device, limit);
             }});
  }
  return entrants;
}

}  // namespace blockyard::benchmarks
