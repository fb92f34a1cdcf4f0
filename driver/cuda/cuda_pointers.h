#ifndef BLOCKYARD_DRIVER_CUDA_CUDA_POINTERS_H_
#define BLOCKYARD_DRIVER_CUDA_CUDA_POINTERS_H_

#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/cuda/cuda_contexts.h"
#include "driver/driver.h"

namespace blockyard::internal {

// Driver::DescribePointer. Needs no current context, and creates none.
absl::StatusOr<PointerInfo> DescribeCudaPointer(const CudaContexts& cuda,
                                                Address address);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_CUDA_CUDA_POINTERS_H_
