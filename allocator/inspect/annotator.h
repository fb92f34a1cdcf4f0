#ifndef BLOCKYARD_ALLOCATOR_INSPECT_ANNOTATOR_H_
#define BLOCKYARD_ALLOCATOR_INSPECT_ANNOTATOR_H_

#include <map>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/mutex.h"
#include "base/range.h"

namespace blockyard::internal {

// A tool that reports any access to a heap outside its regions. A heap is one
// allocation of the driver's, and a region lies within one heap.
class MemoryChecker {
 public:
  virtual ~MemoryChecker() = default;

  virtual void* AddHeap(Range range) = 0;
  // Removes its regions too.
  virtual void RemoveHeap(void* heap) = 0;
  virtual void AddRegion(void* heap, Range range) = 0;
  virtual void RemoveRegion(Address begin) = 0;
};

// Tells a checker which bytes of an allocator's memory callers have asked for.
// It leaves out pinned memory and private pools, since a graph rightly uses
// blocks that were freed during its capture. Thread-safe.
class Annotator {
 public:
  // `allocator` must use segments, be unused so far, and outlive the result.
  static absl::StatusOr<std::unique_ptr<Annotator>> Start(
      Allocator& allocator, std::unique_ptr<MemoryChecker> checker);

  Annotator(const Annotator&) = delete;
  Annotator& operator=(const Annotator&) = delete;
  ~Annotator();

 private:
  Annotator(Allocator& allocator, std::unique_ptr<MemoryChecker> checker);

  static void Notify(void* context, const Event& event);
  void AddBlock(Range block);
  void RemoveBlock(Range block);
  void RemoveHeaps(Range range);

  Allocator& allocator_;

  Mutex mutex_;
  const std::unique_ptr<MemoryChecker> checker_ ABSL_PT_GUARDED_BY(mutex_);
  // A heap is added with its first block, as the notice of new memory can come
  // after another thread has a block there.
  std::map<Address, void*> heaps_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_INSPECT_ANNOTATOR_H_
