// The functions of the CUDA runtime that PyTorch's allocator code and the graph
// example need, on the simulated driver of the process-wide allocator. Enums
// and errors are ints.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "api/instance.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

constexpr int kUnknownError = 999;

SimulatedDriver& Simulation() {
  return dynamic_cast<SimulatedDriver&>(*ProcessInstance().value()->driver);
}

int Device() { return Simulation().CurrentDevice().value_or(0); }

StreamRef Locate(void* stream) {
  if (stream == nullptr) return {Device()};
  return {Simulation().DeviceOfStream(stream).value_or(Device()), stream};
}

int ToError(const absl::Status& status) {
  if (status.ok()) return 0;
  std::fprintf(stderr, "simulated runtime: %s\n", status.ToString().c_str());
  return kUnknownError;
}

// Passes a good result to `store`.
template <typename Value, typename Store>
int ToError(const absl::StatusOr<Value>& result, const Store& store) {
  if (result.ok()) store(*result);
  return ToError(result.status());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cudaGetLastError() { return 0; }
int cudaGetDeviceProperties(void* /*properties*/, int /*device*/) { return 0; }
int cudaGetDeviceProperties_v2(void* /*properties*/, int /*device*/) {
  return 0;
}
int cudaGetDeviceCount(int* count) {
  *count = Simulation().device_count();
  return 0;
}
int cudaGetDevice(int* device) {
  *device = Device();
  return 0;
}
int cudaSetDevice(int device) {
  return ToError(Simulation().SetCurrentDevice(device));
}
int cudaDeviceSynchronize() {
  return ToError(Simulation().SynchronizeDevice(Device()));
}

int cudaMalloc(void** ptr, size_t bytes) {
  return ToError(Simulation().AllocateSegment(Device(), bytes),
                 [&](Address address) { *ptr = ToPointer(address); });
}
int cudaFree(void* ptr) {
  if (ptr == nullptr) return 0;
  cudaDeviceSynchronize();
  return ToError(Simulation().FreeSegment(Device(), ToAddress(ptr)));
}
int cudaMemsetAsync(void* ptr, int value, size_t bytes, void* stream) {
  return ToError(
      Simulation().Fill({ToAddress(ptr), bytes}, value, Locate(stream)));
}
int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int /*kind*/,
                    void* stream) {
  return ToError(Simulation().Copy(ToAddress(to), ToAddress(from), bytes,
                                   CopyKind::kInferred, Locate(stream)));
}
int cudaMemcpyPeerAsync(void* to, int to_device, const void* from,
                        int from_device, size_t bytes, void* stream) {
  return ToError(Simulation().CopyPeer(ToAddress(to), to_device,
                                       ToAddress(from), from_device, bytes,
                                       Locate(stream)));
}

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return 0;
}
int cudaStreamCreateWithPriority(void** stream, unsigned /*flags*/,
                                 int /*priority*/) {
  return ToError(Simulation().CreateStream(Device(), {}),
                 [&](StreamRef created) { *stream = created.handle; });
}
int cudaStreamCreateWithFlags(void** stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
int cudaStreamDestroy(void* stream) {
  return ToError(Simulation().DestroyStream(Locate(stream)));
}
int cudaStreamSynchronize(void* stream) {
  return ToError(Simulation().SynchronizeStream(Locate(stream)));
}

int cudaThreadExchangeStreamCaptureMode(int* mode) {
  *mode = static_cast<int>(
      Simulation().ExchangeCaptureMode(static_cast<CaptureMode>(*mode)));
  return 0;
}
int cudaStreamIsCapturing(void* stream, int* status) {
  return ToError(Simulation().QueryCapture(Locate(stream)),
                 [&](CaptureState state) {
                   *status = state.kind == CaptureState::Kind::kCapturing;
                 });
}
int cudaStreamBeginCapture(void* stream, int mode) {
  return ToError(Simulation().kernels().BeginCapture(
      Locate(stream), static_cast<CaptureMode>(mode)));
}
int cudaStreamEndCapture(void* stream, GraphHandle* graph) {
  return ToError(Simulation().kernels().EndCapture(Locate(stream)),
                 [&](GraphHandle captured) { *graph = captured; });
}
int cudaGraphDestroy(GraphHandle graph) {
  return ToError(Simulation().kernels().DestroyGraph(graph));
}
// A graph is its own executable, so it must be destroyed after that.
int cudaGraphInstantiateWithFlags(GraphHandle* executable, GraphHandle graph,
                                  uint64_t /*flags*/) {
  *executable = graph;
  return 0;
}
int cudaGraphExecDestroy(GraphHandle /*executable*/) { return 0; }
int cudaGraphLaunch(GraphHandle graph, void* stream) {
  return ToError(Simulation().kernels().Launch(graph, Locate(stream)));
}

// Later work on `waiter` follows all that is queued on `leader`.
int SimulateWait(void* waiter, void* leader) {
  const EventHandle event = Simulation().CreateEvent(Device()).value();
  absl::Status status = Simulation().RecordEvent(event, Locate(leader));
  status.Update(Simulation().WaitForEvent(Locate(waiter), event));
  status.Update(Simulation().DestroyEvent(Device(), event));
  return ToError(status);
}

// Work queued on the stream after this ends only when the host waits for it.
int SimulateSlowWork(void* stream) {
  return ToError(
      Simulation().kernels().Delay(Locate(stream), absl::Seconds(1)));
}

// Prints and forgets what the simulation has found wrong, and counts it.
int TakeSimulatedViolations() {
  int count = 0;
  for (const std::string& violation : Simulation().TakeViolations()) {
    std::fprintf(stderr, "violation %d: %s\n", ++count, violation.c_str());
  }
  return count;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace blockyard::internal
