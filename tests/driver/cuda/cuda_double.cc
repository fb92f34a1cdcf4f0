#include "tests/driver/cuda/cuda_double.h"

#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace blockyard::internal {
namespace {

CudaDouble* state = nullptr;
Driver* gpu = nullptr;
std::mutex page_mutex;  // Guards these two, and what `state` says of pages.
std::set<CUmemGenericAllocationHandle> rdma_pages;
std::set<CUdeviceptr> rdma_mappings;
thread_local std::vector<CUcontext> context_stack;

// A context that is not primary. These have the handles after the devices'.
struct OtherContext {
  int device = 0;
  bool green = false;
  StreamRef null_stream;
};
// Tests that make such contexts have one thread.
std::vector<OtherContext> other_contexts;
std::map<void*, CUcontext> other_contexts_streams;

CUcontext ContextOf(int index) {
  return static_cast<CUcontext>(ToPointer(index + 1));
}
// Null for a primary context, or for none.
const OtherContext* FindOther(CUcontext context) {
  const int index = static_cast<int>(ToAddress(context)) - 1;
  return index < gpu->device_count()
             ? nullptr
             : &other_contexts.at(index - gpu->device_count());
}
int DeviceOf(CUcontext context) {
  const OtherContext* other = FindOther(context);
  return other != nullptr ? other->device
                          : static_cast<int>(ToAddress(context)) - 1;
}
CUcontext NewOtherContext(int device, bool green) {
  other_contexts.push_back(
      {device, green, gpu->CreateStream(device, {}).value()});
  return ContextOf(gpu->device_count() +
                   static_cast<int>(other_contexts.size()) - 1);
}

CUcontext CurrentContext() {
  return context_stack.empty() ? nullptr : context_stack.back();
}
// The backend refuses a call made in the wrong context, or in none.
int Current() { return DeviceOf(CurrentContext()); }
StreamRef Stream(CUstream stream) {
  const StreamRef given = {Current(), stream};
  const OtherContext* other = FindOther(CurrentContext());
  return other != nullptr && given.is_legacy() ? other->null_stream : given;
}
EventHandle Event(CUevent event) { return EventHandle{ToAddress(event)}; }

// `special` is the call's own error for "exists" or "does not exist".
CUresult Report(const absl::Status& status,
                CUresult special = CUDA_ERROR_UNKNOWN) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return CUDA_SUCCESS;
    case absl::StatusCode::kResourceExhausted:
      return CUDA_ERROR_OUT_OF_MEMORY;
    case absl::StatusCode::kInvalidArgument:
      return CUDA_ERROR_INVALID_VALUE;
    case absl::StatusCode::kUnimplemented:
      return CUDA_ERROR_NOT_SUPPORTED;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kFailedPrecondition:
      return special;
    default:
      return CUDA_ERROR_UNKNOWN;
  }
}

template <typename T, typename Use>
CUresult With(const absl::StatusOr<T>& result, Use use) {
  if (result.ok()) use(*result);
  return Report(result.status());
}

template <typename T, typename Out>
CUresult Store(const absl::StatusOr<T>& result, Out* out) {
  return With(result, [&](T value) { *out = static_cast<Out>(value); });
}

template <typename T, typename Out>
CUresult Give(T value, Out* out) {
  *out = value;
  return CUDA_SUCCESS;
}

// Real drivers may refuse this between devices, for pages.
CUresult CopyOnOneDevice(Address to, Address from, size_t bytes, CopyKind kind,
                         CUstream stream) {
  const PointerInfo target = gpu->DescribePointer(to).value_or(PointerInfo{});
  const PointerInfo source = gpu->DescribePointer(from).value_or(PointerInfo{});
  if (target.kind == MemoryKind::kDevice &&
      source.kind == MemoryKind::kDevice && target.device != source.device) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return Report(gpu->Copy(to, from, bytes, kind, Stream(stream)));
}

