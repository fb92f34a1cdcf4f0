#ifndef BLOCKYARD_ALLOCATOR_POOLS_POOL_H_
#define BLOCKYARD_ALLOCATOR_POOLS_POOL_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/page_source.h"
#include "allocator/memory/pause_pages.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// The small or the large blocks of one pool, and the memory under them.
struct Arena {
  LaneSet lanes;
  std::unique_ptr<MemorySource> source;
};

// Two arenas over one backing, and where they are in their life. A heap's pools
// share its budget and counters.
class Pool {
 public:
  // docs/architecture.md shows how a pool passes from state to state.
  enum class State : uint8_t {
    kOpen,      // Its idle memory may move, or go back to the driver.
    kLocked,    // The caller has asked that all its memory stay where it is.
    kCaptured,  // It has served a capture, so a graph may use any of it.
    kDraining,  // It is released, but a launch of its graphs may still run.
    kReleased,  // It takes no more requests, and goes with its last memory.
  };

  // `is_graphs_own` says that it is made for one capture, and ends with its
  // graph.
  Pool(MemoryContext& memory, PoolId id, Backing backing,
       const PoolOptions& options, bool is_graphs_own = false);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { memory_.pool_bytes.erase(id()); }

  PoolId id() const { return small_.lanes.idle().pool(); }
  Backing backing() const { return small_.lanes.idle().backing(); }
  bool was_locked() const { return was_locked_; }
  bool has_whole_segments() const { return has_whole_segments_; }
  bool is_graphs_own() const { return is_graphs_own_; }
  // The graphs that it has served, and that are not known to be destroyed.
  const std::vector<Timeline*>& graphs() const { return graphs_; }
  // Whether `graph` may use any of its memory until the pool is released.
  bool Serves(const Timeline& graph) const {
    return state_ == State::kCaptured &&
           std::ranges::count(graphs_, &graph) > 0;
  }
  Arena& arena(SizeKind kind) { return kind == kSmall ? small_ : large_; }
  const Arena& arena(SizeKind kind) const {
    return kind == kSmall ? small_ : large_;
  }
  // The arena of host pages that stands in for that of `kind`. It is made when
  // first asked for, which requires pages.
  Arena& SpillArena(SizeKind kind);
  bool has_spill() const;
  // Visits the two arenas, and then any of host pages.
  void ForEachArena(absl::FunctionRef<void(Arena&)> visit);
  void ForEachArena(absl::FunctionRef<void(const Arena&)> visit) const;
  // Requires pages.
  PageSource& large_pages() const {
    return static_cast<PageSource&>(*large_.source);
  }
  bool empty() const {
    return small_.source->empty() && large_.source->empty() && !has_spill();
  }

  State state() const { return state_; }
  bool is_released() const {
    return state_ == State::kDraining || state_ == State::kReleased;
  }
  // No event says when a graph has finished with a block, so the blocks of such
  // a pool never pass to another stream.
  bool graphs_may_use() const {
    return state_ == State::kCaptured || state_ == State::kDraining;
  }
  // Whether its pages must stay where they are, and all its memory with it.
  bool keeps_memory() const {
    return state_ == State::kLocked || graphs_may_use() || is_frozen_;
  }
  // A graph would be slow at every launch, and a network card cannot be given
  // host pages.
  bool may_spill() const {
    return backing() == Backing::kPages && state_ == State::kOpen;
  }

  // These two go with any state. See Repager, and PoolTable::SetPaused.
  bool is_frozen() const { return is_frozen_; }
  void set_frozen(bool frozen) { is_frozen_ = frozen; }
  bool is_paused() const { return is_paused_; }
  void set_paused(bool paused) { is_paused_ = paused; }
  bool is_pausable() const { return is_pausable_; }
  void set_pausable(bool pausable) { is_pausable_ = pausable; }
  PauseRecord& pause_record() { return pause_record_; }
  // Makes scrap of a backup that holds nothing now.
  void DropIdleBackup() {
    if (!is_frozen_ && (!is_paused_ || empty())) pause_record_.backup.Drop();
  }

  // These two require that the pool is not released.
  void NoteCapture(Timeline& graph);
  void Release(Tick now);
  // Moves on to any state that has become due. All work on the device is known
  // to have passed `waited_at`.
  void Update(Tick waited_at);

 private:
  MemoryContext& memory_;
  Arena small_;
  Arena large_;
  std::array<std::unique_ptr<Arena>, 2> spill_;
  PauseRecord pause_record_{memory_};
  const bool was_locked_;
  const bool has_whole_segments_;
  const bool is_graphs_own_;
  const bool has_graph_lifetimes_;
  std::vector<Timeline*> graphs_;
  State state_;
  bool is_frozen_ = false;
  bool is_paused_ = false;
  bool is_pausable_ = !was_locked_;
  Tick released_at_ = 0;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_POOLS_POOL_H_
