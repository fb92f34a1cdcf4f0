#include "driver/cuda/cuda_driver.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "driver/argument_checks.h"
#include "driver/cuda/cuda_contexts.h"
#include "driver/cuda/cuda_green_contexts.h"
#include "driver/cuda/cuda_page_factory.h"
#include "driver/cuda/cuda_pointers.h"
#include "driver/cuda/nvml.h"
#include "driver/touched_memory.h"

namespace blockyard::internal {
namespace {

void RunAndDelete(void* function) {
  const std::unique_ptr<std::function<void()>> owned(
      static_cast<std::function<void()>*>(function));
  if (*owned) (*owned)();
}

std::vector<GraphNode> FromCuda(std::span<const CUgraphNode> handles) {
  std::vector<GraphNode> nodes;
  for (CUgraphNode handle : handles)
    nodes.push_back(GraphNode{ToAddress(handle)});
  return nodes;
}

class CudaDriver final : public Driver {
 public:
  CudaDriver(CudaContexts cuda, CudaDriverOptions options)
      : cuda_(std::move(cuda)), options_(std::move(options)) {
    for (int device = 0; device < cuda_.device_count(); ++device) {
      page_factories_.emplace_back(cuda_, device);
    }
  }

  std::string_view name() const override { return "cuda"; }
  int device_count() const override { return cuda_.device_count(); }

  absl::StatusOr<DeviceInfo> Describe(int device) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    DeviceInfo info = {
        .page_granularity = Granularity(device),
        .has_host_pages =
            Granularity(device) > 0 && page_factories_[device].has_host_pages(),
        .has_stream_ids = HasStreamIds(),
        .has_graph_lifetimes = options_.graph_lifetimes,
        .has_device_events = HasDeviceEvents()};
    std::array<char, 256> name = {};
    BLOCKYARD_RETURN_IF_ERROR(cuda_.CallWithoutContext(
        api().device_get_name, name.data(), int{name.size() - 1}, device));
    info.name = name.data();
    BLOCKYARD_RETURN_IF_ERROR(cuda_.CallWithoutContext(
        api().device_total_mem, &info.total_bytes, device));
    return info;
  }

  bool IsActive(int device) override { return cuda_.IsActive(device); }

  std::optional<int> CurrentDevice() override { return cuda_.CurrentDevice(); }

  absl::Status SetCurrentDevice(int device) override {
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext context, cuda_.Primary(device));
    return cuda_.CallWithoutContext(api().ctx_set_current, context);
  }

