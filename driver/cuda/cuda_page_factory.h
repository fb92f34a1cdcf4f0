#ifndef BLOCKYARD_DRIVER_CUDA_CUDA_PAGE_FACTORY_H_
#define BLOCKYARD_DRIVER_CUDA_CUDA_PAGE_FACTORY_H_

#include <cuda.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "driver/cuda/cuda_contexts.h"
#include "driver/types.h"

namespace blockyard::internal {

// Creates one device's pages, exportable and RDMA-capable if it can. WSL2,
// containers and virtual GPUs may refuse what the device advertises, at any
// step from reserving addresses to granting access. So each kind of page is
// tried through all those steps, once, and the best that passes is kept.
// Thread-safe.
class CudaPageFactory {
 public:
  // Does not activate `device`.
  CudaPageFactory(CudaContexts& cuda, int device);

  // 0 if the device advertises no virtual memory.
  size_t granularity() const { return granularity_; }

  // The best kind of page that works. Unimplemented if none does. Any other
  // error, such as a full device, settles nothing, and the next call tries
  // again. These two require granularity() > 0.
  absl::StatusOr<CUmemAllocationProp> Choose() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<PageHandle> Create(size_t bytes);

  bool has_host_pages() const { return host_node_.has_value(); }
  // From the NUMA node that is nearest to the device.
  absl::StatusOr<PageHandle> CreateOnHost(size_t bytes);

 private:
  std::optional<int> Attribute(int attribute) const;
  bool Has(CUdevice_attribute attribute) const;
  // Makes one page usable, and undoes all of that.
  absl::Status Probe(CUcontext context, const CUmemAllocationProp& kind) const;

  CudaContexts& cuda_;
  const int device_;
  size_t granularity_ = 0;
  std::optional<int> host_node_;
  std::vector<CUmemAllocationProp> kinds_;  // The most capable comes first.

  Mutex mutex_;
  std::optional<absl::StatusOr<CUmemAllocationProp>> chosen_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_CUDA_CUDA_PAGE_FACTORY_H_
