#ifndef BLOCKYARD_DRIVER_SIMULATED_CAPTURES_H_
#define BLOCKYARD_DRIVER_SIMULATED_CAPTURES_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "driver/driver.h"
#include "driver/simulated/graph.h"
#include "driver/simulated/streams.h"
#include "driver/simulated/work.h"
#include "driver/types.h"

namespace blockyard::internal::simulated {

// The captures under way, and the rules for what invalidates them. Each Check
// fails, and invalidates the captures concerned, if `call` is forbidden now.
class Captures {
 public:
  // The callbacks of a capture that yields no graph go to `due`.
  explicit Captures(std::vector<std::function<void()>>& due) : due_(due) {}

  absl::Status Begin(const Stream& stream, CaptureMode mode);
  absl::StatusOr<Graph> End(const Stream& stream);
  void OnStreamDestroyed(const Stream& stream);
  CaptureState Query(const Stream& stream) const;
  CaptureFront Front(const Stream& stream) const;
  absl::StatusOr<std::vector<GraphNode>> NodesBefore(GraphNode node) const;
  bool IsCapturing(const Stream& stream) const {
    return members_.contains(stream.id);
  }
  CaptureMode ExchangeMode(CaptureMode mode);

  // For a call that the capture modes govern.
  absl::Status CheckMode(const char* call);
  // For a call that waits for all of `device`.
  absl::Status CheckDevice(int device, const char* call);
  // For a call that a capture can record.
  absl::Status CheckUsable(const Stream& stream, const char* call);
  // For a call that a capture cannot record.
  absl::Status CheckNotCapturing(const Stream& stream, const char* call);
  // For a call by which the host asks about `event`.
  absl::Status CheckNotCaptured(const Event& event, const char* call);

  // These two require a capturing stream.
  void AddWork(const Stream& stream, const Work& work);
  CapturePoint AddEvent(const Stream& stream);
  // Requires that `stream` is capturing or `event` was captured.
  absl::Status AddWait(const Stream& stream, const Event& event);
  absl::Status AddCallback(const Stream& stream, std::function<void()> done);

 private:
  struct Capture {
    uint64_t id = 0;
    CaptureMode mode = CaptureMode::kGlobal;
    uint64_t thread = 0;
    std::vector<Stream> streams;  // By lane.
    Graph graph;
    // As in CUDA, callers see only the nodes with work. These are the ones that
    // each lane's next node follows, and that each of `graph.nodes` follows.
    std::vector<std::set<GraphNode>> fronts;
    std::vector<std::set<GraphNode>> before;
    absl::Status status;  // Why it was invalidated.
  };
  struct Member {
    Capture* capture;
    size_t lane;
  };

  static absl::Status Invalidate(Capture& capture, const std::string& cause);
  static bool BlocksLegacyStream(const Capture& capture, int device);
  template <typename Predicate>
  absl::Status InvalidateIf(const char* call, Predicate affected);
  static void AddNode(Capture& capture, const Graph::Node& node);
  void Join(Capture& capture, const Stream& stream);
  absl::StatusOr<Graph> Remove(Capture& capture);

  std::vector<std::function<void()>>& due_;
  std::map<uint64_t, Capture> captures_;
  std::map<uint64_t, Member> members_;     // By stream id.
  std::map<uint64_t, CaptureMode> modes_;  // By thread; global if absent.
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_CAPTURES_H_
