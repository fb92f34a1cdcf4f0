#ifndef BLOCKYARD_DRIVER_CUDA_CUDA_API_H_
#define BLOCKYARD_DRIVER_CUDA_CUDA_API_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include "driver/shared_library.h"

namespace blockyard::internal {

// The calls of libcuda that the driver makes.
//
// cuda.h renames its functions from release to release, so each entry pairs an
// exported symbol with the type of that very revision. None is a "_ptsz"
// variant: a null stream is the legacy default stream.
struct CudaApi {
  template <typename Pointer>
  using Fn = LibraryFunction<Pointer>;
  // The build's headers may be older than these.
  using StreamGetGreenCtx = CUresult (*)(CUstream, void**);
  using CtxRecordEvent = CUresult (*)(CUcontext, CUevent);
  using StreamGetCaptureEdges = CUresult (*)(CUstream, CUstreamCaptureStatus*,
                                             cuuint64_t*, CUgraph*,
                                             const CUgraphNode**, const void**,
                                             size_t*);
  using GraphNodeGetEdges = CUresult (*)(CUgraphNode, CUgraphNode*, void*,
                                         size_t*);

  SharedLibrary library;

  // clang-format off
  Fn<PFN_cuDriverGetVersion_v2020> driver_get_version{library, "cuDriverGetVersion"};
  Fn<PFN_cuInit_v2000> init{library, "cuInit"};
  Fn<PFN_cuGetErrorName_v6000> get_error_name{library, "cuGetErrorName"};
  Fn<PFN_cuGetErrorString_v6000> get_error_string{library, "cuGetErrorString"};
  Fn<CUresult (*)()> profiler_start{library, "cuProfilerStart"};
  Fn<CUresult (*)()> profiler_stop{library, "cuProfilerStop"};

  Fn<PFN_cuDeviceGetCount_v2000> device_get_count{library, "cuDeviceGetCount"};
  Fn<PFN_cuDeviceGetName_v2000> device_get_name{library, "cuDeviceGetName"};
  Fn<PFN_cuDeviceGetPCIBusId_v4010> device_get_bus_id{library, "cuDeviceGetPCIBusId"};
  Fn<PFN_cuDeviceGetAttribute_v2000> device_get_attribute{library, "cuDeviceGetAttribute"};
  Fn<PFN_cuDeviceTotalMem_v3020> device_total_mem{library, "cuDeviceTotalMem_v2"};
  Fn<PFN_cuDeviceCanAccessPeer_v4000> device_can_access_peer{library, "cuDeviceCanAccessPeer"};
  Fn<PFN_cuDevicePrimaryCtxRetain_v7000> primary_ctx_retain{library, "cuDevicePrimaryCtxRetain"};
  Fn<PFN_cuDevicePrimaryCtxGetState_v7000> primary_ctx_get_state{library, "cuDevicePrimaryCtxGetState"};

  Fn<PFN_cuCtxGetCurrent_v4000> ctx_get_current{library, "cuCtxGetCurrent"};
  Fn<PFN_cuCtxSetCurrent_v4000> ctx_set_current{library, "cuCtxSetCurrent"};
  Fn<PFN_cuCtxPushCurrent_v4000> ctx_push_current{library, "cuCtxPushCurrent_v2"};
  Fn<PFN_cuCtxPopCurrent_v4000> ctx_pop_current{library, "cuCtxPopCurrent_v2"};
  Fn<PFN_cuCtxGetDevice_v2000> ctx_get_device{library, "cuCtxGetDevice"};
  Fn<PFN_cuCtxSynchronize_v2000> ctx_synchronize{library, "cuCtxSynchronize"};
  Fn<PFN_cuCtxEnablePeerAccess_v4000> ctx_enable_peer_access{library, "cuCtxEnablePeerAccess"};
  Fn<PFN_cuCtxDisablePeerAccess_v4000> ctx_disable_peer_access{library, "cuCtxDisablePeerAccess"};

  Fn<PFN_cuMemGetInfo_v3020> mem_get_info{library, "cuMemGetInfo_v2"};
  Fn<PFN_cuMemAlloc_v3020> mem_alloc{library, "cuMemAlloc_v2"};
  Fn<PFN_cuMemFree_v3020> mem_free{library, "cuMemFree_v2"};
  Fn<PFN_cuMemHostAlloc_v2020> mem_host_alloc{library, "cuMemHostAlloc"};
  Fn<PFN_cuMemFreeHost_v2000> mem_free_host{library, "cuMemFreeHost"};
  Fn<PFN_cuMemHostRegister_v6050> mem_host_register{library, "cuMemHostRegister_v2"};
  Fn<PFN_cuMemHostUnregister_v4000> mem_host_unregister{library, "cuMemHostUnregister"};
  Fn<PFN_cuPointerGetAttributes_v7000> pointer_get_attributes{library, "cuPointerGetAttributes"};

