#include "driver/cuda/cuda_kernels.h"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "base/status_macros.h"
#include "driver/argument_checks.h"
#include "driver/cuda/cuda_contexts.h"
#include "driver/cuda/cuda_driver.h"
#include "driver/cuda/kernels_ptx.h"
#include "driver/shared_library.h"

namespace blockyard::internal {
namespace {

constexpr size_t kVectorBytes = 16;
constexpr size_t kThreadsPerBlock = 256;
constexpr size_t kMostBlocks = 16384;
constexpr size_t kMostHeldStreams = 256;
constexpr size_t kScratchBytes = 4 * kKiB;

// The calls that only kernels need. See CudaApi.
struct LaunchApi {
  template <typename Pointer>
  using Fn = LibraryFunction<Pointer>;

  SharedLibrary library;

  // clang-format off
  Fn<PFN_cuModuleLoadData_v2000> module_load{library, "cuModuleLoadData"};
  Fn<PFN_cuModuleUnload_v2000> module_unload{library, "cuModuleUnload"};
  Fn<PFN_cuModuleGetFunction_v2000> module_get_function{library, "cuModuleGetFunction"};
  Fn<PFN_cuLaunchKernel_v4000> launch_kernel{library, "cuLaunchKernel"};
  Fn<PFN_cuStreamBeginCapture_v10010> begin_capture{library, "cuStreamBeginCapture_v2"};
  Fn<PFN_cuStreamEndCapture_v10000> end_capture{library, "cuStreamEndCapture"};
  Fn<PFN_cuGraphInstantiateWithFlags_v11040> graph_instantiate{library, "cuGraphInstantiateWithFlags"};
  Fn<PFN_cuGraphDestroy_v10000> graph_destroy{library, "cuGraphDestroy"};
  Fn<PFN_cuGraphLaunch_v10000> graph_launch{library, "cuGraphLaunch"};
  Fn<PFN_cuGraphExecDestroy_v10000> graph_exec_destroy{library, "cuGraphExecDestroy"};
  // clang-format on
};

// In pinned memory, where the hold kernel polls it. Tickets only grow, so a
// gate can be reused before the kernel of its last ticket has started.
struct Gate {
  std::atomic<uint64_t> opened_to = 0;
  std::atomic<uint64_t> timed_out = 0;
};

// The whole words of a range, split around the part aligned for vectors.
struct Words {
  explicit Words(Range range)
      : begin(RoundUp(range.begin, sizeof(uint32_t))),
        end(std::max(begin, RoundDown(range.end(), sizeof(uint32_t)))),
        body(std::min(end, RoundUp(begin, kVectorBytes))),
        body_end(std::max(body, RoundDown(end, kVectorBytes))) {}

  size_t blocks() const {
    const size_t vectors = (body_end - body) / kVectorBytes;
    return std::min(vectors / kThreadsPerBlock + 1, kMostBlocks);
  }

  Address begin;
  Address end;
  Address body;
  Address body_end;
};

CUgraphExec ToGraphExec(GraphHandle graph) {
  return static_cast<CUgraphExec>(ToPointer(static_cast<Address>(graph)));
}

class CudaKernels final : public Kernels {
 public:
  CudaKernels(CudaContexts cuda, absl::Duration longest_wait)
      : cuda_(std::move(cuda)),
        launch_{cuda_.api().library},
        longest_wait_(longest_wait),
        devices_(cuda_.device_count()) {}

  ~CudaKernels() override {
    for (const auto& [stream, held] : held_) held.gate->opened_to = held.ticket;
    for (const auto& [graph, device] : graph_devices_) {
      cuda_.Call(device, launch_.graph_exec_destroy, ToGraphExec(graph))
          .IgnoreError();
    }
    for (int device = 0; device < cuda_.device_count(); ++device) {
      Unload(device).IgnoreError();
    }
    if (gates_ != nullptr) {
      cuda_.Call(0, cuda_.api().mem_free_host, gates_).IgnoreError();
    }
  }

  absl::Status Initialize() {
    BLOCKYARD_RETURN_IF_ERROR(launch_.library.CheckComplete());
    BLOCKYARD_RETURN_IF_ERROR(CreateGates());
    for (int device = 0; device < cuda_.device_count(); ++device) {
      BLOCKYARD_RETURN_IF_ERROR(Load(device));
      BLOCKYARD_RETURN_IF_ERROR(Warm(device));
    }
    return absl::OkStatus();
  }

  absl::Status Stamp(StreamRef stream, Range range, uint32_t word) override {
    const Words words(range);
    return Run(&Device::stamp, stream, words.blocks(), kThreadsPerBlock,
               words.begin, words.body, words.body_end, words.end, word);
  }