template <typename T>
void Write(void* out, T value) {
  std::memcpy(out, static_cast<const void*>(&value), sizeof(T));
}

void WriteAttribute(CUpointer_attribute attribute, const PointerInfo& info,
                    void* out) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      Write(out, info.kind == MemoryKind::kPinned ? CU_MEMORYTYPE_HOST
                                                  : CU_MEMORYTYPE_DEVICE);
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      Write(out, info.device);
      break;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      Write(out, ToAddress(ContextOf(info.device)));
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      Write(out, Current() < 0 ? 0 : info.device_address);
      break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      Write(out, info.host_address);
      break;
    default:
      break;
  }
}

struct UserObject {
  CUhostFn destroy;
  void* data;
};

}  // namespace

void ResetCudaDouble(CudaDouble* new_state) {
  state = new_state;
  gpu = state->backend;
  context_stack.clear();
  other_contexts.clear();
  other_contexts_streams.clear();
  rdma_pages.clear();
  rdma_mappings.clear();
}

// cuda.h chose other names for the parameters, and `long long`.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,google-runtime-int)
extern "C" {

CUresult cuDriverGetVersion(int* version) {
  return Give(state->version, version);
}
CUresult cuInit(unsigned) {
  return gpu == nullptr ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult error, const char** name) {
  return Give(error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "OTHER",
              name);
}
CUresult cuGetErrorString(CUresult, const char** meaning) {
  return Give("from the double", meaning);
}
CUresult cuProfilerStart() {
  return Report(gpu->SetProfiling(Current(), true));
}
CUresult cuProfilerStop() {
  return Report(gpu->SetProfiling(Current(), false));
}

CUresult cuDeviceGetCount(int* count) {
  return Give(gpu->device_count(), count);
}
CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return With(gpu->Describe(device), [&](const DeviceInfo& info) {
    std::snprintf(name, size, "%s", info.name.c_str());
  });
}
// The driver asks only about virtual memory and what its pages can do.
CUresult cuDeviceGetPCIBusId(char* bus_id, int length, CUdevice device) {
  std::snprintf(bus_id, length, "0000:%02x:00.0", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute,
                              CUdevice device) {
  // The NUMA node that is nearest to the device. The host has only one.
  if (static_cast<int>(attribute) == 134) return Give(-1, value);
  return With(gpu->Describe(device), [&](const DeviceInfo& info) {
    *value = info.page_granularity > 0;
  });
}
CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  return With(gpu->Describe(device),
              [&](const DeviceInfo& info) { *bytes = info.total_bytes; });
}
CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return Store(gpu->CanAccessPeer(device, peer), can);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return With(gpu->QueryMemory(device),  // Activates the device.
              [&](MemoryInfo) { *context = ContextOf(device); });
}
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* active) {
  return Give(gpu->IsActive(device), active);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return Give(CurrentContext(), context);
}
CUresult cuCtxPushCurrent_v2(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) {
  if (!context_stack.empty()) context_stack.pop_back();
  return cuCtxPushCurrent_v2(context);
}
CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  *context = NewOtherContext(device, /*green=*/false);
  return cuCtxPushCurrent_v2(*context);
}
CUresult cuCtxDestroy_v2(CUcontext context) {
  std::erase(context_stack, context);
  return CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) {
  // The real one only fails, but compute-sanitizer counts that as an error.
  if (Current() < 0) std::abort();
  return Give(Current(), device);
}
CUresult cuCtxSynchronize() {
  return Report(gpu->SynchronizeDevice(Current()));
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return Report(gpu->SetPeerAccess(Current(), DeviceOf(peer), true),
                CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}
CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return Report(gpu->SetPeerAccess(Current(), DeviceOf(peer), false),
                CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return With(gpu->QueryMemory(Current()), [&](MemoryInfo info) {
    *free = info.free_bytes;
    *total = info.total_bytes;
  });
}
CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  return Store(gpu->AllocateSegment(Current(), bytes), address);
}
CUresult cuMemFree_v2(CUdeviceptr address) {
  return Report(gpu->FreeSegment(Current(), address));
}
CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  return With(gpu->AllocatePinned(Current(), bytes),
              [&](Address address) { *pointer = ToPointer(address); });
}
CUresult cuMemFreeHost(void* pointer) {
  return Report(gpu->FreePinned(Current(), ToAddress(pointer)));
}
CUresult cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned) {
  return Report(gpu->RegisterHost(Current(), {ToAddress(pointer), bytes}),
                CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
}
CUresult cuMemHostUnregister(void* pointer) {
  return Report(gpu->UnregisterHost(Current(), ToAddress(pointer)),
                CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes,
                                void** values, CUdeviceptr address) {
  return With(gpu->DescribePointer(address), [&](const PointerInfo& info) {
    if (info.kind == MemoryKind::kPageable) return;
    for (unsigned i = 0; i < count; ++i) {
      WriteAttribute(attributes[i], info, values[i]);
    }
  });
}

CUresult cuMemGetAllocationGranularity(size_t* granularity,
                                       const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  return With(
      gpu->Describe(properties->location.id),
      [&](const DeviceInfo& info) { *granularity = info.page_granularity; });
}
CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t,
                             CUdeviceptr, unsigned long long) {
  if (state->refuses_addresses) return CUDA_ERROR_NOT_SUPPORTED;
  return Store(gpu->ReserveAddresses(Current(), bytes), address);
}
CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return Report(gpu->FreeAddresses(Current(), {address, bytes}));
}
CUresult cuMemCreate(CUmemGenericAllocationHandle* page, size_t bytes,
                     const CUmemAllocationProp* properties,
                     unsigned long long) {
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    if (properties->location.id != 0) return CUDA_ERROR_INVALID_VALUE;
    return Store(gpu->CreateHostPage(Current(), bytes), page);
  }
  const std::scoped_lock lock(page_mutex);
  ++state->page_attempts;
  state->page_is_rdma = properties->allocFlags.gpuDirectRDMACapable != 0;
  state->page_is_exportable =
      properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
  if (state->page_is_rdma && state->refuses_rdma) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  if (state->page_is_exportable && state->refuses_export) {
    return CUDA_ERROR_NOT_PERMITTED;
  }
  const CUresult result =
      Store(gpu->CreatePage(properties->location.id, bytes), page);
  if (result == CUDA_SUCCESS && state->page_is_rdma) rdma_pages.insert(*page);
  return result;
}
CUresult cuMemRelease(CUmemGenericAllocationHandle page) {
  const std::scoped_lock lock(page_mutex);
  rdma_pages.erase(page);
  return Report(gpu->ReleasePage(Current(), PageHandle{page}));
}
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t,
                  CUmemGenericAllocationHandle page, unsigned long long) {
  const std::scoped_lock lock(page_mutex);
  if (rdma_pages.contains(page)) rdma_mappings.insert(address);
  return Report(gpu->MapPage(Current(), {address, bytes}, PageHandle{page}));
}
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  const std::scoped_lock lock(page_mutex);
  rdma_mappings.erase(address);
  return Report(gpu->UnmapPage(Current(), {address, bytes}));
}
CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes,
                        const CUmemAccessDesc* access, size_t) {
  const std::scoped_lock lock(page_mutex);
  if (state->refuses_access_to_rdma &&
      rdma_mappings.lower_bound(address) !=
          rdma_mappings.lower_bound(address + bytes)) {
    return CUDA_ERROR_UNKNOWN;
  }
  return Report(
      gpu->SetAccess(Current(), {address, bytes}, access->location.id,
                     access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
}
CUresult cuMemExportToShareableHandle(void* fd,
                                      CUmemGenericAllocationHandle page,
                                      CUmemAllocationHandleType,
                                      unsigned long long) {
  return Store(gpu->ExportPage(Current(), PageHandle{page}),
               static_cast<int*>(fd));
}
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* page,
                                        void* fd, CUmemAllocationHandleType) {
  return Store(gpu->ImportPage(Current(), static_cast<int>(ToAddress(fd))),
               page);
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags,
                                    int priority) {
  return With(
      gpu->CreateStream(Current(), {flags == CU_STREAM_DEFAULT, priority}),
      [&](StreamRef made) {
        *stream = static_cast<CUstream>(made.handle);
        if (FindOther(CurrentContext()) != nullptr) {
          other_contexts_streams[made.handle] = CurrentContext();
        }
      });
}
CUresult cuStreamDestroy_v2(CUstream stream) {
  if (!other_contexts.empty()) other_contexts_streams.erase(stream);
  return Report(gpu->DestroyStream(Stream(stream)));
}
CUresult cuStreamSynchronize(CUstream stream) {
  return Report(gpu->SynchronizeStream(Stream(stream)));
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const auto other = other_contexts_streams.find(stream);
  if (other != other_contexts_streams.end())
    return Give(other->second, context);
  return With(gpu->DeviceOfStream(stream),
              [&](int device) { *context = ContextOf(device); });
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return Report(gpu->WaitForEvent(Stream(stream), Event(event)));
}
#ifndef WITHOUT_CUDA_12
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return Store(gpu->StreamId(Stream(stream)), id);
}
#endif

