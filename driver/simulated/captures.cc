#include "driver/simulated/captures.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace blockyard::internal::simulated {
namespace {

// A GraphNode is a capture's id, and then the index of a node in these bits.
constexpr int kIndexBits = 32;

// Whether the end of the first lane comes after all work on the others.
bool IsJoined(const Graph& graph) {
  // For each lane, the nodes below this index precede that end.
  std::vector<size_t> joined(graph.lane_devices.size());
  joined.front() = graph.nodes.size();
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Graph::Node& node = graph.nodes[index];
    if (index >= joined[node.lane]) {
      if (node.work.has_value()) return false;
    } else if (node.after.has_value()) {
      size_t& other = joined[graph.nodes[*node.after].lane];
      other = std::max(other, *node.after + 1);
    }
  }
  return true;
}

}  // namespace

absl::Status Captures::Invalidate(Capture& capture, const std::string& cause) {
  absl::Status error =
      absl::InternalError(absl::StrCat(cause, " invalidated a graph capture"));
  capture.status.Update(error);
  return error;
}

bool Captures::BlocksLegacyStream(const Capture& capture, int device) {
  return std::ranges::any_of(capture.streams, [device](const Stream& stream) {
    return stream.device == device && stream.kind == Stream::Kind::kBlocking;
  });
}

template <typename Predicate>
absl::Status Captures::InvalidateIf(const char* call, Predicate affected) {
  absl::Status status;
  for (auto& [id, capture] : captures_) {
    if (affected(capture)) status = Invalidate(capture, call);
  }
  return status;
}

absl::Status Captures::Begin(const Stream& stream, CaptureMode mode) {
  if (stream.kind == Stream::Kind::kLegacy || IsCapturing(stream)) {
    return absl::InternalError(
        "cannot capture the legacy stream, or one that is capturing");
  }
  static std::atomic<uint64_t> begun = 0;
  const uint64_t id = ++begun;
  Join(captures_[id] = {id, mode, ThisThread()}, stream);
  return absl::OkStatus();
}

absl::StatusOr<Graph> Captures::End(const Stream& stream) {
  const auto it = members_.find(stream.id);
  if (it == members_.end()) {
    return absl::InternalError("the stream is not capturing");
  }
  Capture& capture = *it->second.capture;
  if (it->second.lane != 0) {
    return Invalidate(capture, "EndCapture on a stream that did not begin it");
  }
  if (capture.mode != CaptureMode::kRelaxed && capture.thread != ThisThread()) {
    Invalidate(capture, "EndCapture on another thread").IgnoreError();
  }
  if (!IsJoined(capture.graph)) {
    Invalidate(capture, "a stream that never joined back").IgnoreError();
  }
  return Remove(capture);
}

void Captures::OnStreamDestroyed(const Stream& stream) {
  const auto it = members_.find(stream.id);
  if (it == members_.end()) return;
  Invalidate(*it->second.capture, "DestroyStream").IgnoreError();
  if (it->second.lane == 0) Remove(*it->second.capture).IgnoreError();
}

CaptureState Captures::Query(const Stream& stream) const {
  if (const auto it = members_.find(stream.id); it != members_.end()) {
    const Capture& capture = *it->second.capture;
    return {CaptureState::Kind::kCapturing,
            capture.status.ok() ? capture.id : 0};
  }
  if (stream.kind == Stream::Kind::kLegacy) {
    for (const auto& [id, capture] : captures_) {
      if (BlocksLegacyStream(capture, stream.device)) {
        return {CaptureState::Kind::kBlocked};
      }
    }
  }
  return {};
}

CaptureFront Captures::Front(const Stream& stream) const {
  if (Query(stream).id == 0) return {};
  const auto [capture, lane] = members_.at(stream.id);
  const std::set<GraphNode>& front = capture->fronts[lane];
  return {capture->id, {front.begin(), front.end()}};
}

absl::StatusOr<std::vector<GraphNode>> Captures::NodesBefore(
    GraphNode node) const {
  const auto bits = static_cast<uint64_t>(node);
  const size_t index = bits % (uint64_t{1} << kIndexBits);
  const auto it = captures_.find(bits >> kIndexBits);
  if (it == captures_.end() || index >= it->second.before.size())
    return absl::InvalidArgumentError("no capture under way has that node");
  const std::set<GraphNode>& before = it->second.before[index];
  return std::vector(before.begin(), before.end());
}

CaptureMode Captures::ExchangeMode(CaptureMode mode) {
  const auto it = modes_.try_emplace(ThisThread(), CaptureMode::kGlobal).first;
  return std::exchange(it->second, mode);
}