  absl::Status Verify(StreamRef stream, Range range, uint32_t word) override {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
    const Words words(range);
    return Run(&Device::verify, stream, words.blocks(), kThreadsPerBlock,
               words.begin, words.body, words.body_end, words.end, word,
               devices_[stream.device].counter);
  }

  // The device's counter is never cleared, which could lose a concurrent count.
  absl::StatusOr<uint64_t> TakeWrongWords(int device) override {
    const CudaApi& api = cuda_.api();
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api.ctx_synchronize));
    Device& state = devices_[device];
    const absl::MutexLock lock(&counter_mu_);
    uint64_t total = 0;
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api.copy_to_host, &total,
                                         state.counter, sizeof(total),
                                         state.stream));
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(device, api.stream_synchronize, state.stream));
    return total - std::exchange(state.taken, total);
  }

  absl::Status Delay(StreamRef stream, absl::Duration duration) override {
    return Run(&Device::delay, stream, 1, 1, Nanoseconds(duration));
  }

  absl::Status Hold(StreamRef stream) override {
    BLOCKYARD_ASSIGN_OR_RETURN(const Held held, CloseGate(stream));
    return Run(&Device::hold, stream, 1, 1, ToAddress(held.gate), held.ticket,
               Nanoseconds(longest_wait_));
  }

  absl::Status Resume(StreamRef stream) override {
    const absl::MutexLock lock(&mu_);
    const auto entry = held_.extract(KeyOf(stream));
    if (entry.empty()) return absl::OkStatus();
    const Held& held = entry.mapped();
    held.gate->opened_to = held.ticket;
    free_gates_.push_back(held.gate);
    if (held.gate->timed_out != held.ticket) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat(
        "the hold ran out after ", absl::FormatDuration(longest_wait_),
        "; some call probably waited for the held stream"));
  }

  absl::Status BeginCapture(StreamRef stream, CaptureMode mode) override {
    return cuda_.Call(stream.device, launch_.begin_capture, ToCuda(stream),
                      ToCuda(mode));
  }

  absl::StatusOr<GraphHandle> EndCapture(StreamRef stream) override {
    CUgraph graph = nullptr;
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(stream.device, launch_.end_capture, ToCuda(stream), &graph));
    CUgraphExec instance = nullptr;
    absl::Status status = cuda_.Call(stream.device, launch_.graph_instantiate,
                                     &instance, graph, 0ULL);
    status.Update(cuda_.Call(stream.device, launch_.graph_destroy, graph));
    BLOCKYARD_RETURN_IF_ERROR(status);
    const GraphHandle handle{ToAddress(instance)};
    const absl::MutexLock lock(&mu_);
    graph_devices_[handle] = stream.device;
    return handle;
  }

  absl::Status Launch(GraphHandle graph, StreamRef stream) override {
    BLOCKYARD_RETURN_IF_ERROR(DeviceOfGraph(graph).status());
    return cuda_.Call(stream.device, launch_.graph_launch, ToGraphExec(graph),
                      ToCuda(stream));
  }

  absl::Status DestroyGraph(GraphHandle graph) override {
    BLOCKYARD_ASSIGN_OR_RETURN(const int device, DeviceOfGraph(graph));
    {
      const absl::MutexLock lock(&mu_);
      graph_devices_.erase(graph);
    }
    return cuda_.Call(device, launch_.graph_exec_destroy, ToGraphExec(graph));
  }

 private:
  struct Device {
    CUmodule module = nullptr;
    CUfunction stamp = nullptr;
    CUfunction verify = nullptr;
    CUfunction delay = nullptr;
    CUfunction hold = nullptr;
    CUstream stream = nullptr;
    CUdeviceptr counter = 0;  // Starts kScratchBytes of device memory.
    uint64_t taken = 0;       // Guarded by counter_mu_.
  };

  struct Held {
    Gate* gate;
    uint64_t ticket;
  };

  using StreamKey = std::tuple<int, Address, std::thread::id>;

  static StreamKey KeyOf(StreamRef stream) {
    return {stream.device, stream.is_legacy() ? 0 : ToAddress(stream.handle),
            stream.is_per_thread() ? std::this_thread::get_id()
                                   : std::thread::id()};
  }

  absl::Status CheckDevice(int device) const {
    return CheckDeviceExists(device, cuda_.device_count());
  }

  uint64_t Nanoseconds(absl::Duration duration) const {
    return absl::ToInt64Nanoseconds(
        std::clamp(duration, absl::ZeroDuration(), longest_wait_));
  }

  // The types of `args` must be as wide as the kernel's parameters.
  template <typename... Args>
  absl::Status Run(CUfunction Device::* kernel, StreamRef stream, size_t blocks,
                   size_t threads, Args... args) {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
    std::array<void*, sizeof...(Args)> parameters = {&args...};
    return cuda_.Call(stream.device, launch_.launch_kernel,
                      devices_[stream.device].*kernel, blocks, 1U, 1U, threads,
                      1U, 1U, 0U, ToCuda(stream), parameters.data(), nullptr);
  }

  absl::Status CreateGates() {
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(
        0, cuda_.api().mem_host_alloc, &gates_, kMostHeldStreams * sizeof(Gate),
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    const absl::MutexLock lock(&mu_);
    for (Gate& gate : std::span(static_cast<Gate*>(gates_), kMostHeldStreams)) {
      free_gates_.push_back(std::construct_at(&gate));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Held> CloseGate(StreamRef stream) {
    const absl::MutexLock lock(&mu_);
    const StreamKey key = KeyOf(stream);
    if (!held_.contains(key)) {
      if (free_gates_.empty()) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "at most ", kMostHeldStreams, " streams can be held at once"));
      }
      held_.emplace(key, Held{free_gates_.back(), ++last_ticket_});
      free_gates_.pop_back();
    }
    return held_.at(key);
  }

  absl::StatusOr<int> DeviceOfGraph(GraphHandle graph) {
    const absl::MutexLock lock(&mu_);
    const auto found = graph_devices_.find(graph);
    if (found == graph_devices_.end()) {
      return absl::InvalidArgumentError("the graph does not exist");
    }
    return found->second;
  }

  absl::Status Load(int device) {
    Device& state = devices_[device];
    BLOCKYARD_RETURN_IF_ERROR(
        cuda_.Call(device, launch_.module_load, &state.module, kKernelsPtx));
    for (const auto& [function, name] :
         {std::pair{&state.stamp, "stamp"}, std::pair{&state.verify, "verify"},
          std::pair{&state.delay, "delay"}, std::pair{&state.hold, "hold"}}) {
      BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, launch_.module_get_function,
                                           function, state.module, name));
    }
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, cuda_.api().stream_create,
                                         &state.stream, CU_STREAM_NON_BLOCKING,
                                         0));
    return cuda_.Call(device, cuda_.api().mem_alloc, &state.counter,
                      kScratchBytes);
  }

  // CUDA loads a kernel at its first launch, which waits for running kernels.
  // That may include its own kernels for fills and copies.
  absl::Status Warm(int device) {
    const CudaApi& api = cuda_.api();
    const Device& state = devices_[device];
    const StreamRef stream = {device, state.stream};
    const Range half = {state.counter + kScratchBytes / 2, kScratchBytes / 2};
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api.fill, half.begin,
                                         uint8_t{0}, half.bytes, state.stream));
    BLOCKYARD_RETURN_IF_ERROR(cuda_.Call(device, api.copy_on_device,
                                         state.counter, half.begin, half.bytes,
                                         state.stream));
    BLOCKYARD_RETURN_IF_ERROR(Stamp(stream, half, 1));
    BLOCKYARD_RETURN_IF_ERROR(Verify(stream, half, 1));
    BLOCKYARD_RETURN_IF_ERROR(Delay(stream, absl::ZeroDuration()));
    // Every gate is open to ticket 0.
    BLOCKYARD_RETURN_IF_ERROR(Run(&Device::hold, stream, 1, 1,
                                  ToAddress(gates_), uint64_t{0}, uint64_t{0}));
    return cuda_.Call(device, api.stream_synchronize, state.stream);
  }

  absl::Status Unload(int device) {
    const CudaApi& api = cuda_.api();
    const Device& state = devices_[device];
    if (state.module == nullptr) return absl::OkStatus();
    absl::Status status = cuda_.Call(device, api.ctx_synchronize);
    if (state.counter != 0) {
      status.Update(cuda_.Call(device, api.mem_free, state.counter));
    }
    if (state.stream != nullptr) {
      status.Update(cuda_.Call(device, api.stream_destroy, state.stream));
    }
    status.Update(cuda_.Call(device, launch_.module_unload, state.module));
    return status;
  }

  CudaContexts cuda_;
  const LaunchApi launch_;
  const absl::Duration longest_wait_;
  std::vector<Device> devices_;
  void* gates_ = nullptr;

  absl::Mutex counter_mu_;
  absl::Mutex mu_;
  std::vector<Gate*> free_gates_ ABSL_GUARDED_BY(mu_);
  std::map<StreamKey, Held> held_ ABSL_GUARDED_BY(mu_);
  uint64_t last_ticket_ ABSL_GUARDED_BY(mu_) = 0;
  std::map<GraphHandle, int> graph_devices_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> CreateCudaKernels(
    const CudaKernelsOptions& options) {
  BLOCKYARD_ASSIGN_OR_RETURN(CudaContexts cuda,
                             CudaContexts::Load(CudaDriverOptions().library));
  auto kernels =
      std::make_unique<CudaKernels>(std::move(cuda), options.longest_wait);
  BLOCKYARD_RETURN_IF_ERROR(kernels->Initialize());
  return kernels;
}

}  // namespace blockyard::internal
