#ifndef BLOCKYARD_ALLOCATOR_REUSE_CAPTURE_JOINS_H_
#define BLOCKYARD_ALLOCATOR_REUSE_CAPTURE_JOINS_H_

#include <map>
#include <optional>
#include <unordered_set>
#include <vector>

#include "allocator/blocks/block.h"
#include "allocator/reuse/pending_blocks.h"
#include "driver/types.h"
#include "stream/counted_driver.h"
#include "stream/stream_table.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Lets a capture reuse the blocks that it has used on forked streams.
//
// No event can be asked about work in a capture, so such a block would stay
// pending. But the graph shows the order: once the next node of the block's own
// stream comes after all that the recorded streams had captured by the free,
// that stream may have the block again. Whatever fails here only leaves a block
// pending, which is safe.
class CaptureJoins {
 public:
  using Nodes = std::vector<GraphNode>;

  CaptureJoins(CountedDriver driver, StreamTable& streams,
               PendingBlocks& pending)
      : driver_(driver), streams_(streams), pending_(pending) {}

  // The nodes that end the work so far on the recorded streams of a live block.
  // Gives nothing unless those are all known streams in the capture of `graph`.
  std::optional<Nodes> LastUses(const Block& block,
                                const Timeline& graph) noexcept;
  // Has a block that has just become pending wait for `last_uses`.
  void Add(Block* block, const Timeline& graph, Nodes last_uses) noexcept;
  // Returns to their lanes the blocks of `stream` whose uses have joined it.
  // `handle` is that stream, in the capture of `graph`.
  void Collect(const Timeline& graph, const Timeline& stream, StreamRef handle);
  // Call this before any timeline is deleted.
  void Clear() { captures_.clear(); }

 private:
  struct Waiting {
    Block* block = nullptr;
    // Tells whether the record still stands for the same pending block.
    Tick freed_at = 0;
    Nodes last_uses;
  };
  // One stream of one capture.
  struct Branch {
    std::vector<Waiting> waiting;
    // Its next node comes after these. The set only grows, so that each node
    // is asked about once.
    std::unordered_set<GraphNode> passed;
  };
  using Capture = std::map<const Timeline*, Branch>;

  // Adds to `passed` every node that the next one on `stream` comes after.
  void CatchUp(StreamRef stream, std::unordered_set<GraphNode>& passed);

  CountedDriver driver_;
  StreamTable& streams_;
  PendingBlocks& pending_;
  std::map<const Timeline*, Capture> captures_;  // By graph.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_REUSE_CAPTURE_JOINS_H_
