#include "allocator/inspect/annotator.h"

#include <memory>
#include <new>
#include <utility>

#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"
#include "base/status_macros.h"

namespace blockyard::internal {

absl::StatusOr<std::unique_ptr<Annotator>> Annotator::Start(
    Allocator& allocator, std::unique_ptr<MemoryChecker> checker) {
  std::unique_ptr<Annotator> annotator(
      new Annotator(allocator, std::move(checker)));
  BLOCKYARD_RETURN_IF_ERROR(allocator.AddObserver({Notify, annotator.get()}));
  return annotator;
}

Annotator::Annotator(Allocator& allocator,
                     std::unique_ptr<MemoryChecker> checker)
    : allocator_(allocator), checker_(std::move(checker)) {}

Annotator::~Annotator() {
  allocator_.RemoveObserver({Notify, this}).IgnoreError();
  for (const auto& [begin, heap] : heaps_) checker_->RemoveHeap(heap);
}

void Annotator::Notify(void* context, const Event& event) {
  if (event.device == kHostDevice || event.pool > kLegacyPool) return;
  auto& annotator = *static_cast<Annotator*>(context);
  switch (event.kind) {
    case Event::Kind::kAllocate:
      try {
        annotator.AddBlock(event.range);
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
        // The block is live already, and its caller must get it.
      }
      return;
    case Event::Kind::kFree:
      annotator.RemoveBlock(event.range);
      return;
    case Event::Kind::kRelease:
      annotator.RemoveHeaps(event.range);
      return;
    default:
      return;
  }
}

void Annotator::AddBlock(Range block) {
  const absl::StatusOr<Range> segment = allocator_.BaseAllocation(block.begin);
  if (!segment.ok()) return;
  const ScopedLock lock(mutex_);
  const auto [heap, is_new] = heaps_.try_emplace(segment->begin);
  if (is_new) heap->second = checker_->AddHeap(*segment);
  checker_->AddRegion(heap->second, block);
}

void Annotator::RemoveBlock(Range block) {
  const ScopedLock lock(mutex_);
  checker_->RemoveRegion(block.begin);
}

void Annotator::RemoveHeaps(Range range) {
  const ScopedLock lock(mutex_);
  for (auto heap = heaps_.lower_bound(range.begin);
       heap != heaps_.end() && heap->first < range.end();
       heap = heaps_.erase(heap)) {
    checker_->RemoveHeap(heap->second);
  }
}

}  // namespace blockyard::internal
