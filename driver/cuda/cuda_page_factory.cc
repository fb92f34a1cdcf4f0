#include "driver/cuda/cuda_page_factory.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/host_memory.h"
#include "base/mutex.h"
#include "base/status_macros.h"

namespace blockyard::internal {
namespace {

// Older headers lack these. The first two came with CUDA 12.2. A driver that
// knows them but not the third, from 12.9, has host pages too.
constexpr int kLocationHostNuma = 3;
constexpr int kAttributeHostNumaId = 134;
constexpr int kAttributeHasHostNumaPages = 141;

}  // namespace

CudaPageFactory::CudaPageFactory(CudaContexts& cuda, int device)
    : cuda_(cuda), device_(device) {
  if (!Has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) return;
  // A host with one node gives -1.
  if (const std::optional<int> node = Attribute(kAttributeHostNumaId);
      node.has_value() && Attribute(kAttributeHasHostNumaPages) != 0) {
    host_node_ = std::max(*node, 0);
  }
  const bool can_export =
      Has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  const bool can_rdma =
      Has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);

  for (const bool exportable : {true, false}) {
    for (const bool rdma : {true, false}) {
      if ((exportable && !can_export) || (rdma && !can_rdma)) continue;
      CUmemAllocationProp kind = {};
      kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
      kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
      kind.location.id = device;
      kind.requestedHandleTypes = exportable
                                      ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                      : CU_MEM_HANDLE_TYPE_NONE;
      kind.allocFlags.gpuDirectRDMACapable = rdma ? 1 : 0;

      size_t granularity = 0;
      if (cuda.api().mem_get_granularity(&granularity, &kind,
                                         CU_MEM_ALLOC_GRANULARITY_MINIMUM) ==
          CUDA_SUCCESS) {
        granularity_ = std::max(granularity_, granularity);
        kinds_.push_back(kind);
      }
    }
  }
}

absl::StatusOr<CUmemAllocationProp> CudaPageFactory::Choose() {
  assert(granularity_ > 0);
  const ScopedLock lock(mutex_);
  if (chosen_.has_value()) return *chosen_;
  BLOCKYARD_ASSIGN_OR_RETURN(CUcontext context, cuda_.Primary(device_));
  absl::Status status;
  for (const CUmemAllocationProp& kind : kinds_) {
    status = Probe(context, kind);
    if (status.ok()) return chosen_.emplace(kind);
    if (absl::IsResourceExhausted(status)) return status;
  }
  return chosen_.emplace(absl::UnimplementedError(
      absl::StrCat("virtual memory does not work on device ", device_, ", as ",
                   status.message(), "; use backing:segments")));
}

absl::StatusOr<PageHandle> CudaPageFactory::Create(size_t bytes) {
  BLOCKYARD_ASSIGN_OR_RETURN(const CUmemAllocationProp kind, Choose());
  CUmemGenericAllocationHandle handle = 0;
  BLOCKYARD_RETURN_IF_ERROR(
      cuda_.Call(device_, cuda_.api().mem_create, &handle, bytes, &kind, 0ULL));
  return PageHandle{handle};
}

absl::StatusOr<PageHandle> CudaPageFactory::CreateOnHost(size_t bytes) {
  if (!host_node_.has_value()) {
    return absl::UnimplementedError(
        "pages in host memory need CUDA 12.2 (driver 535) or later");
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckHostCanSpare(bytes));
  CUmemAllocationProp kind = {};
  kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  kind.location.type = static_cast<CUmemLocationType>(kLocationHostNuma);
  kind.location.id = *host_node_;
  CUmemGenericAllocationHandle handle = 0;
  BLOCKYARD_RETURN_IF_ERROR(
      cuda_.Call(device_, cuda_.api().mem_create, &handle, bytes, &kind, 0ULL));
  return PageHandle{handle};
}

absl::Status CudaPageFactory::Probe(CUcontext context,
                                    const CUmemAllocationProp& kind) const {
  const CudaApi& api = cuda_.api();
  const size_t bytes = granularity_;
  CUdeviceptr address = 0;
  BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(context, api.mem_address_reserve,
                                       &address, bytes, bytes, CUdeviceptr{0},
                                       0ULL));
  const absl::Cleanup free_addresses = [&] {
    cuda_.CallIn(context, api.mem_address_free, address, bytes);
  };
  CUmemGenericAllocationHandle page = 0;
  BLOCKYARD_RETURN_IF_ERROR(
      cuda_.Call(context, api.mem_create, &page, bytes, &kind, 0ULL));
  const absl::Cleanup release = [&] {
    cuda_.CallIn(context, api.mem_release, page);
  };
  BLOCKYARD_RETURN_IF_ERROR(
      cuda_.Call(context, api.mem_map, address, bytes, size_t{0}, page, 0ULL));
  const CUmemAccessDesc access = {.location = kind.location,
                                  .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  absl::Status status = cuda_.Call(context, api.mem_set_access, address, bytes,
                                   &access, size_t{1});
  status.Update(cuda_.Call(context, api.mem_unmap, address, bytes));
  return status;
}

std::optional<int> CudaPageFactory::Attribute(int attribute) const {
  int value = 0;
  const CUresult result = cuda_.api().device_get_attribute(
      &value, static_cast<CUdevice_attribute>(attribute), device_);
  return result == CUDA_SUCCESS ? std::optional(value) : std::nullopt;
}

bool CudaPageFactory::Has(CUdevice_attribute attribute) const {
  return Attribute(attribute).value_or(0) != 0;
}

}  // namespace blockyard::internal
