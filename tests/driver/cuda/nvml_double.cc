// Stands in for libnvidia-ml. Only the GPU on bus 1 has processes.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace {

struct Process {
  unsigned id;
  uint64_t bytes;
};
constexpr int kNotFound = 6;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** /*device*/) {
  return std::strcmp(bus_id, "0000:01:00.0") == 0 ? 0 : kNotFound;
}

int nvmlDeviceGetComputeRunningProcesses(void* /*device*/, unsigned* count,
                                         Process* processes) {
  // The second one's memory is not known, as under Windows.
  constexpr std::array kAll = {Process{41, 1000}, Process{42, UINT64_MAX},
                               Process{43, 3000}};
  std::ranges::copy(kAll, processes);
  *count = kAll.size();
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