  // Every supported driver has these, though a device may not support them.
  Fn<PFN_cuMemGetAllocationGranularity_v10020> mem_get_granularity{library, "cuMemGetAllocationGranularity"};
  Fn<PFN_cuMemAddressReserve_v10020> mem_address_reserve{library, "cuMemAddressReserve"};
  Fn<PFN_cuMemAddressFree_v10020> mem_address_free{library, "cuMemAddressFree"};
  Fn<PFN_cuMemCreate_v10020> mem_create{library, "cuMemCreate"};
  Fn<PFN_cuMemRelease_v10020> mem_release{library, "cuMemRelease"};
  Fn<PFN_cuMemMap_v10020> mem_map{library, "cuMemMap"};
  Fn<PFN_cuMemUnmap_v10020> mem_unmap{library, "cuMemUnmap"};
  Fn<PFN_cuMemSetAccess_v10020> mem_set_access{library, "cuMemSetAccess"};
  Fn<PFN_cuMemExportToShareableHandle_v10020> mem_export{library, "cuMemExportToShareableHandle"};
  Fn<PFN_cuMemImportFromShareableHandle_v10020> mem_import{library, "cuMemImportFromShareableHandle"};

  Fn<PFN_cuStreamCreateWithPriority_v5050> stream_create{library, "cuStreamCreateWithPriority"};
  Fn<PFN_cuStreamDestroy_v4000> stream_destroy{library, "cuStreamDestroy_v2"};
  Fn<PFN_cuStreamSynchronize_v2000> stream_synchronize{library, "cuStreamSynchronize"};
  Fn<PFN_cuStreamGetCtx_v9020> stream_get_ctx{library, "cuStreamGetCtx"};
  Fn<PFN_cuStreamWaitEvent_v3020> stream_wait_event{library, "cuStreamWaitEvent"};
  Fn<PFN_cuStreamGetId_v12000> stream_get_id = Fn<PFN_cuStreamGetId_v12000>::Optional(library, "cuStreamGetId");
  Fn<StreamGetGreenCtx> stream_get_green_ctx = Fn<StreamGetGreenCtx>::Optional(library, "cuStreamGetGreenCtx");

  Fn<PFN_cuEventCreate_v2000> event_create{library, "cuEventCreate"};
  Fn<PFN_cuEventDestroy_v4000> event_destroy{library, "cuEventDestroy_v2"};
  Fn<PFN_cuEventRecord_v2000> event_record{library, "cuEventRecord"};
  Fn<PFN_cuEventQuery_v2000> event_query{library, "cuEventQuery"};
  Fn<PFN_cuEventSynchronize_v2000> event_synchronize{library, "cuEventSynchronize"};
  Fn<CtxRecordEvent> ctx_record_event = Fn<CtxRecordEvent>::Optional(library, "cuCtxRecordEvent");

  Fn<PFN_cuStreamIsCapturing_v10000> stream_is_capturing{library, "cuStreamIsCapturing"};
  Fn<PFN_cuStreamGetCaptureInfo_v11030> stream_get_capture_info{library, "cuStreamGetCaptureInfo_v2"};
  // Their earlier revisions fail on a graph with special edges, as of programmatic launches.
  Fn<StreamGetCaptureEdges> stream_get_capture_edges = Fn<StreamGetCaptureEdges>::Optional(library, "cuStreamGetCaptureInfo_v3");
  Fn<GraphNodeGetEdges> graph_node_get_edges = Fn<GraphNodeGetEdges>::Optional(library, "cuGraphNodeGetDependencies_v2");
  Fn<PFN_cuThreadExchangeStreamCaptureMode_v10010> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  Fn<PFN_cuUserObjectCreate_v11030> user_object_create{library, "cuUserObjectCreate"};
  Fn<PFN_cuUserObjectRelease_v11030> user_object_release{library, "cuUserObjectRelease"};
  Fn<PFN_cuGraphRetainUserObject_v11030> graph_retain_user_object{library, "cuGraphRetainUserObject"};

  Fn<PFN_cuMemcpyAsync_v4000> copy{library, "cuMemcpyAsync"};
  Fn<PFN_cuMemcpyHtoDAsync_v3020> copy_to_device{library, "cuMemcpyHtoDAsync_v2"};
  Fn<PFN_cuMemcpyDtoHAsync_v3020> copy_to_host{library, "cuMemcpyDtoHAsync_v2"};
  Fn<PFN_cuMemcpyDtoDAsync_v3020> copy_on_device{library, "cuMemcpyDtoDAsync_v2"};
  Fn<PFN_cuMemcpyPeerAsync_v4000> copy_peer{library, "cuMemcpyPeerAsync"};
  Fn<PFN_cuMemsetD8Async_v3020> fill{library, "cuMemsetD8Async"};
  // clang-format on
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_CUDA_CUDA_API_H_