absl::Status Captures::CheckMode(const char* call) {
  if (captures_.empty()) return absl::OkStatus();
  const auto it = modes_.find(ThisThread());
  const CaptureMode mode =
      it == modes_.end() ? CaptureMode::kGlobal : it->second;
  if (mode == CaptureMode::kRelaxed) return absl::OkStatus();
  return InvalidateIf(call, [mode](const Capture& capture) {
    return capture.thread == ThisThread()
               ? capture.mode != CaptureMode::kRelaxed
               : capture.mode == CaptureMode::kGlobal &&
                     mode == CaptureMode::kGlobal;
  });
}

absl::Status Captures::CheckDevice(int device, const char* call) {
  return InvalidateIf(call, [device](const Capture& capture) {
    return std::ranges::count(capture.graph.lane_devices, device) > 0;
  });
}

absl::Status Captures::CheckUsable(const Stream& stream, const char* call) {
  if (stream.kind == Stream::Kind::kLegacy) {
    return InvalidateIf(call, [&stream](const Capture& capture) {
      return BlocksLegacyStream(capture, stream.device);
    });
  }
  const auto it = members_.find(stream.id);
  return it == members_.end() ? absl::OkStatus() : it->second.capture->status;
}

absl::Status Captures::CheckNotCapturing(const Stream& stream,
                                         const char* call) {
  const auto it = members_.find(stream.id);
  return it == members_.end() ? CheckUsable(stream, call)
                              : Invalidate(*it->second.capture, call);
}

absl::Status Captures::CheckNotCaptured(const Event& event, const char* call) {
  if (!event.captured.has_value()) return absl::OkStatus();
  const auto it = captures_.find(event.captured->capture);
  if (it != captures_.end()) return Invalidate(it->second, call);
  return absl::InvalidArgumentError(
      absl::StrCat(call, " of an event last recorded in a graph capture"));
}

void Captures::AddWork(const Stream& stream, const Work& work) {
  const auto [capture, lane] = members_.at(stream.id);
  AddNode(*capture, {.lane = lane, .work = work});
}

CapturePoint Captures::AddEvent(const Stream& stream) {
  const auto [capture, lane] = members_.at(stream.id);
  AddNode(*capture, {.lane = lane});
  return {capture->id, capture->graph.nodes.size() - 1};
}

absl::Status Captures::AddWait(const Stream& stream, const Event& event) {
  const CapturePoint point = event.captured.value_or(CapturePoint{});
  const auto source = captures_.find(point.capture);
  if (source != captures_.end() && !IsCapturing(stream) &&
      stream.kind != Stream::Kind::kLegacy) {
    BLOCKYARD_RETURN_IF_ERROR(source->second.status);
    Join(source->second, stream);
  }
  const auto member = members_.find(stream.id);
  if (member == members_.end()) return CheckNotCaptured(event, "WaitForEvent");
  const auto [capture, lane] = member->second;
  if (capture->id != point.capture) {
    return Invalidate(*capture, "a wait for work outside it");
  }
  AddNode(*capture, {.lane = lane, .after = point.node});
  return absl::OkStatus();
}

absl::Status Captures::AddCallback(const Stream& stream,
                                   std::function<void()> done) {
  if (Query(stream).id == 0) {
    return absl::InvalidArgumentError("the stream has no valid capture");
  }
  members_.at(stream.id).capture->graph.on_destroyed.push_back(std::move(done));
  return absl::OkStatus();
}

void Captures::AddNode(Capture& capture, const Graph::Node& node) {
  std::set<GraphNode>& front = capture.fronts[node.lane];
  const GraphNode name{(capture.id << kIndexBits) + capture.before.size()};
  capture.before.push_back(front);
  capture.graph.nodes.push_back(node);
  if (node.work.has_value()) front = {name};
  if (node.after.has_value()) {
    const std::set<GraphNode>& awaited = capture.before[*node.after];
    front.insert(awaited.begin(), awaited.end());
  }
}

void Captures::Join(Capture& capture, const Stream& stream) {
  members_[stream.id] = {&capture, capture.streams.size()};
  capture.streams.push_back(stream);
  capture.fronts.emplace_back();
  capture.graph.lane_devices.push_back(stream.device);
}

absl::StatusOr<Graph> Captures::Remove(Capture& capture) {
  Capture ended = std::move(capture);
  captures_.erase(ended.id);
  for (const Stream& stream : ended.streams) members_.erase(stream.id);
  if (ended.status.ok()) return std::move(ended.graph);
  for (auto& done : ended.graph.on_destroyed) due_.push_back(std::move(done));
  return ended.status;
}

}  // namespace blockyard::internal::simulated
