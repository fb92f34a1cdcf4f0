#ifndef BLOCKYARD_TESTS_DRIVER_HIP_HIP_DOUBLE_H_
#define BLOCKYARD_TESTS_DRIVER_HIP_HIP_DOUBLE_H_

#include "driver/driver.h"

namespace blockyard::internal {

// libhip_double.so stands in for libamdhip64 and passes each call to another
// driver. This makes it act as a fresh runtime of that major release of ROCm.
// Only libhip_7_double.so has ROCm 7's symbols.
extern "C" void ResetHipDouble(Driver* backend, int major_version);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_DRIVER_HIP_HIP_DOUBLE_H_
