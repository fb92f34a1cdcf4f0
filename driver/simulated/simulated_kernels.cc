#include "driver/simulated/simulated_kernels.h"

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/status_macros.h"
#include "driver/simulated/graph.h"
#include "driver/simulated/handle_table.h"

namespace blockyard::internal::simulated {
namespace {

class SimulatedKernels : public Kernels {
 public:
  explicit SimulatedKernels(Machine& machine)
      : machine_(machine), scheduler_(machine.scheduler) {}

  absl::Status Stamp(StreamRef stream, Range range, uint32_t word) override {
    return Submit(stream, {Work::Kind::kStamp, range, word});
  }

  absl::Status Verify(StreamRef stream, Range range, uint32_t word) override {
    return Submit(stream, {Work::Kind::kVerify, range, word});
  }

  absl::StatusOr<uint64_t> TakeWrongWords(int device) override {
    const Machine::Lock lock(machine_);
    BLOCKYARD_RETURN_IF_ERROR(machine_.Activate(device));
    BLOCKYARD_RETURN_IF_ERROR(
        machine_.captures.CheckDevice(device, "TakeWrongWords"));
    BLOCKYARD_RETURN_IF_ERROR(machine_.WaitForDevice(device));
    return machine_.executor.TakeWrongWords(device);
  }

  absl::Status Delay(StreamRef stream, absl::Duration /*duration*/) override {
    return Submit(stream, {Work::Kind::kDelay});
  }

  absl::Status Hold(StreamRef stream) override {
    const Machine::Lock lock(machine_);
    BLOCKYARD_ASSIGN_OR_RETURN(const Stream found, machine_.FindStream(stream));
    BLOCKYARD_RETURN_IF_ERROR(
        machine_.captures.CheckNotCapturing(found, "Hold"));
    held_[KeyOf(stream)].push_back(found.timeline);
    return machine_.streams.InOrder(found, [&] {
      scheduler_.QueueHold(found.timeline);
      return absl::OkStatus();
    });
  }

  absl::Status Resume(StreamRef stream) override {
    const Machine::Lock lock(machine_);
    const auto held = held_.extract(KeyOf(stream));
    if (held.empty()) return absl::OkStatus();
    for (const TimelineId timeline : held.mapped()) scheduler_.Resume(timeline);
    machine_.resumed.notify_all();
    return absl::OkStatus();
  }

  absl::Status BeginCapture(StreamRef stream, CaptureMode mode) override {
    const Machine::Lock lock(machine_);
    BLOCKYARD_ASSIGN_OR_RETURN(const Stream found, machine_.FindStream(stream));
    return machine_.captures.Begin(found, mode);
  }

  absl::StatusOr<GraphHandle> EndCapture(StreamRef stream) override {
    const Machine::Lock lock(machine_);
    BLOCKYARD_ASSIGN_OR_RETURN(const Stream found, machine_.FindStream(stream));
    Instance instance;
    BLOCKYARD_ASSIGN_OR_RETURN(instance.graph, machine_.captures.End(found));
    for (const int device : instance.graph.lane_devices) {
      instance.lanes.push_back(scheduler_.Open(device, "a graph", 0));
    }
    return GraphHandle{instances_.Insert(std::move(instance))};
  }

  absl::Status Launch(GraphHandle graph, StreamRef stream) override {
    const Machine::Lock lock(machine_);
    BLOCKYARD_ASSIGN_OR_RETURN(const Instance* const instance, Find(graph));
    BLOCKYARD_ASSIGN_OR_RETURN(const Stream found, machine_.FindStream(stream));
    BLOCKYARD_RETURN_IF_ERROR(
        machine_.captures.CheckNotCapturing(found, "Launch"));
    return machine_.streams.InOrder(
        found, [&] { return Replay(*instance, found.timeline); });
  }

  absl::Status DestroyGraph(GraphHandle graph) override {
    const Machine::Lock lock(machine_);
    BLOCKYARD_ASSIGN_OR_RETURN(Instance* const instance, Find(graph));
    if (!instance->graph.on_destroyed.empty()) {
      CallWhenFinished(instance->lanes.front(),
                       std::move(instance->graph.on_destroyed));
    }
    for (const TimelineId lane : instance->lanes) scheduler_.Close(lane);
    instances_.Erase(static_cast<uintptr_t>(graph));
    return absl::OkStatus();
  }

 private:
  // Having lanes of its own, a graph's launches follow one another, as in CUDA.
  struct Instance {
    Graph graph;
    std::vector<TimelineId> lanes;
  };
  using HoldKey = std::tuple<int, Address, uint64_t>;

  static HoldKey KeyOf(StreamRef stream) {
    return {stream.device, stream.is_legacy() ? 0 : ToAddress(stream.handle),
            stream.is_per_thread() ? ThisThread() : 0};
  }

  absl::Status Submit(StreamRef stream, const Work& work) {
    const Machine::Lock lock(machine_);
    BLOCKYARD_ASSIGN_OR_RETURN(const Stream found, machine_.FindStream(stream));
    return machine_.Submit(found, work);
  }

  absl::StatusOr<Instance*> Find(GraphHandle graph) {
    const auto handle = static_cast<uintptr_t>(graph);
    if (Instance* const found = instances_.Find(handle)) return found;
    return machine_.violations.Refuse("graph " + Hex(handle) +
                                      " is destroyed or unknown");
  }

  absl::Status Replay(const Instance& instance, TimelineId stream) {
    for (const TimelineId lane : instance.lanes) {
      scheduler_.SetLag(lane, scheduler_.lag(stream));
    }
    const TimelineId first_lane = instance.lanes.front();
    scheduler_.QueueWait(first_lane, scheduler_.Now(stream));
    absl::Status status;
    std::vector<Marker> after_node;
    for (const Graph::Node& node : instance.graph.nodes) {
      const TimelineId lane = instance.lanes[node.lane];
      if (node.after) scheduler_.QueueWait(lane, after_node[*node.after]);
      if (node.work) status.Update(machine_.executor.Queue(lane, *node.work));
      after_node.push_back(scheduler_.Now(lane));
    }
    // Lanes without work need not have joined back.
    for (const TimelineId lane : instance.lanes) {
      scheduler_.QueueWait(first_lane, scheduler_.Now(lane));
    }
    scheduler_.QueueWait(stream, scheduler_.Now(first_lane));
    return status;
  }

  void CallWhenFinished(TimelineId lane,
                        std::vector<std::function<void()>> callbacks) {
    const TimelineId watcher =
        scheduler_.Open(scheduler_.device(lane), "a destroyed graph", 0);
    scheduler_.QueueWait(watcher, scheduler_.Now(lane));
    scheduler_.QueueWork(
        watcher, [this, watcher, callbacks = std::move(callbacks)] {
          // A callback tells the host that the launches have ended.
          scheduler_.Observe(scheduler_.Now(watcher));
          auto& due = machine_.due_callbacks;
          due.insert(due.end(), callbacks.begin(), callbacks.end());
        });
    scheduler_.Close(watcher);
  }

  // The machine's lock guards all of these.
  Machine& machine_;
  Scheduler& scheduler_;
  HandleTable<Instance> instances_{0x40000000};
  // By handle, so that a stream can be resumed after it is destroyed.
  std::map<HoldKey, std::vector<TimelineId>> held_;
};

}  // namespace

std::unique_ptr<Kernels> CreateKernels(Machine& machine) {
  return std::make_unique<SimulatedKernels>(machine);
}

}  // namespace blockyard::internal::simulated