CUresult cuEventCreate(CUevent* event, unsigned) {
  return With(gpu->CreateEvent(Current()), [&](EventHandle made) {
    *event = static_cast<CUevent>(ToPointer(static_cast<Address>(made)));
  });
}
CUresult cuEventDestroy_v2(CUevent event) {
  return Report(gpu->DestroyEvent(Current(), Event(event)));
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  return Report(gpu->RecordEvent(Event(event), Stream(stream)));
}
#ifndef WITHOUT_CUDA_12
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  return Report(gpu->RecordDeviceEvent(Event(event), DeviceOf(context)));
}
#endif
CUresult cuEventQuery(CUevent event) {
  const absl::StatusOr<bool> done = gpu->IsEventDone(Current(), Event(event));
  return done.ok() && !*done ? CUDA_ERROR_NOT_READY : Report(done.status());
}
CUresult cuEventSynchronize(CUevent event) {
  return Report(gpu->SynchronizeEvent(Current(), Event(event)));
}

// A graph's handle is that of the stream that captures it.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream,
                                   CUstreamCaptureStatus* status,
                                   cuuint64_t* id, CUgraph* graph,
                                   const CUgraphNode**, size_t*) {
  const absl::StatusOr<CaptureState> capture =
      gpu->QueryCapture(Stream(stream));
  if (!capture.ok()) return Report(capture.status());
  if (capture->kind == CaptureState::Kind::kBlocked) {
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (capture->kind == CaptureState::Kind::kCapturing) {
    *status = capture->id == 0 ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                               : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  }
  *id = capture->id;
  return Give(reinterpret_cast<CUgraph>(stream), graph);
}
CUresult cuStreamGetCaptureInfo_v3(CUstream stream,
                                   CUstreamCaptureStatus* status,
                                   cuuint64_t* id, CUgraph*,
                                   const CUgraphNode** nodes,
                                   const CUgraphEdgeData**, size_t* count) {
  static thread_local CaptureFront front;
  CUgraph graph = nullptr;
  const CUresult result =
      cuStreamGetCaptureInfo_v2(stream, status, id, &graph, nullptr, nullptr);
  if (result != CUDA_SUCCESS) return result;
  return With(gpu->QueryCaptureFront(Stream(stream)),
              [&](const CaptureFront& found) {
                front = found;
                *nodes = reinterpret_cast<CUgraphNode*>(front.nodes.data());
                *count = front.nodes.size();
              });
}
CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode* nodes,
                                       CUgraphEdgeData*, size_t* count) {
  return With(gpu->NodesBefore(Current(), GraphNode{ToAddress(node)}),
              [&](const std::vector<GraphNode>& before) {
                *count = nodes == nullptr ? before.size()
                                          : std::min(*count, before.size());
                if (nodes != nullptr)
                  std::memcpy(static_cast<void*>(nodes), before.data(),
                              *count * sizeof(GraphNode));
              });
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  return cuStreamGetCaptureInfo_v2(stream, status, &id, &graph, nullptr,
                                   nullptr);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Give(static_cast<CUstreamCaptureMode>(
                  gpu->ExchangeCaptureMode(static_cast<CaptureMode>(*mode))),
              mode);
}
CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy,
                            unsigned, unsigned) {
  return Give(reinterpret_cast<CUuserObject>(new UserObject{destroy, data}),
              object);
}
CUresult cuUserObjectRelease(CUuserObject object, unsigned) {
  const std::unique_ptr<UserObject> owned(
      reinterpret_cast<UserObject*>(object));
  owned->destroy(owned->data);
  return CUDA_SUCCESS;
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned,
                                 unsigned) {
  return Report(gpu->OnGraphDestroyed(
      {Current(), graph}, [object] { cuUserObjectRelease(object, 1); }));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                       CUstream stream) {
  return CopyOnOneDevice(to, from, bytes, CopyKind::kInferred, stream);
}
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                              CUstream stream) {
  return CopyOnOneDevice(to, from, bytes, CopyKind::kDeviceToDevice, stream);
}
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes,
                              CUstream stream) {
  return Report(gpu->Copy(to, ToAddress(from), bytes, CopyKind::kHostToDevice,
                          Stream(stream)));
}
CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes,
                              CUstream stream) {
  return Report(gpu->Copy(ToAddress(to), from, bytes, CopyKind::kDeviceToHost,
                          Stream(stream)));
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from,
                           CUcontext source, size_t bytes, CUstream stream) {
  return Report(gpu->CopyPeer(to, DeviceOf(target), from, DeviceOf(source),
                              bytes, Stream(stream)));
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes,
                         CUstream stream) {
  return Report(gpu->Fill({to, bytes}, value, Stream(stream)));
}

