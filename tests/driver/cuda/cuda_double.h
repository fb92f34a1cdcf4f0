#ifndef BLOCKYARD_TESTS_DRIVER_CUDA_CUDA_DOUBLE_H_
#define BLOCKYARD_TESTS_DRIVER_CUDA_CUDA_DOUBLE_H_

#include "driver/driver.h"

namespace blockyard::internal {

// libcuda_double.so stands in for libcuda and passes each call to another
// driver. It covers what one real GPU cannot: several devices, old drivers and
// refusals. libcuda_11_double.so is the same without CUDA 12's symbols.
struct CudaDouble {
  Driver* backend = nullptr;
  int version = 12040;
  // Of pages, although the device's attributes promise both.
  bool refuses_rdma = false;
  bool refuses_export = false;
  // As under WSL2: an RDMA-capable page is made and mapped, and then
  // cuMemSetAccess fails with an unknown error.
  bool refuses_access_to_rdma = false;
  // As on some virtual GPUs, whose attributes promise virtual memory.
  bool refuses_addresses = false;

  // What the last attempt to create a page asked for.
  int page_attempts = 0;
  bool page_is_rdma = false;
  bool page_is_exportable = false;
};

// Makes the library a fresh one that follows and updates `state`.
extern "C" void ResetCudaDouble(CudaDouble* state);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_DRIVER_CUDA_CUDA_DOUBLE_H_
