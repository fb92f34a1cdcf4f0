#include "allocator/arena.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/block.h"
#include "allocator/heap_context.h"
#include "allocator/lane.h"
#include "allocator/page_space.h"
#include "allocator/segment_space.h"
#include "allocator/types.h"
#include "allocator/view.h"
#include "allocator/view_cache.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "base/reserve.h"
#include "stream/timeline.h"

namespace blockyard::internal {
namespace {

// There may be thousands of pools, one for each graph, so only the default pool
// gets addresses for the whole device at once.
size_t FirstRegionBytes(const HeapContext& context, PoolId pool,
                        SizeKind kind) {
  if (kind == kSmall) return 256 * kMiB;
  return pool == kDefaultPool ? context.info.total_bytes : 8 * kGiB;
}

}  // namespace

Arena::Arena(HeapContext& context, Pool& pool, SizeKind kind)
    : context_(context),
      pool_(pool),
      idle_(*this, kind, pool.backing, context.blocks) {
  if (pool.backing == Backing::kSegments) {
    segments_ =
        std::make_unique<SegmentSpace>(context, pool.id, kind, pool.options);
    return;
  }
  pages_ = std::make_unique<PageSpace>(
      context, pool.id, kind, FirstRegionBytes(context, pool.id, kind));
  if (kind == kLarge) {
    views_ = std::make_unique<ViewCache>(context, pool.id, *pages_);
  }
}

Lane& Arena::LaneFor(Timeline& timeline) {
  const auto found = lanes_.find(&timeline);
  if (found != lanes_.end()) return *found->second;
  ReserveMore(stocked_, lanes_.size() + 1 - stocked_.size());
  auto lane = std::make_unique<Lane>(idle_, timeline, stocked_);
  return *lanes_.emplace(&timeline, std::move(lane)).first->second;
}

void Arena::PruneLanes(absl::FunctionRef<bool(const Timeline&)> unused) {
  std::erase_if(stocked_,
                [&](const Lane* lane) { return unused(*lane->timeline()); });
  std::erase_if(lanes_, [&](const auto& item) { return unused(*item.first); });
}

void Arena::Sweep(const Lane* except, Horizon horizon, size_t most_lanes) {
  for (size_t left = std::min(most_lanes, stocked_.size()); left > 0; --left) {
    if (next_to_sweep_ >= stocked_.size()) next_to_sweep_ = 0;
    Lane& lane = *stocked_[next_to_sweep_];
    if (&lane != except) SweepLane(lane, horizon);
    if (lane.lists().empty()) {
      lane.Unlist();
      stocked_.erase(stocked_.begin() + static_cast<ptrdiff_t>(next_to_sweep_));
    } else {
      ++next_to_sweep_;
    }
  }
}

void Arena::SweepLane(Lane& lane, Horizon horizon) {
  ListBlocks(lane);
  Tick newest = 0;
  for (const Block* block : scratch_)
    newest = std::max(newest, block->freed_at);
  const Tick finished = horizon(*lane.timeline(), newest);
  for (Block* block : scratch_) {
    if (block->freed_at <= finished ||
        block->idle_head + block->idle_tail >= block->bytes) {
      idle_.Put(lane.TakeWhole(block), 0);
      continue;
    }
    if (const size_t tail = block->idle_tail; tail > 0) {
      idle_.Put(lane.TakeRange(block, {block->end() - tail, tail}), 0);
    }
    if (block->idle_head > 0) idle_.Put(lane.Take(block, block->idle_head), 0);
  }
}

void Arena::AbsorbIdleNeighbours(Lane& lane) {
  if (lane.lists().empty()) return;
  ListBlocks(idle_);
  for (Block* block : scratch_) {
    // An earlier one may have taken this one in.
    if (idle_.Holds(block) &&
        (lane.Holds(block->left) || lane.Holds(block->right))) {
      lane.Put(idle_.TakeWhole(block), 0);
    }
  }
}

size_t Arena::ReleaseIdle(size_t bytes) {
  ListBlocks(idle_);
  return pages_ ? ReleaseIdlePages(bytes) : ReleaseIdleSegments(bytes);
}

// From the top down, which keeps the remaining pages side by side.
size_t Arena::ReleaseIdlePages(size_t bytes) {
  std::ranges::sort(scratch_, std::greater(), &Block::address);
  std::vector<Range> ranges;
  std::vector<Block*> blocks;
  size_t total = 0;
  for (Block* block : scratch_) {
    if (total >= bytes) break;
    Range range = pages_->WholePages(*block);
    if (range.bytes == 0) continue;
    if (range.bytes > bytes - total) {
      const Address end = range.end();
      range.begin = pages_->PageAt(*block, end - (bytes - total)).range.begin;
      range.bytes = end - range.begin;
    }
    ranges.push_back(range);
    blocks.push_back(block);
    total += range.bytes;
  }
  std::ranges::reverse(ranges);
  std::ranges::reverse(blocks);
  if (views_ && total > 0) views_->Forget(ranges);
  for (size_t i = 0; i < blocks.size(); ++i) {
    pages_->Release(idle_, blocks[i], ranges[i]);
  }
  return total;
}

// Smallest first, as large segments serve more kinds of request.
size_t Arena::ReleaseIdleSegments(size_t bytes) {
  size_t total = 0;
  for (Block* block : scratch_) {
    if (total >= bytes) break;
    if (block->range() != block->span->range) continue;
    total += block->bytes;
    segments_->Release(idle_, block);
  }
  return total;
}

void Arena::ReleaseAll() {
  if (views_) views_->ReleaseAll();
  if (pages_) pages_->ReleaseAll();
  if (segments_) segments_->ReleaseAll();
}

size_t Arena::LargestFreeBytes() const {
  size_t largest = idle_.lists().LargestBytes();
  for (const Lane* lane : stocked_) {
    largest = std::max(largest, lane->lists().LargestBytes());
  }
  return largest;
}

Range Arena::BaseOf(const Block& block) const {
  if (block.view != nullptr) {
    for (const Range range : block.view->MappedRanges()) {
      if (range.Contains(block.address)) return range;
    }
  }
  return pages_ ? pages_->RunAround(block) : block.span->range;
}

void Arena::ListBlocks(const Lane& lane) {
  scratch_.clear();
  lane.lists().ForEach(0, [this](Block* block) { scratch_.push_back(block); });
}

Pool::Pool(HeapContext& context, PoolId pool_id, Backing pool_backing,
           PoolOptions pool_options)
    : id(pool_id),
      backing(pool_backing),
      options(std::move(pool_options)),
      small(context, *this, kSmall),
      large(context, *this, kLarge) {}

}  // namespace blockyard::internal
