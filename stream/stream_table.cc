#include "stream/stream_table.h"

#include <atomic>
#include <cassert>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "base/reserve.h"
#include "base/status_macros.h"
#include "base/thread_token.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"
#include "stream/fences.h"
#include "stream/known_streams.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

using Kind = Timeline::Kind;

// This id tells a stand-in from the other anonymous timelines, which have none.
constexpr uint64_t kStandInId = 1;

}  // namespace

StreamTable::StreamTable(CountedDriver driver, const DeviceInfo& info,
                         const KnownStreams& known, CaptureWatch& captures,
                         Fences& fences)
    : driver_(driver),
      has_stream_ids_(info.has_stream_ids),
      has_graph_lifetimes_(info.has_graph_lifetimes),
      known_(known),
      captures_(captures),
      fences_(fences) {}

StreamTable::~StreamTable() {
  for (const auto& timeline : timelines_) fences_.ReturnEvents(*timeline);
}

absl::StatusOr<StreamTable::Identity> StreamTable::Identify(
    StreamRef stream, bool device_is_right) {
  Identity identity = {.timeline = FindKnown(stream)};
  const bool known = identity.timeline != nullptr;
  if (known && IsTrusted(*identity.timeline)) return identity;

  if (known) stream = identity.timeline->stream;
  BLOCKYARD_ASSIGN_OR_RETURN(const CaptureState capture,
                             driver_->QueryCapture(stream));
  const bool capturing = capture.kind == CaptureState::Kind::kCapturing;
  if (capturing && !known && !stream.is_default() &&
      !(capture.has_failed() && device_is_right)) {
    BLOCKYARD_ASSIGN_OR_RETURN(stream.device,
                               driver_->DeviceOfStream(stream.handle));
  }
  if (capturing) {
    BLOCKYARD_ASSIGN_OR_RETURN(identity.graph,
                               FindGraph(stream, capture, known));
  }
  if (!known) {
    BLOCKYARD_ASSIGN_OR_RETURN(identity.timeline,
                               FindForeign(stream, capturing));
    if (!capturing && identity.timeline->kind == Kind::kForeign) {
      fences_.RecordWanted(*identity.timeline);
    }
  }
  return identity;
}

bool StreamTable::IsTrusted(const Timeline& timeline) const {
  return timeline.kind == Kind::kKnown &&
         (timeline.stream.is_legacy() ||
          (timeline.announced &&
           !captures_.IsAnnounced(timeline.stream.device)));
}

bool StreamTable::Confirm(Timeline& timeline) {
  const StreamRef& stream = timeline.stream;
  if (timeline.kind == Kind::kKnown)
    return driver_->ConfirmStream(stream, nullptr);
  const bool same = stream.is_per_thread()
                        ? timeline.id == ThreadToken() &&
                              driver_->ConfirmStream(stream, nullptr)
                        : driver_->ConfirmStream(stream, &timeline.id);
  if (!same) return false;
  fences_.RecordWanted(timeline);
  return true;
}

bool StreamTable::MayBeBusy(const Timeline& timeline) const {
  switch (timeline.kind) {
    case Kind::kAnonymous:  // With ids, it stands only for captures.
      return !has_stream_ids_ || timeline.id == kStandInId;
    case Kind::kEnded:
      return timeline.completed < timeline.ended_at;
    default:
      return timeline.kind != Kind::kGraph;
  }
}

bool StreamTable::IsCapturing(const Timeline& graph) noexcept try {
  if (graph.is_destroyed_graph()) return false;
  if (!IsKnown(graph.stream)) return captures_.IsFollowing(graph.id);
  return driver_->QueryCapture(graph.stream).value_or(CaptureState()).id ==
         graph.id;
} catch (const std::bad_alloc&) {
  return false;
}

bool StreamTable::IsKnown(StreamRef stream) const {
  return Find(KeyOf(Kind::kKnown, stream)) != nullptr;
}

void StreamTable::Declare(const KnownStream& known) {
  const Key key = KeyOf(Kind::kKnown, known.stream);
  Timeline* timeline = Find(key);
  // A stream that was foreign keeps its timeline, and so its free blocks.
  const std::optional<uint64_t> id =
      timeline == nullptr ? IdIfAvailable(known.stream) : std::nullopt;
  if (id.has_value()) {
    const Key old_key = KeyOf(Kind::kForeign, known.stream, *id);
    timeline = Find(old_key);
    if (timeline != nullptr) {
      index_[key] = timeline;
      index_.erase(old_key);
      timeline->kind = Kind::kKnown;
    }
  }
  if (timeline == nullptr) timeline = Add(key, {.stream = known.stream});
  timeline->announced = known.announced;
}

