#include "allocator/inspect/nvtx.h"

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/inspect/annotator.h"
#include "base/range.h"

#if __has_include(<nvtx3/nvToolsExtMem.h>)

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtMem.h>

namespace blockyard::internal {
namespace {

// compute-sanitizer allows no NVTX call before CUDA is initialised, so this one
// waits for the first heap.
nvtxDomainHandle_t Domain() {
  static auto* const domain = nvtxDomainCreateA("blockyard");
  return domain;
}

template <typename Struct>
Struct Versioned() {
  Struct versioned = {};
  versioned.extCompatID = NVTX_EXT_COMPATID_MEM;
  versioned.structSize = sizeof(Struct);
  return versioned;
}

nvtxMemVirtualRangeDesc_t Describe(Range range) {
  return {.size = range.bytes, .ptr = ToPointer(range.begin)};
}

class NvtxChecker final : public MemoryChecker {
 public:
  void* AddHeap(Range range) override {
    const nvtxMemVirtualRangeDesc_t extent = Describe(range);
    auto heap = Versioned<nvtxMemHeapDesc_t>();
    heap.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
    heap.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    heap.typeSpecificDescSize = sizeof(extent);
    heap.typeSpecificDesc = &extent;
    return nvtxMemHeapRegister(Domain(), &heap);
  }

  void RemoveHeap(void* heap) override {
    if (heap == nullptr) return;  // The tool refused it.
    nvtxMemHeapUnregister(Domain(), static_cast<nvtxMemHeapHandle_t>(heap));
  }

  void AddRegion(void* heap, Range range) override {
    if (heap == nullptr) return;
    const nvtxMemVirtualRangeDesc_t extent = Describe(range);
    auto batch = Versioned<nvtxMemRegionsRegisterBatch_t>();
    batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    batch.heap = static_cast<nvtxMemHeapHandle_t>(heap);
    batch.regionCount = 1;
    batch.regionDescElementSize = sizeof(extent);
    batch.regionDescElements = &extent;
    nvtxMemRegionsRegister(Domain(), &batch);
  }

  void RemoveRegion(Address begin) override {
    const nvtxMemRegionRef_t region = {.pointer = ToPointer(begin)};
    auto batch = Versioned<nvtxMemRegionsUnregisterBatch_t>();
    batch.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
    batch.refCount = 1;
    batch.refElementSize = sizeof(region);
    batch.refElements = &region;
    nvtxMemRegionsUnregister(Domain(), &batch);
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<MemoryChecker>> OpenNvtxChecker() {
  return std::make_unique<NvtxChecker>();
}

}  // namespace blockyard::internal

#else

namespace blockyard::internal {

absl::StatusOr<std::unique_ptr<MemoryChecker>> OpenNvtxChecker() {
  return absl::UnimplementedError(
      "the option nvtx needs a build against a CUDA toolkit that has "
      "nvtx3/nvToolsExtMem.h, such as 13.0");
}

}  // namespace blockyard::internal

#endif
