#ifndef BLOCKYARD_DRIVER_CUDA_NVML_H_
#define BLOCKYARD_DRIVER_CUDA_NVML_H_

#include <string>
#include <vector>

#include "driver/types.h"

namespace blockyard::internal {

// The processes that compute on the GPU at a PCI `bus_id`. CUDA does not know
// them, so this loads the driver's management library, as nvidia-smi does.
// There are none if that is absent or will not say.
std::vector<ProcessMemory> AskNvmlForProcesses(const std::string& library,
                                               const char* bus_id);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_CUDA_NVML_H_
