#include "driver/cuda/nvml.h"

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "driver/shared_library.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

// nvmlProcessInfo_v1_t, whose layout has stayed the same in every driver.
struct NvmlProcess {
  unsigned id;
  uint64_t bytes;
};

constexpr int kSuccess = 0;
constexpr uint64_t kUnknownBytes = UINT64_MAX;
constexpr unsigned kMostProcesses = 1024;

}  // namespace

std::vector<ProcessMemory> AskNvmlForProcesses(const std::string& library,
                                               const char* bus_id) {
  absl::StatusOr<SharedLibrary> nvml = SharedLibrary::Open({library});
  if (!nvml.ok()) return {};
  const LibraryFunction<int (*)()> init(*nvml, "nvmlInit_v2");
  const LibraryFunction<int (*)(const char*, void**)> find(
      *nvml, "nvmlDeviceGetHandleByPciBusId_v2");
  const LibraryFunction<int (*)(void*, unsigned*, NvmlProcess*)> list(
      *nvml, "nvmlDeviceGetComputeRunningProcesses");

  // NVML is left running, because only its first start is slow, and a search
  // for a batch size fails many times.
  void* device = nullptr;
  std::vector<NvmlProcess> found(kMostProcesses);
  unsigned count = kMostProcesses;
  if (!nvml->CheckComplete().ok() || init() != kSuccess ||
      find(bus_id, &device) != kSuccess ||
      list(device, &count, found.data()) != kSuccess) {
    return {};
  }
  std::vector<ProcessMemory> processes;
  for (const NvmlProcess& process : std::span(found).first(count)) {
    if (process.bytes != kUnknownBytes)
      processes.push_back({.id = process.id, .bytes = process.bytes});
  }
  return processes;
}

}  // namespace blockyard::internal
