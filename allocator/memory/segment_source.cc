#include "allocator/memory/segment_source.h"

#include <cstddef>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane_set.h"
#include "allocator/memory/budget.h"
#include "allocator/memory/growth_policy.h"
#include "allocator/memory/memory_source.h"
#include "allocator/memory/notifier.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// Gets one segment from the supplier.
class SegmentSource::Growing final : public UnlockedAction {
 public:
  Growing(SegmentSource& source, Request& request, size_t bytes)
      : source_(source),
        request_(request),
        bytes_(bytes),
        promise_(source.context_.budget, bytes) {}
  ~Growing() override {
    if (!undo_.empty() && undo_.front().supplier != nullptr)
      source_.context_.releases.Add(undo_);
  }

  absl::Status Run(CountedDriver driver) override {
    BeginMapping();
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Address begin,
        source_.supplier_->Obtain(driver, bytes_, request_.stream));
    undo_.front().segment = {.begin = begin, .bytes = bytes_};
    undo_.front().supplier = source_.supplier_;
    return absl::OkStatus();
  }

  absl::StatusOr<Block*> Commit(absl::Status result) override {
    if (!result.ok()) {
      BLOCKYARD_RETURN_IF_ERROR(request_.NoteRefusal(result, bytes_));
      return nullptr;
    }
    BLOCKYARD_ASSIGN_OR_RETURN(Block * block,
                               source_.Add(undo_.front().segment, request_));
    undo_.clear();
    return block;
  }

 private:
  SegmentSource& source_;
  Request& request_;
  const size_t bytes_;
  const Budget::Promise promise_;
  // Made beforehand, so that giving the segment back needs no host memory.
  std::list<Scrap> undo_ = std::list<Scrap>(1);
};

absl::StatusOr<Answer> SegmentSource::Supply(Request& request, size_t room,
                                             Horizon /*horizon*/) {
  Growth growth = supplier_->SizeFor(request.fit.bytes);
  growth.preferred_bytes += request.spare_bytes;
  request.needed_bytes = growth.least_bytes;
  // A capture keeps segments from being freed, so the next graph gets those of
  // the last one.
  if (Scrap* scrap = context_.releases.Salvage(*supplier_, growth.least_bytes,
                                               2 * growth.preferred_bytes)) {
    BLOCKYARD_ASSIGN_OR_RETURN(Block * block, Add(scrap->segment, request));
    scrap->supplier = nullptr;
    return block != nullptr ? Answer::Found(block) : Answer::StartOver();
  }
  if (growth.least_bytes > room) return Answer();
  // Spare room is no use in a segment that would be kept whole.
  const bool roomy = growth.preferred_bytes <= room &&
                     growth.preferred_bytes < request.fit.whole_from;
  return Answer::Do(std::make_unique<Growing>(
      *this, request, roomy ? growth.preferred_bytes : growth.least_bytes));
}

absl::StatusOr<Block*> SegmentSource::Add(Range range, const Request& request) {
  const SizeKind kind = request.lane.kind();
  context_.blocks.Reserve(5);
  Notifier::Draft draft = context_.notifier.DraftArrival(
      context_.MemoryEvent(Event::Kind::kReserve, range, request.lane));
  BLOCKYARD_RETURN_IF_ERROR(context_.addresses.Include(range, kind));
  absl::Cleanup exclude = [&] { context_.addresses.Exclude(range); };
  Span& segment = segments_[range.begin];
  std::move(exclude).Cancel();

  segment = {.range = range,
             .rank = next_rank_--,
             .first = context_.blocks.New(range, &segment)};
  context_.counters.reserved_bytes.Add(kind, range.bytes);
  context_.PoolBytes(request.lane).Add(kind, range.bytes);
  if (supplier_->runs_callers_code())
    context_.budget.AddCallersBytes(range.bytes);
  context_.counters.segments.Add(kind, 1);
  ++context_.counters.device_allocations;
  return AdmitNewMemory(segment.first, request, context_.notifier,
                        std::move(draft));
}

// The smallest go first, as large segments serve more kinds of request.
size_t SegmentSource::ReleaseIdle(size_t bytes) {
  size_t total = 0;
  for (Block* block : lanes_.BlocksOf(lanes_.idle())) {
    if (total >= bytes) break;
    const Range range = block->range();
    if (range != block->span->range) continue;
    context_.releases.Add(ScrapFor(range));
    context_.PoolBytes(lanes_.idle()).Remove(lanes_.idle().kind(), range.bytes);
    if (supplier_->runs_callers_code())
      context_.budget.RemoveCallersBytes(range.bytes);
    context_.addresses.Exclude(range);
    context_.blocks.Delete(lanes_.idle().TakeWhole(block));
    segments_.erase(range.begin);
    total += range.bytes;
  }
  return total;
}

void SegmentSource::ReleaseAll() {
  for (const Range range : Bases()) context_.releases.Add(ScrapFor(range));
}

std::vector<Range> SegmentSource::Bases() const {
  std::vector<Range> bases;
  ForEachSpan([&bases](const Span& span) { bases.push_back(span.range); });
  return bases;
}

void SegmentSource::ForEachSpan(
    absl::FunctionRef<void(const Span&)> visit) const {
  for (const auto& [address, segment] : segments_) visit(segment);
}

Scrap SegmentSource::ScrapFor(Range range) const {
  return {.event =
              context_.MemoryEvent(Event::Kind::kRelease, range, lanes_.idle()),
          .supplier = supplier_,
          .segment = range,
          .pool = lanes_.idle().pool(),
          .kind = lanes_.idle().kind(),
          .reserved_bytes = range.bytes,
          .units = 1};
}

}  // namespace blockyard::internal
