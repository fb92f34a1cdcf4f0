#ifndef BLOCKYARD_STREAM_FENCES_H_
#define BLOCKYARD_STREAM_FENCES_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "driver/types.h"
#include "stream/counted_driver.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Answers "has the work before this free finished?" with pooled events. A free
// costs no event: one recorded later covers all frees before it.
//
// A driver call or host allocation that fails only leaves a timeline where it
// was, which is safe; a lasting fault surfaces in the next call that needs the
// driver. Not thread-safe.
class Fences {
 public:
  explicit Fences(CountedDriver driver);
  Fences(const Fences&) = delete;
  Fences& operator=(const Fences&) = delete;
  ~Fences();

  Tick now() const { return now_; }
  Tick NextTick() { return ++now_; }
  size_t event_count() const { return event_count_; }

  // Asks for a fence after `tick`. A known stream gets it now, unless it is
  // capturing; a foreign one at its next RecordWanted.
  void Want(Timeline& timeline, Tick tick);
  // Records a wanted fence. The caller vouches that the handle is live.
  void RecordWanted(Timeline& timeline) {
    if (timeline.wanted > timeline.fenced()) Record(timeline, now_);
  }
  // Records a fence after all frees so far. The handle must be live here too.
  void FenceNow(Timeline& timeline) {
    timeline.wanted = now_;
    RecordWanted(timeline);
  }
  // Gives up the handle of a stream that may go on, after a fence behind all
  // its work so far.
  void Abandon(Timeline& timeline);
  // Records a last fence, which covers later frees too, and gives up the
  // handle. The stream must be about to be destroyed.
  void Seal(Timeline& timeline);

  // Wants `tick`, polls, and returns `timeline.completed`. The thread must be
  // in relaxed capture mode.
  Tick Progress(Timeline& timeline, Tick tick);
  // Moves `timeline.completed` up to the last fence that has been passed.
  // Unlike Progress it records nothing, and reports a query that failed.
  absl::Status Poll(Timeline& timeline);
  // Notes that a device-wide wait, begun after `tick`, has ended.
  void Complete(Timeline& timeline, Tick tick);
  // Takes back the events of a timeline that is about to be deleted.
  void ReturnEvents(Timeline& timeline);

  // The earliest event behind the work before `tick`. It may be recorded anew
  // after the next call. Requires fenced() >= tick > completed.
  static EventHandle EventAfter(const Timeline& timeline, Tick tick);

 private:
  // Beyond this many, a timeline's newest fence is moved up instead.
  static constexpr size_t kMaxFences = 64;

  void Record(Timeline& timeline, Tick tick) noexcept;
  std::optional<EventHandle> TakeEvent(int device);
  void DropOldest(Timeline& timeline, size_t count);

  CountedDriver driver_;
  Tick now_ = 0;
  size_t event_count_ = 0;
  // By device. Each has room for all events, so returning one cannot throw.
  std::vector<std::vector<EventHandle>> spare_events_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STREAM_FENCES_H_