  absl::StatusOr<MemoryInfo> QueryMemory(int device) override {
    MemoryInfo info;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api().mem_get_info,
                                         &info.free_bytes, &info.total_bytes));
    return info;
  }

  std::vector<ProcessMemory> ListProcesses(int device) override {
    std::array<char, 32> bus_id = {};
    if (!cuda_
             .CallWithoutContext(api().device_get_bus_id, bus_id.data(),
                                 int{bus_id.size() - 1}, device)
             .ok())
      return {};
    return AskNvmlForProcesses(options_.nvml_library, bus_id.data());
  }

  absl::Status SynchronizeDevice(int device) override {
    return cuda_.Call(device, api().ctx_synchronize);
  }

  absl::Status SetProfiling(int device, bool on) override {
    return cuda_.Call(device, on ? api().profiler_start : api().profiler_stop);
  }

  absl::StatusOr<Address> AllocateSegment(int device, size_t bytes) override {
    CUdeviceptr address = 0;
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(device, api().mem_alloc, &address, bytes));
    return address;
  }

  absl::Status FreeSegment(int device, Address address) override {
    return cuda_.Call(device, api().mem_free, address);
  }

  bool PagesWork(int device) override {
    const RelaxedCaptureScope relaxed(*this);
    return CheckVirtualMemory(device).ok() &&
           !absl::IsUnimplemented(page_factories_[device].Choose().status());
  }

  absl::StatusOr<Address> ReserveAddresses(int device, size_t bytes) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckVirtualMemory(device));
    CUdeviceptr address = 0;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api().mem_address_reserve,
                                         &address, bytes, Granularity(device),
                                         CUdeviceptr{0}, 0ULL));
    return address;
  }

  absl::Status FreeAddresses(int device, Range range) override {
    return CallVirtual(device, api().mem_address_free, range.begin,
                       range.bytes);
  }

  absl::StatusOr<PageHandle> CreatePage(int device, size_t bytes) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckVirtualMemory(device));
    return page_factories_[device].Create(bytes);
  }

  absl::StatusOr<PageHandle> CreateHostPage(int device, size_t bytes) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckVirtualMemory(device));
    return page_factories_[device].CreateOnHost(bytes);
  }

  absl::Status ReleasePage(int device, PageHandle page) override {
    TellPageWatcher(device, page);
    return CallVirtual(device, api().mem_release, ToCuda(page));
  }

  absl::Status MapPage(int device, Range range, PageHandle page) override {
    return CallVirtual(device, api().mem_map, range.begin, range.bytes,
                       size_t{0}, ToCuda(page), 0ULL);
  }

  absl::Status UnmapPage(int device, Range range) override {
    return CallVirtual(device, api().mem_unmap, range.begin, range.bytes);
  }

  absl::Status SetAccess(int device, Range range, int accessor,
                         bool allowed) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(accessor));
    CUmemAccessDesc access = {};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = accessor;
    access.flags = allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                           : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CallVirtual(device, api().mem_set_access, range.begin, range.bytes,
                       &access, size_t{1});
  }

  absl::StatusOr<int> ExportPage(int device, PageHandle page) override {
    int fd = -1;
    BLOCKYARD_RETURN_IF_ERROR(
        CallVirtual(device, api().mem_export, &fd, ToCuda(page),
                    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0ULL));
    return fd;
  }

  absl::StatusOr<PageHandle> ImportPage(int device, int fd) override {
    CUmemGenericAllocationHandle handle = 0;
    BLOCKYARD_RETURN_IF_ERROR(CallVirtual(
        device, api().mem_import, &handle, ToPointer(static_cast<Address>(fd)),
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return PageHandle{handle};
  }

  absl::StatusOr<Address> AllocatePinned(int device, size_t bytes) override {
    void* pointer = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(device, api().mem_host_alloc, &pointer, bytes,
                   CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    return ToAddress(pointer);
  }

  absl::Status FreePinned(int device, Address address) override {
    return cuda_.Call(device, api().mem_free_host, ToPointer(address));
  }

  absl::StatusOr<Address> AllocateBackup(int device, size_t bytes) override {
    BLOCKYARD_ASSIGN_OR_RETURN(const Range memory, MapTouchedMemory(bytes));
    absl::Status status = RegisterHost(device, memory);
    if (status.ok()) return memory.begin;
    UnmapTouchedMemory(memory);
    return status;
  }

  absl::Status FreeBackup(int device, Range backup) override {
    BLOCKYARD_RETURN_IF_ERROR(UnregisterHost(device, backup.begin));
    UnmapTouchedMemory(backup);
    return absl::OkStatus();
  }

  absl::Status RegisterHost(int device, Range range) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    absl::Status status = cuda_.Call(
        device, api().mem_host_register, ToPointer(range.begin), range.bytes,
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    // CUDA calls memory from cuMemHostAlloc merely an invalid value.
    if (absl::IsInvalidArgument(status) && StartsOrEndsPinned(*this, range)) {
      return AlreadyPinnedError();
    }
    return status;
  }

  absl::Status UnregisterHost(int device, Address address) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    absl::Status status =
        cuda_.Call(device, api().mem_host_unregister, ToPointer(address));
    if (absl::IsInvalidArgument(status)) return NotRegisteredError();
    return status;
  }

  absl::StatusOr<PointerInfo> DescribePointer(Address address) override {
    return DescribeCudaPointer(cuda_, address);
  }

  absl::StatusOr<StreamRef> CreateStream(int device,
                                         StreamOptions options) override {
    CUstream stream = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(
        device, api().stream_create, &stream,
        options.blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING,
        options.priority));
    return StreamRef{device, stream};
  }

  absl::Status DestroyStream(StreamRef stream) override {
    if (stream.is_default()) return DefaultStreamError();
    return cuda_.Call(stream.device, api().stream_destroy, ToCuda(stream));
  }

  absl::Status SynchronizeStream(StreamRef stream) override {
    if (stream.is_default()) {
      BLOCKYARD_RETURN_IF_ERROR(
          green_.Synchronize(stream.device, ToCuda(stream)));
    }
    return cuda_.Call(stream.device, api().stream_synchronize, ToCuda(stream));
  }

  absl::StatusOr<int> DeviceOfStream(void* handle) override {
    const StreamRef stream = {.handle = handle};
    if (stream.is_default()) return DefaultStreamError();
    CUcontext context = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.CallWithoutContext(
        api().stream_get_ctx, ToCuda(stream), &context));
    return green_.DeviceOf(context);
  }

  absl::StatusOr<uint64_t> StreamId(StreamRef stream) override {
    if (!HasStreamIds()) {
      return absl::UnimplementedError("stream ids need a CUDA 12 driver");
    }
    unsigned long long id = 0;  // NOLINT(google-runtime-int): CUDA's type.
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(stream.device, api().stream_get_id, ToCuda(stream), &id));
    return id;
  }

  absl::Status ForkNullStream(StreamRef stream) override {
    return green_.Fork(stream.device);
  }

  absl::Status JoinNullStream() override { return green_.Join(); }

  absl::StatusOr<EventHandle> CreateEvent(int device) override {
    CUevent event = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api().event_create, &event,
                                         CU_EVENT_DISABLE_TIMING));
    return EventHandle{ToAddress(event)};
  }

  absl::Status DestroyEvent(int device, EventHandle event) override {
    return cuda_.Call(device, api().event_destroy, ToCuda(event));
  }

  absl::Status RecordEvent(EventHandle event, StreamRef stream) override {
    return cuda_.Call(stream.device, api().event_record, ToCuda(event),
                      ToCuda(stream));
  }

  absl::Status RecordDeviceEvent(EventHandle event, int device) override {
    if (!HasDeviceEvents()) {
      return absl::UnimplementedError("device events need a CUDA 12.5 driver");
    }
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext context, cuda_.Primary(device));
    return cuda_.Call(device, api().ctx_record_event, context, ToCuda(event));
  }

  absl::StatusOr<bool> IsEventDone(int device, EventHandle event) override {
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext context, cuda_.Primary(device));
    const CUresult result =
        cuda_.CallIn(context, api().event_query, ToCuda(event));
    if (result == CUDA_ERROR_NOT_READY) return false;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Check(result, api().event_query.name()));
    return true;
  }

  absl::Status SynchronizeEvent(int device, EventHandle event) override {
    return cuda_.Call(device, api().event_synchronize, ToCuda(event));
  }

  absl::Status WaitForEvent(StreamRef stream, EventHandle event) override {
    return cuda_.Call(stream.device, api().stream_wait_event, ToCuda(stream),
                      ToCuda(event), 0U);
  }

  absl::StatusOr<CaptureState> QueryCapture(StreamRef stream) override {
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext context, cuda_.Primary(stream.device));
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = cuda_.CallIn(context, api().stream_is_capturing,
                                         ToCuda(stream), &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
      return CaptureState{.kind = CaptureState::Kind::kBlocked};
    }
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Check(result, api().stream_is_capturing.name()));
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CaptureState{};
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
      return CaptureState{.kind = CaptureState::Kind::kCapturing};
    }
    BLOCKYARD_ASSIGN_OR_RETURN(const Capture capture, ValidCapture(stream));
    return CaptureState{CaptureState::Kind::kCapturing, capture.id};
  }

  absl::StatusOr<CaptureFront> QueryCaptureFront(StreamRef stream) override {
    if (!api().stream_get_capture_edges)
      return Driver::QueryCaptureFront(stream);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    const CUgraphNode* nodes = nullptr;
    const void* edges = nullptr;
    size_t count = 0;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(
        stream.device, api().stream_get_capture_edges, ToCuda(stream), &status,
        &id, nullptr, &nodes, &edges, &count));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CaptureFront();
    return CaptureFront{id, FromCuda({nodes, count})};
  }

  absl::StatusOr<std::vector<GraphNode>> NodesBefore(int device,
                                                     GraphNode node) override {
    if (!api().graph_node_get_edges) return Driver::NodesBefore(device, node);
    auto* const handle =
        static_cast<CUgraphNode>(ToPointer(static_cast<Address>(node)));
    size_t count = 0;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api().graph_node_get_edges,
                                         handle, nullptr, nullptr, &count));
    if (count == 0) return std::vector<GraphNode>();
    std::vector<CUgraphNode> nodes(count);
    std::vector<uint64_t> edges(count);  // Each a CUgraphEdgeData.
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api().graph_node_get_edges,
                                         handle, nodes.data(), edges.data(),
                                         &count));
    nodes.resize(std::min(count, nodes.size()));
    return FromCuda(nodes);
  }

  // Sets no context unless the driver turns out to need one.
  bool ConfirmStream(const StreamRef& stream, const uint64_t* id) override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream.is_default() ||
        api().stream_is_capturing(ToCuda(stream), &status) != CUDA_SUCCESS) {
      return Driver::ConfirmStream(stream, id);
    }
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) return false;
    if (id == nullptr) return true;
    unsigned long long actual = 0;  // NOLINT(google-runtime-int): CUDA's type.
    return HasStreamIds() &&
                   api().stream_get_id(ToCuda(stream), &actual) == CUDA_SUCCESS
               ? actual == *id
               : Driver::ConfirmStream(stream, id);
  }

  CaptureMode ExchangeCaptureMode(CaptureMode mode) override {
    // This fails only once the process is exiting, when no mode matters.
    CUstreamCaptureMode exchanged = ToCuda(mode);
    api().exchange_capture_mode(&exchanged);
    return static_cast<CaptureMode>(exchanged);
  }

  absl::Status OnGraphDestroyed(StreamRef stream,
                                std::function<void()> done) override {
    if (!options_.graph_lifetimes) {
      return absl::UnimplementedError("graph lifetimes are turned off");
    }
    BLOCKYARD_ASSIGN_OR_RETURN(const Capture capture, ValidCapture(stream));
    if (capture.graph == nullptr) {
      return absl::InvalidArgumentError("the stream has no valid capture");
    }
    auto owned = std::make_unique<std::function<void()>>(std::move(done));
    CUuserObject object = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(
        stream.device, api().user_object_create, &object, owned.get(),
        &RunAndDelete, 1U, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    std::function<void()>* callback = owned.release();
    absl::Status status =
        cuda_.Call(stream.device, api().graph_retain_user_object, capture.graph,
                   object, 1U, CU_GRAPH_USER_OBJECT_MOVE);
    if (!status.ok()) {
      *callback = nullptr;  // The graph lives on, so it must not run.
      cuda_.Call(stream.device, api().user_object_release, object, 1U)
          .IgnoreError();
    }
    return status;
  }

  absl::Status Copy(Address to, Address from, size_t bytes, CopyKind kind,
                    StreamRef stream) override {
    if (bytes == 0) return CheckDevice(stream.device);
    if (kind == CopyKind::kHostToDevice) {
      return cuda_.Call(stream.device, api().copy_to_device, to,
                        ToPointer(from), bytes, ToCuda(stream));
    }
    if (kind == CopyKind::kDeviceToHost) {
      return cuda_.Call(stream.device, api().copy_to_host, ToPointer(to), from,
                        bytes, ToCuda(stream));
    }
    absl::Status status = cuda_.Call(
        stream.device,
        kind == CopyKind::kDeviceToDevice ? api().copy_on_device : api().copy,
        to, from, bytes, ToCuda(stream));
    if (status.ok() || !absl::IsInvalidArgument(status)) return status;

    // Without peer access, only the peer call copies between devices' pages.
    BLOCKYARD_ASSIGN_OR_RETURN(const PointerInfo target, DescribePointer(to));
    BLOCKYARD_ASSIGN_OR_RETURN(const PointerInfo source, DescribePointer(from));
    if (target.kind != MemoryKind::kDevice ||
        source.kind != MemoryKind::kDevice || target.device == source.device) {
      return status;
    }
    return CopyPeer(to, target.device, from, source.device, bytes, stream);
  }

  absl::Status CopyPeer(Address to, int to_device, Address from,
                        int from_device, size_t bytes,
                        StreamRef stream) override {
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext target, cuda_.Primary(to_device));
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext source, cuda_.Primary(from_device));
    if (bytes == 0) return CheckDevice(stream.device);
    return cuda_.Call(stream.device, api().copy_peer, to, target, from, source,
                      bytes, ToCuda(stream));
  }

  absl::Status Fill(Range range, uint8_t value, StreamRef stream) override {
    if (range.bytes == 0) return CheckDevice(stream.device);
    return cuda_.Call(stream.device, api().fill, range.begin, value,
                      range.bytes, ToCuda(stream));
  }

  absl::StatusOr<bool> CanAccessPeer(int device, int peer) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(peer));
    if (device == peer) return false;
    int can = 0;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.CallWithoutContext(
        api().device_can_access_peer, &can, device, peer));
    return can != 0;
  }

  absl::Status SetPeerAccess(int device, int peer, bool enabled) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    if (device == peer) return OwnPeerError(device);
    BLOCKYARD_ASSIGN_OR_RETURN(CUcontext context, cuda_.Primary(peer));
    return enabled
               ? cuda_.Call(device, api().ctx_enable_peer_access, context, 0U)
               : cuda_.Call(device, api().ctx_disable_peer_access, context);
  }

 private:
  struct Capture {
    cuuint64_t id = 0;
    CUgraph graph = nullptr;
  };

  const CudaApi& api() const { return cuda_.api(); }

  absl::Status CheckDevice(int device) const {
    return CheckDeviceExists(device, device_count());
  }

  bool HasStreamIds() const {
    return options_.stream_ids && api().stream_get_id;
  }

  bool HasDeviceEvents() const {
    return options_.device_events && api().ctx_record_event;
  }

  size_t Granularity(int device) const {
    return options_.virtual_memory ? page_factories_[device].granularity() : 0;
  }

  absl::Status CheckVirtualMemory(int device) const {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    if (Granularity(device) > 0) return absl::OkStatus();
    return absl::UnimplementedError(
        absl::StrCat("device ", device, " has no virtual memory"));
  }

  template <typename Function, typename... Args>
  absl::Status CallVirtual(int device, const Function& function, Args... args) {
    BLOCKYARD_RETURN_IF_ERROR(CheckVirtualMemory(device));
    return cuda_.Call(device, function, args...);
  }

  // Empty unless `stream` is in a capture that has not been invalidated.
  absl::StatusOr<Capture> ValidCapture(StreamRef stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    Capture capture;
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(stream.device, api().stream_get_capture_info, ToCuda(stream),
                   &status, &capture.id, &capture.graph, nullptr, nullptr));
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? capture : Capture{};
  }

  CudaContexts cuda_;
  CudaGreenContexts green_{cuda_};
  const CudaDriverOptions options_;
  std::deque<CudaPageFactory> page_factories_;  // One for each device.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> CreateCudaDriver(
    const CudaDriverOptions& options) {
  BLOCKYARD_ASSIGN_OR_RETURN(CudaContexts cuda,
                             CudaContexts::Load(options.library));
  return std::make_unique<CudaDriver>(std::move(cuda), options);
}

}  // namespace blockyard::internal
