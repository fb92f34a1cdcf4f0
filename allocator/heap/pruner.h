#ifndef BLOCKYARD_ALLOCATOR_HEAP_PRUNER_H_
#define BLOCKYARD_ALLOCATOR_HEAP_PRUNER_H_

#include <cstddef>
#include <unordered_set>

#include "allocator/heap/heap_parts.h"
#include "stream/timeline.h"

namespace blockyard::internal {

// Deletes the records of streams, graphs and pools that have gone.
class Pruner {
 public:
  explicit Pruner(HeapParts& parts) : parts_(parts) {}

  // Whether enough has piled up to repay a walk over all blocks.
  bool IsDue() const { return RecordCount() >= due_at_; }
  // Requires that no other call holds a pointer to a pool, lane or timeline,
  // and that the thread is in relaxed capture mode.
  void Prune();

 private:
  static constexpr size_t kFewRecords = 64;

  size_t RecordCount() const {
    return parts_.streams.timelines().size() + parts_.pools.size();
  }
  // Makes idle the finished blocks of all but known streams, so that those
  // blocks no longer keep their timelines in use.
  void CatchUp();
  std::unordered_set<const Timeline*> TimelinesInUse() const;

  HeapParts& parts_;
  size_t due_at_ = kFewRecords;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_HEAP_PRUNER_H_
