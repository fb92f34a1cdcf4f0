#include "allocator/heap/invariants.h"

#include <algorithm>
#include <cstddef>
#include <map>

#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/heap/heap_parts.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/paged_memory.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/view.h"
#include "allocator/pools/pool.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "stats/counters.h"
#include "stream/timeline.h"

namespace blockyard::internal {

#define BLOCKYARD_REQUIRE(condition) \
  if (!(condition))                  \
  return absl::InternalError(        \
      "broken "                      \
      "invariant: " #condition)

namespace {

using State = Block::State;

// Walks over the arenas, and sums up what the counters should say.
class Audit {
 public:
  explicit Audit(const HeapParts& parts) : parts_(parts) {}

  absl::Status CheckArena(const Pool& pool, const Arena& arena) {
    absl::Status status;
    free_blocks_ = 0;
    const size_t mapped_before = mapped_bytes_;
    arena.source->ForEachSpan(
        [&](const Span& span) { status.Update(CheckSpan(span, arena)); });
    arena.source->ForEachView([&](const View& view) {
      blocks_in_views_ += view.blocks;
      mappings_ += view.pages.size();
    });
    BLOCKYARD_RETURN_IF_ERROR(status);
    size_t device_bytes = mapped_bytes_ - mapped_before;
    if (PagedMemory* paged = arena.source->paged()) {
      paged->table().ForEachPage([&](const MappedPage& page) {
        if (page.is_paused != pool.is_paused()) ++pages_out_of_step_;
        if (!page.is_paused && !page.on_host) return;
        (page.is_paused ? paused_bytes_ : spilled_bytes_) += page.range.bytes;
        device_bytes -= page.range.bytes;
      });
      BLOCKYARD_REQUIRE(!pool.is_frozen() && !paged->is_mapping());
      BLOCKYARD_REQUIRE(paged->table().device_bytes() == device_bytes);
    }
    pool_bytes_[pool.id()] += device_bytes;
    BLOCKYARD_REQUIRE(pool.id() > kLegacyPool ||
                      pool.state() == Pool::State::kOpen);

    // Every free block is on its lane's lists, and a sweep can find that lane.
    size_t listed = 0;
    const auto count = [&](const Lane& lane) {
      lane.lists().ForEach(0, [&](const Block* block) {
        listed += lane.HasFree(block) ? 1 : free_blocks_ + 1;
      });
    };
    count(arena.lanes.idle());
    for (const Lane* lane : arena.lanes.stocked()) count(*lane);
    BLOCKYARD_REQUIRE(listed == free_blocks_);
    return absl::OkStatus();
  }

  absl::Status CheckTotals() const {
    const MemoryContext& memory = parts_.memory;
    const Counters& counters = memory.counters;
    BLOCKYARD_REQUIRE(counters.blocks.current() == live_blocks_);
    BLOCKYARD_REQUIRE(counters.requested_bytes.current() == requested_bytes_);
    BLOCKYARD_REQUIRE(counters.allocated_bytes.current() == live_bytes_);
    BLOCKYARD_REQUIRE(counters.pending_blocks.current() == pending_blocks_);
    BLOCKYARD_REQUIRE(counters.pending_bytes.current() == pending_bytes_);
    BLOCKYARD_REQUIRE(counters.active_bytes.current() ==
                      live_bytes_ + pending_bytes_);
    BLOCKYARD_REQUIRE(counters.reserved_bytes.current() + spilled_bytes_ +
                          paused_bytes_ ==
                      mapped_bytes_ + memory.releases.leaving_bytes());
    size_t leaving_host = 0;
    for (const Scrap& scrap : memory.releases.waiting())
      leaving_host += scrap.spilled_bytes;
    BLOCKYARD_REQUIRE(counters.spilled_bytes.current() ==
                      spilled_bytes_ + leaving_host);
    BLOCKYARD_REQUIRE(counters.paused_bytes.current() == paused_bytes_);
    BLOCKYARD_REQUIRE(pages_out_of_step_ == 0);
    for (const auto& [id, bytes] : pool_bytes_) {
      BLOCKYARD_REQUIRE(memory.pool_bytes.at(id).current() == bytes);
    }
    BLOCKYARD_REQUIRE(memory.spill_budget.promised_bytes() == 0);
    BLOCKYARD_REQUIRE(counters.mappings >= mappings_);
    BLOCKYARD_REQUIRE(stitched_blocks_ == blocks_in_views_);
    BLOCKYARD_REQUIRE(stitched_bytes_ == lent_bytes_);
    BLOCKYARD_REQUIRE(memory.budget.promised_bytes() == 0);
    BLOCKYARD_REQUIRE(!memory.releases.is_disposing());
    return absl::OkStatus();
  }

 private:
  absl::Status CheckSpan(const Span& span, const Arena& arena) {
    const Block* previous = nullptr;
    Address end = span.range.begin;
    for (const Block* at = span.first; at != nullptr; at = at->right) {
      BLOCKYARD_REQUIRE(at->left == previous && at->span == &span);
      BLOCKYARD_REQUIRE(at->address == end && at->bytes > 0);
      BLOCKYARD_RETURN_IF_ERROR(CheckBlock(*at, arena));
      previous = at;
      end = at->end();
    }
    BLOCKYARD_REQUIRE(end == span.range.end());
    return absl::OkStatus();
  }

  absl::Status CheckBlock(const Block& block, const Arena& arena) {
    if (!block.is_mapped()) return absl::OkStatus();
    mapped_bytes_ += block.bytes;
    if (block.state == State::kLent) return CheckPart(block, arena);
    BLOCKYARD_REQUIRE(&block.lane->idle() == &arena.lanes.idle());
    if (block.state == State::kPadding) {
      BLOCKYARD_REQUIRE(
          block.left != nullptr &&
          (block.left->is_live() || block.left->state == State::kPending));
      return absl::OkStatus();
    }
    if (block.state == State::kWithheld) {
      BLOCKYARD_REQUIRE(!parts_.memory.notifier.empty());
      return absl::OkStatus();
    }
    return block.state == State::kFree ? CheckFree(block) : CheckActive(block);
  }

  absl::Status CheckFree(const Block& block) {
    ++free_blocks_;
    BLOCKYARD_REQUIRE(block.uses.empty() && block.view == nullptr);
    BLOCKYARD_REQUIRE(!block.lane->HasFree(block.right));
    BLOCKYARD_REQUIRE(block.freed_at <= parts_.fences.now());
    BLOCKYARD_REQUIRE(block.lane->timeline() != nullptr || block.freed_at == 0);
    BLOCKYARD_REQUIRE(std::max(block.idle_head, block.idle_tail) <=
                      block.bytes);
    BLOCKYARD_REQUIRE((block.idle_head == block.bytes) ==
                      (block.idle_tail == block.bytes));
    Address busy = block.address + block.idle_head;
    for (const Block* at = block.islands; at != nullptr; at = at->list_next) {
      BLOCKYARD_REQUIRE(at->state == State::kIsland && at->address > busy);
      busy = at->end();
      BLOCKYARD_REQUIRE(busy < block.end() - block.idle_tail);
    }
    return absl::OkStatus();
  }

  absl::Status CheckPart(const Block& part, const Arena& arena) {
    const Block& whole = *part.lent_to;
    lent_bytes_ += part.bytes;
    BLOCKYARD_REQUIRE(whole.view != nullptr);
    BLOCKYARD_REQUIRE(&whole.lane->LaneOfPart(part).idle() ==
                      &arena.lanes.idle());
    if (whole.next_part != &part) return absl::OkStatus();
    ++stitched_blocks_;
    stitched_bytes_ += whole.bytes;
    BLOCKYARD_REQUIRE(Intersection(whole.view->range, whole.range()) ==
                      whole.range());
    return CheckActive(whole);
  }

  absl::Status CheckActive(const Block& block) {
    BLOCKYARD_REQUIRE(block.lane->timeline() != nullptr);
    if (block.state == State::kPending) {
      BLOCKYARD_REQUIRE(0 < block.waits && block.waits <= block.uses.size());
      ++pending_blocks_;
      pending_bytes_ += block.bytes;
      return absl::OkStatus();
    }
    BLOCKYARD_REQUIRE(block.is_live());
    BLOCKYARD_REQUIRE(block.requested_bytes - 1 < block.bytes);
    BLOCKYARD_REQUIRE(parts_.memory.addresses.Find(block.address) == &block);
    ++live_blocks_;
    live_bytes_ += block.bytes;
    requested_bytes_ += block.requested_bytes;
    return absl::OkStatus();
  }

  const HeapParts& parts_;
  size_t free_blocks_ = 0;  // Of the current arena.
  size_t live_blocks_ = 0;
  size_t live_bytes_ = 0;
  size_t requested_bytes_ = 0;
  size_t pending_blocks_ = 0;
  size_t pending_bytes_ = 0;
  size_t mapped_bytes_ = 0;
  size_t spilled_bytes_ = 0;
  size_t paused_bytes_ = 0;
  size_t pages_out_of_step_ =
      0;  // Paused in a pool that is not, or the reverse.
  std::map<PoolId, size_t> pool_bytes_;
  size_t lent_bytes_ = 0;
  size_t stitched_blocks_ = 0;
  size_t stitched_bytes_ = 0;
  size_t blocks_in_views_ = 0;
  size_t mappings_ = 0;  // In views.
};

absl::Status CheckTimeline(const Timeline& timeline) {
  Tick earlier = timeline.completed;
  for (const Timeline::Fence& fence : timeline.fences) {
    BLOCKYARD_REQUIRE(fence.tick >= earlier);
    earlier = fence.tick;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AuditHeap(const HeapParts& parts) {
  Audit audit(parts);
  absl::Status status;
  parts.pools.ForEachArena([&](const Pool& pool, const Arena& arena) {
    status.Update(audit.CheckArena(pool, arena));
  });
  for (const auto& timeline : parts.streams.timelines())
    status.Update(CheckTimeline(*timeline));
  BLOCKYARD_RETURN_IF_ERROR(status);
  return audit.CheckTotals();
}

#undef BLOCKYARD_REQUIRE

}  // namespace blockyard::internal
