#ifndef BLOCKYARD_STREAM_TIMELINE_H_
#define BLOCKYARD_STREAM_TIMELINE_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "driver/types.h"

namespace blockyard::internal {

// Numbers the frees of one heap from 1. Tick 0 has no work behind it.
using Tick = uint64_t;
inline constexpr Tick kForever = UINT64_MAX;

// How far one stream is known to have got, measured in frees.
struct Timeline {
  enum class Kind : uint8_t {
    // The handle may be used at any time.
    kKnown,
    // The handle may be used only inside a call that was given it.
    kForeign,
    // Any number of streams that had one handle: the driver has no ids, or the
    // stream was capturing and could not be asked. No event covers them all.
    kAnonymous,
    // The handle is gone; the fences that it has are all it will get.
    kEnded,
    // Every launch of a graph. It completes when the graph is destroyed.
    kGraph,
  };

  // An event that was recorded after every free up to `tick`.
  struct Fence {
    Tick tick = 0;
    EventHandle event = {};
  };

  bool is_anonymous() const { return kind == Kind::kAnonymous; }
  bool is_destroyed_graph() const {
    return kind == Kind::kGraph &&
           graph_destroyed->load(std::memory_order_acquire);
  }
  // Whether it has been asked for a fence that could not be recorded: its
  // handle was not at hand, it was capturing, or the driver refused.
  bool is_silent() const { return kind != Kind::kGraph && wanted > fenced(); }
  // The latest free that has ended, or that a fence follows.
  Tick fenced() const {
    return fences.empty() ? completed : std::max(completed, fences.back().tick);
  }

  Kind kind = Kind::kKnown;
  StreamRef stream;
  bool announced = false;  // Its captures are announced beforehand.
  uint64_t id = 0;         // Of a foreign stream, or of a graph's capture.

  // The host has seen the end of all work queued before this free.
  Tick completed = 0;
  // The latest free that someone has asked to have a fence after.
  Tick wanted = 0;
  // Of an ended stream: all its work that we know of precedes this tick.
  Tick ended_at = 0;
  // Of a mark: the anonymous timeline whose work it covers. That may have been
  // deleted, so the pointer is only ever compared.
  const Timeline* marks = nullptr;
  std::vector<Fence> fences;  // Not yet seen to be done; oldest first.
  std::shared_ptr<std::atomic<bool>> graph_destroyed;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STREAM_TIMELINE_H_
