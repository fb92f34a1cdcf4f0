#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/device.h"
#include "benchmarks/allocators/entrant.h"
#include "driver/driver.h"
#include "trace/pytorch_model/model.h"

namespace blockyard::benchmarks {
namespace {

// What build_torch_peer has made, and torch's folder of libraries.
struct Library {
  std::string torch_folder;
  std::string path;
};

absl::StatusOr<Library> Build(const std::string& folder, const char* part) {
  const std::string command =
      absl::StrCat("bash '", absl::StrReplaceAll(folder, {{"'", "'\\''"}}),
                   "/build_torch_peer' ", part, " 2>&1");
  // NOLINTNEXTLINE(bugprone-command-processor): the path is quoted.
  FILE* const output = popen(command.c_str(), "r");
  if (output == nullptr) return absl::UnavailableError("cannot start a shell");
  std::array<char, 4096> line{};
  std::string last_line;
  while (fgets(line.data(), line.size(), output) != nullptr) {
    last_line = std::string(absl::StripAsciiWhitespace(line.data()));
  }
  if (pclose(output) != 0) return absl::UnavailableError(last_line);
  const std::pair<std::string, std::string> paths =
      absl::StrSplit(last_line, '\t');
  return Library{paths.first, paths.second};
}

template <typename Function>
absl::StatusOr<Function*> Load(const Library& library, const char* name) {
  const std::string c10 = library.torch_folder + "/libc10_cuda.so";
  void* handle = dlopen(c10.c_str(), RTLD_NOW);
  if (handle != nullptr) {
    handle = dlopen(library.path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  }
  void* const function = handle == nullptr ? nullptr : dlsym(handle, name);
  if (function == nullptr) return absl::UnavailableError(dlerror());
  return reinterpret_cast<Function*>(function);
}

// One entrant's libraries. PyTorch reads its settings and takes its allocator
// once, so a process can hold only one of these.
class Peer {
 public:
  Peer(std::string folder, TorchBackEnd back_end)
      : folder_(std::move(folder)), back_end_(back_end) {}

  absl::Status Prepare() {
    BLOCKYARD_ASSIGN_OR_RETURN(peer_, Build(folder_, "peer"));
    if (back_end_ != TorchBackEnd::kShim) return absl::OkStatus();
    BLOCKYARD_ASSIGN_OR_RETURN(shim_, Build(folder_, "shim"));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Contender>> Create(Device& device,
                                                    size_t limit) {
    if (create_ == nullptr) BLOCKYARD_RETURN_IF_ERROR(Install());
    BLOCKYARD_ASSIGN_OR_RETURN(const internal::MemoryInfo memory,
                               device.QueryMemory());
    // The half keeps the limit whole when the fraction is multiplied out again.
    const double fraction = (static_cast<double>(limit) + 0.5) /
                            static_cast<double>(memory.total_bytes);
    return std::unique_ptr<Contender>(create_(back_end_, fraction));
  }

 private:
  using Factory = Contender*(TorchBackEnd, double memory_fraction);

  absl::Status Install() {
    unsetenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    unsetenv("PYTORCH_ALLOC_CONF");
    unsetenv("PYTORCH_CUDA_ALLOC_CONF");
    // Every release reads this spelling.
    if (back_end_ == TorchBackEnd::kExpandable) {
      setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True", 1);
    }
    BLOCKYARD_ASSIGN_OR_RETURN(create_,
                               Load<Factory>(peer_, "CreateTorchPeer"));
    if (back_end_ != TorchBackEnd::kShim) return absl::OkStatus();
    BLOCKYARD_ASSIGN_OR_RETURN(
        auto* const install,
        Load<const char*()>(shim_, "blockyard_internal_torch_install"));
    const char* const error = install();
    return error == nullptr ? absl::OkStatus() : absl::InternalError(error);
  }

  const std::string folder_;
  const TorchBackEnd back_end_;
  Library peer_;
  Library shim_;
  Factory* create_ = nullptr;
};

}  // namespace

std::vector<Entrant> TorchEntrants(const std::string& folder) {
  const auto enter = [&](TorchBackEnd back_end, Entrant entrant) {
    const auto peer = std::make_shared<Peer>(folder, back_end);
    entrant.prepare = [peer] { return peer->Prepare(); };
    entrant.create = [peer](Device& device, size_t limit) {
      return peer->Create(device, limit);
    };
    return entrant;
  };
  const std::string note =
      "CUDACachingAllocator::get()->allocate and the DataPtr's deleter, on "
      "PyTorch's streams. The limit is its memory fraction.";
  using internal::pytorch_model::Mode;
  return {
      enter(TorchBackEnd::kShim, {.name = "blockyard-torch",
                                  .note = "the shim, behind " + note,
                                  .is_blockyard = true,
                                  .is_process_wide = true}),
      enter(TorchBackEnd::kDefault,
            {.name = kBaselineName, .note = note, .model = Mode::kDefault}),
      enter(TorchBackEnd::kExpandable, {.name = "pytorch-expandable",
                                        .note = note,
                                        .model = Mode::kExpandable}),
      enter(TorchBackEnd::kNothing,
            {.name = "floor-nothing",
             .note = "an allocator behind that interface that does nothing.",
             .is_floor = true}),
      enter(TorchBackEnd::kStreamOnly,
            {.name = "floor-stream",
             .note = "one that only asks PyTorch for the current device and "
                     "stream, which the interface does not pass.",
             .is_floor = true})};
}

}  // namespace blockyard::benchmarks
