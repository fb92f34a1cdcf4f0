#ifndef BLOCKYARD_STREAM_STREAM_TABLE_H_
#define BLOCKYARD_STREAM_STREAM_TABLE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/hash/hash.h"
#include "absl/status/statusor.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/capture_watch.h"
#include "stream/counted_driver.h"
#include "stream/fences.h"
#include "stream/known_streams.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Tells streams apart, though handles are reused and one handle may stand for
// many streams, and keeps a timeline for each. Not thread-safe.
class StreamTable {
 public:
  struct Identity {
    Timeline* timeline = nullptr;
    // Set while the stream is capturing.
    Timeline* graph = nullptr;
  };

  StreamTable(CountedDriver driver, const DeviceInfo& info,
              const KnownStreams& known, CaptureWatch& captures,
              Fences& fences);
  StreamTable(const StreamTable&) = delete;
  StreamTable& operator=(const StreamTable&) = delete;
  ~StreamTable();

  // Finds or adds the timeline of a live handle, and records any fence that is
  // wanted of it. `stream.device` need be right only for a default stream.
  // Unless `device_is_right` says that it is, this fails for a foreign stream
  // whose capture has failed, as the driver will not name its device.
  absl::StatusOr<Identity> Identify(StreamRef stream, bool device_is_right);
  // Whether Identify would give just `timeline` without asking the driver, for
  // as long as no capture is announced and no stream is retired.
  bool IsTrusted(const Timeline& timeline) const;
  // A quicker Identify for a handle that last gave `timeline`: whether it still
  // does, outside a capture.
  bool Confirm(Timeline& timeline);

  // Whether `timeline` may stand for a stream with unfinished work. Streams
  // that have been met only in captures do not count.
  bool MayBeBusy(const Timeline& timeline) const;
  // Whether the capture of `graph` is sure to be still under way.
  bool IsCapturing(const Timeline& graph) noexcept;
  bool IsKnown(StreamRef stream) const;

  // Tell the table of changes to the known streams. The handle must be live.
  void Declare(const KnownStream& known);
  void Retire(StreamRef stream) noexcept;
  void Destroy(StreamRef stream);

  // Fences all frees so far on a foreign stream, while its handle is at hand.
  void FenceIfForeign(StreamRef stream);
  // A timeline that covers the work queued so far on the handle of `anonymous`,
  // and no more. If host memory runs out it gives `anonymous`, which covers
  // more.
  Timeline* Mark(Timeline& anonymous) noexcept;

  // An anonymous timeline that stands for the streams of `device` whose own
  // timelines have been deleted, though they may be busy.
  Timeline& StandIn(int device);
  // Deletes the timelines that `unused` picks, except those of known streams.
  void Prune(absl::FunctionRef<bool(const Timeline&)> unused);
  const std::vector<std::unique_ptr<Timeline>>& timelines() const {
    return timelines_;
  }

 private:
  // The kind, then the handle or id, then the device of a default stream.
  using Key = std::tuple<Timeline::Kind, uint64_t, int>;

  static Key KeyOf(Timeline::Kind kind, StreamRef stream, uint64_t id = 0);
  Timeline* Find(const Key& key) const;
  Timeline* Add(const std::optional<Key>& key, Timeline timeline);
  Timeline* FindKnown(StreamRef stream);
  absl::StatusOr<Timeline*> FindForeign(StreamRef stream, bool capturing);
  absl::StatusOr<Timeline*> FindGraph(StreamRef stream, CaptureState capture,
                                      bool known);
  absl::StatusOr<uint64_t> IdOf(StreamRef stream);
  // Unlike IdOf, safe on a stream that may be capturing.
  std::optional<uint64_t> IdIfAvailable(StreamRef stream);

  CountedDriver driver_;
  const bool has_stream_ids_;
  const bool has_graph_lifetimes_;
  const KnownStreams& known_;
  CaptureWatch& captures_;
  Fences& fences_;
  std::vector<std::unique_ptr<Timeline>> timelines_;
  // Abseil's own tables are corrupt once an allocation for them has failed.
  std::unordered_map<Key, Timeline*, absl::Hash<Key>> index_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STREAM_STREAM_TABLE_H_