void StreamTable::Retire(StreamRef stream) noexcept {
  const Key key = KeyOf(Kind::kKnown, stream);
  Timeline* timeline = Find(key);
  if (timeline == nullptr) return;
  index_.erase(key);
  try {
    fences_.Abandon(*timeline);
    const std::optional<uint64_t> id = IdIfAvailable(stream);
    if (id.has_value() &&
        index_.emplace(KeyOf(Kind::kForeign, stream, *id), timeline).second) {
      timeline->kind = Kind::kForeign;
      timeline->id = *id;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // It stays ended, which is safe.
  }
}

void StreamTable::Destroy(StreamRef stream) {
  const Key key = KeyOf(Kind::kKnown, stream);
  Timeline* timeline = Find(key);
  if (timeline == nullptr) return;
  index_.erase(key);
  fences_.Seal(*timeline);
}

void StreamTable::FenceIfForeign(StreamRef stream) {
  if (stream.is_legacy() || IsKnown(stream)) return;
  const std::optional<uint64_t> id = IdIfAvailable(stream);
  if (!id.has_value()) return;
  if (Timeline* timeline = Find(KeyOf(Kind::kForeign, stream, *id))) {
    fences_.FenceNow(*timeline);
  }
}

Timeline* StreamTable::Mark(Timeline& anonymous) noexcept {
  assert(anonymous.is_anonymous());
  try {
    Timeline* timeline =
        Add(std::nullopt, {.stream = anonymous.stream, .marks = &anonymous});
    fences_.Seal(*timeline);
    return timeline;
  } catch (const std::bad_alloc&) {
    return &anonymous;
  }
}

Timeline& StreamTable::StandIn(int device) {
  // The legacy stream is never anonymous, so its key is vacant.
  const Key key = KeyOf(Kind::kAnonymous, {.device = device});
  if (Timeline* timeline = Find(key)) return *timeline;
  return *Add(key, {.kind = Kind::kAnonymous,
                    .stream = {.device = device},
                    .id = kStandInId});
}

void StreamTable::Prune(absl::FunctionRef<bool(const Timeline&)> unused) {
  const auto goes = [&](const Timeline& timeline) {
    return timeline.kind != Kind::kKnown && unused(timeline);
  };
  std::erase_if(index_, [&](const auto& item) { return goes(*item.second); });
  std::erase_if(timelines_, [&](const auto& timeline) {
    if (!goes(*timeline)) return false;
    fences_.ReturnEvents(*timeline);
    return true;
  });
}

StreamTable::Key StreamTable::KeyOf(Kind kind, StreamRef stream, uint64_t id) {
  if (kind != Kind::kForeign) {
    id = stream.is_legacy() ? 0 : ToAddress(stream.handle);
  }
  return {kind, id, stream.is_default() ? stream.device : -1};
}

Timeline* StreamTable::Find(const Key& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : found->second;
}

Timeline* StreamTable::Add(const std::optional<Key>& key, Timeline timeline) {
  ReserveMore(timelines_, 1);
  auto added = std::make_unique<Timeline>(std::move(timeline));
  if (key.has_value()) index_[*key] = added.get();
  return timelines_.emplace_back(std::move(added)).get();
}

Timeline* StreamTable::FindKnown(StreamRef stream) {
  if (stream.is_per_thread()) return nullptr;
  const Key key = KeyOf(Kind::kKnown, stream);
  if (Timeline* timeline = Find(key)) return timeline;
  if (stream.is_legacy()) return Add(key, {.stream = {stream.device}});
  const std::optional<KnownStream> known = known_.Find(stream.handle);
  if (!known.has_value()) return nullptr;
  Declare(*known);
  return Find(key);
}

absl::StatusOr<Timeline*> StreamTable::FindForeign(StreamRef stream,
                                                   bool capturing) {
  Kind kind = Kind::kAnonymous;
  uint64_t id = 0;
  if (stream.is_per_thread() || (has_stream_ids_ && !capturing)) {
    kind = Kind::kForeign;
    BLOCKYARD_ASSIGN_OR_RETURN(id, IdOf(stream));
  }
  const Key key = KeyOf(kind, stream, id);
  Timeline* timeline = Find(key);
  if (timeline != nullptr && kind == Kind::kForeign) return timeline;

  if (!stream.is_default() && !capturing) {
    BLOCKYARD_ASSIGN_OR_RETURN(stream.device,
                               driver_->DeviceOfStream(stream.handle));
  }
  // An anonymous handle may come back on another device.
  if (timeline != nullptr && timeline->stream == stream) return timeline;
  return Add(key, {.kind = kind, .stream = stream, .id = id});
}

absl::StatusOr<Timeline*> StreamTable::FindGraph(StreamRef stream,
                                                 CaptureState capture,
                                                 bool known) {
  const Key key = {Kind::kGraph, capture.id, -1};
  if (Timeline* graph = Find(key)) return graph;

  // A capture that has already failed has no id, and will never run.
  const bool failed = capture.has_failed();
  auto destroyed = std::make_shared<std::atomic<bool>>(failed);
  if (!failed && !known) {
    BLOCKYARD_RETURN_IF_ERROR(captures_.Follow(stream, capture.id));
  }
  if (!failed && has_graph_lifetimes_) {
    BLOCKYARD_RETURN_IF_ERROR(driver_->OnGraphDestroyed(stream, [destroyed] {
      destroyed->store(true, std::memory_order_release);
    }));
  }
  return Add(key, {.kind = Kind::kGraph,
                   .stream = stream,
                   .id = capture.id,
                   .graph_destroyed = std::move(destroyed)});
}

absl::StatusOr<uint64_t> StreamTable::IdOf(StreamRef stream) {
  if (stream.is_per_thread()) return ThreadToken();
  return driver_->StreamId(stream);
}

std::optional<uint64_t> StreamTable::IdIfAvailable(StreamRef stream) {
  if (!has_stream_ids_ && !stream.is_per_thread()) return std::nullopt;
  if (!IsOutsideCapture(driver_, stream)) return std::nullopt;
  const absl::StatusOr<uint64_t> id = IdOf(stream);
  if (!id.ok()) return std::nullopt;
  return *id;
}

}  // namespace blockyard::internal