#ifndef WITHOUT_CUDA_12
// Green contexts. The build's headers may lack their types, or declare these
// functions with them, so each has another name in C++.
CUresult GetResource() asm("cuDeviceGetDevResource");
CUresult SplitResource() asm("cuDevSmResourceSplitByCount");
CUresult DescribeResource() asm("cuDevResourceGenerateDesc");
CUresult CreateGreen(CUcontext*, void*, CUdevice) asm("cuGreenCtxCreate");
CUresult DestroyGreen() asm("cuGreenCtxDestroy");
CUresult FromGreen(CUcontext*, CUcontext) asm("cuCtxFromGreenCtx");
CUresult GreenOfStream(CUstream, CUcontext*) asm("cuStreamGetGreenCtx");

CUresult GetResource() { return CUDA_SUCCESS; }
CUresult SplitResource() { return CUDA_SUCCESS; }
CUresult DescribeResource() { return CUDA_SUCCESS; }
CUresult CreateGreen(CUcontext* green, void*, CUdevice device) {
  return Give(NewOtherContext(device, /*green=*/true), green);
}
CUresult DestroyGreen() { return CUDA_SUCCESS; }
CUresult FromGreen(CUcontext* context, CUcontext green) {
  return Give(green, context);
}
// The driver asks only about the null stream.
CUresult GreenOfStream(CUstream, CUcontext* green) {
  const OtherContext* other = FindOther(CurrentContext());
  return Give(other != nullptr && other->green ? CurrentContext() : nullptr,
              green);
}
#endif

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name,google-runtime-int)

}  // namespace blockyard::internal
