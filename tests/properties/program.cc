// The course of an episode, and the steps that change a whole device.

#include "tests/properties/program.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "allocator/options.h"
#include "transfer/peer_access.h"

namespace blockyard::internal {
namespace {

constexpr size_t kDeviceBytes = 512 * kMiB;
constexpr size_t kHostLimit = 24 * kMiB;

}  // namespace

absl::Status Play(const Episode& episode, Coverage& coverage) {
  return Program(episode, coverage).Run();
}

Program::Program(const Episode& episode, Coverage& coverage)
    : episode_(episode),
      coverage_(coverage),
      random_(episode.seed),
      machine_(ChooseDriver()),
      driver_(machine_, episode.lie, episode.faults),
      kernels_(driver_.kernels()),
      oracle_(model_, driver_) {}

SimulatedOptions Program::ChooseDriver() {
  return {.device_count = kDevices,
          .device_bytes = kDeviceBytes,
          .has_virtual_memory = !OneIn(12),
          .has_stream_ids = !OneIn(5),
          .has_graph_lifetimes = !OneIn(8),
          .free_waits = OneIn(8),
          .unmap_waits = OneIn(8),
          .host_visible = false};
}

std::string Program::ChooseOptions() {
  std::string options = absl::StrCat("host_limit:", kHostLimit);
  if (OneIn(3)) options += OneIn(4) ? ",backing:pages" : ",backing:segments";
  if (OneIn(5)) options += ",max_split_size:24MiB";
  orders_by_hand_ = OneIn(3);
  if (orders_by_hand_) options += ",handover:all_streams";
  Log("options %s; stream ids %d, graph lifetimes %d, virtual memory %d",
      options, machine_.has_stream_ids, machine_.has_graph_lifetimes,
      machine_.has_virtual_memory);
  return options;
}

absl::Status Program::Run() {
  most_bytes_ = (8 * kMiB) << Below(5);
  most_blocks_ = size_t{8} << Below(4);
  allocator_ = std::make_unique<Allocator>(
      driver_, Value(ParseOptions(ChooseOptions())));
  model_.limits = {{0, SIZE_MAX}, {1, SIZE_MAX}, {kHostDevice, kHostLimit}};
  ChangeOptions();
  for (int device = 0; device < kDevices; ++device) {
    AddStream({.ref = {device}, .kind = ModelStream::Kind::kLegacy});
    CreateStream();
  }

  // Each shift has a thread, and so per-thread streams, of its own. With
  // graphs, a second thread also moves the allocator's waits to the host.
  const bool one_shift = OneIn(2);
  while (steps_ < episode_.operations && failure_.ok()) {
    const uint64_t end =
        one_shift ? episode_.operations
                  : std::min(steps_ + 1 + Below(1000), episode_.operations);
    std::thread(&Program::RunShift, this, end).join();
  }
  if (failure_.ok()) Finish();
  coverage_["operations"] += steps_;
  coverage_["waits for an event"] +=
      driver_.call_count(SimulatedCall::kSynchronizeEvent);
  coverage_["faults"] += driver_.faults_caused();

  const std::vector<std::string> violations = driver_.violations();
  if (failure_.ok() && violations.empty()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(
      "seed ", episode_.seed, ", by step ", steps_, ": ",
      violations.empty() ? failure_.ToString() : violations.front()));
}

void Program::RunShift(uint64_t end) {
  for (int device = 0; device < kDevices; ++device) {
    AddStream({.ref = {device, ToPointer(StreamRef::kPerThreadHandle)},
               .kind = ModelStream::Kind::kPerThread,
               .blocking = true});
  }
  while (steps_ < end && failure_.ok() && driver_.violations().empty()) {
    ++steps_;
    Step();
    Check(oracle_.CheckLimits());
    Check(allocator_->CheckInvariants());
  }
  if (!driver_.violations().empty()) Check(absl::InternalError("a violation"));
  EndCapture();
  while (ModelStream* stream = PickStream([](const ModelStream& candidate) {
           return candidate.ref.is_per_thread();
         })) {
    End(*stream);
  }
}

void Program::Step() {
  using Choice = std::pair<size_t, void (Program::*)()>;
  static constexpr auto kPerMille = std::to_array<Choice>({
      {290, &Program::AllocateBlock},
      {30, &Program::AllocatePinned},
      {260, &Program::FreeBlock},
      {220, &Program::UseBlock},
      {60, &Program::AdvanceStream},
      {10, &Program::WaitForStream},
      {3, &Program::WaitForDevices},
      {16, &Program::CreateStream},
      {14, &Program::DestroyStream},
      {10, &Program::DeclareOrRetireStream},
      {5, &Program::BeginCapture},
      {12, &Program::ForkCapture},
      {20, &Program::EndCapture},
      {12, &Program::LaunchGraph},
      {6, &Program::DestroyGraph},
      {3, &Program::CreatePool},
      {3, &Program::ReleasePool},
      {4, &Program::ClaimRange},
      {6, &Program::EmptyCache},
      {5, &Program::ChangeOptions},
      {2, &Program::ChangeOutsideMemory},
      {3, &Program::TogglePeerAccess},
      {6, &Program::Audit},
  });
  size_t draw = Below(1000);
  for (const auto& [weight, step] : kPerMille) {
    if (draw < weight) {
      (this->*step)();
      return;
    }
    draw -= weight;
  }
}

absl::Status Program::Try(Call call) {
  const uint64_t faults = driver_.faults_caused();
  absl::Status status = driver_.Serve(call, /*with_faults=*/!finishing_);
  if (driver_.faults_caused() == faults) return status;
  Log("a fault, and the call gave %s", status.ToString());
  if (status.ok()) return status;
  Audit();
  return driver_.Serve(call, /*with_faults=*/false);
}

void Program::Audit() {
  for (const int device : kHeaps) {
    Check(oracle_.CheckCounters(*allocator_, device));
    Check(oracle_.CheckSnapshot(*allocator_, device));
  }
  Check(oracle_.CheckLookups(*allocator_));
}

void Program::EmptyCache() { EmptyCacheOf(kHeaps[Below(kHeaps.size())]); }

void Program::EmptyCacheOf(int device) {
  Log("empty the cache of %d", device);
  const uint64_t faults = driver_.faults_caused();
  Must([&] { return allocator_->EmptyCache(device); });
  if (capture_ == nullptr && driver_.faults_caused() == faults) {
    Check(oracle_.CheckEmptied(device));
  }
}

void Program::ChangeOptions() {
  const size_t limit = OneIn(5)
                           ? 2 * kDeviceBytes
                           : 16 * kMiB + Below(most_bytes_ * most_blocks_ / 4);
  const size_t page_mib = 2 * Below(5);
  const bool reuse_pending = OneIn(4);
  const std::string options = absl::StrCat(
      "limit:", limit, ",page_size:", page_mib,
      "MiB,reuse_pending:", reuse_pending, ",slack:", OneIn(3) ? 20 : 0, "%");
  Log("configure %s", options);
  Must([&] { return allocator_->Configure(options); });
  model_.limits[0] = model_.limits[1] = limit;
}

void Program::ChangeOutsideMemory() {
  const int device = static_cast<int>(Below(kDevices));
  const size_t bytes = OneIn(2) ? 0 : kDeviceBytes - Below(kDeviceBytes / 2);
  Log("another process takes %d bytes of device %d", bytes, device);
  driver_.SetOutsideBytes(device, bytes);
}

void Program::TogglePeerAccess() {
  const int device = static_cast<int>(Below(kDevices));
  const bool enable = !reaches_peer_[device];
  if (capture_ != nullptr && !enable) return;  // That waits for the device.
  Log("peer access of device %d: %d", device, enable);
  Must([&] {
    return SetPeerAccess(*allocator_, device, 1 - device, enable).status();
  });
  reaches_peer_[device] = enable;
}

void Program::Finish() {
  finishing_ = true;
  Audit();
  for (ModelGraph& graph : model_.graphs) Destroy(graph);
  // Otherwise the allocator is destroyed with live blocks and queued work.
  if (!OneIn(4)) {
    while (!model_.blocks.empty()) Free(model_.blocks.back());
    WaitForDevices();
    for (size_t i = 0; i < model_.pools.size(); ++i) ReleasePool();
    for (const int device : kHeaps) EmptyCacheOf(device);
    Audit();
  }
  for (const int device : kHeaps) {
    const Counters counters = Value(allocator_->Stats(device));
    coverage_["page moves"] += counters.page_moves;
    coverage_["view reuses"] += counters.view_reuses;
    coverage_["waits by a stream"] += counters.stream_waits;
    coverage_["waits for a device"] += counters.device_waits;
  }
  while (ModelStream* stream = PickStream([](const ModelStream& candidate) {
           return !candidate.ref.is_default() &&
                  candidate.kind != ModelStream::Kind::kCreated;
         })) {
    Destroy(*stream);
  }
  allocator_.reset();

  for (const auto& [device, event] : events_) {
    Check(driver_.DestroyEvent(device, event));
  }
  for (int device = 0; device < kDevices; ++device) {
    if (Value(kernels_.TakeWrongWords(device)) > 0) {
      Check(absl::InternalError("a block held wrong words"));
    }
  }
  if (driver_.resources() != SimulatedResources{}) {
    std::ostringstream leak;
    leak << "the driver did not get back " << driver_.resources();
    Check(absl::InternalError(leak.str()));
  }
}

}  // namespace blockyard::internal
