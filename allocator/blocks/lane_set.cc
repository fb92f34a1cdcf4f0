#include "allocator/blocks/lane_set.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/range.h"
#include "base/reserve.h"
#include "stream/timeline.h"

namespace blockyard::internal {

namespace {

// The hole that such a block has left is tried first, as it has no room to
// spare and would otherwise never serve again.
Block* TakeAligned(Lane& lane, Fit fit) {
  const size_t bytes = fit.bytes - (fit.alignment - kAlignment);
  for (const size_t least : {bytes, fit.bytes}) {
    for (const Lane* searched : {&lane, &lane.idle()}) {
      Block* block = searched->lists().FindBest(least, kMaxRequestBytes,
                                                fit.search_budget);
      if (block == nullptr) continue;
      const Range range = {RoundUp(block->address, fit.alignment), bytes};
      if (range.end() <= block->end())
        return block->lane->TakeRange(block, range);
    }
  }
  return nullptr;
}

}  // namespace

Lane& LaneSet::For(Timeline& timeline) {
  const auto found = lanes_.find(&timeline);
  if (found != lanes_.end()) return *found->second;
  ReserveMore(stocked_, lanes_.size() + 1 - stocked_.size());
  auto lane = std::make_unique<Lane>(idle_, timeline, stocked_);
  return *lanes_.emplace(&timeline, std::move(lane)).first->second;
}

void LaneSet::Prune(absl::FunctionRef<bool(const Timeline&)> unused) {
  std::erase_if(stocked_, [&](const Lane* lane) {
    assert(!unused(*lane->timeline()) || lane->lists().empty());
    return unused(*lane->timeline());
  });
  std::erase_if(lanes_, [&](const auto& item) { return unused(*item.first); });
}

Block* LaneSet::TakeFit(Lane& lane, Fit fit) {
  if (fit.is_aligned()) return TakeAligned(lane, fit);
  Block* block = lane.Find(fit.bytes);
  if (block == nullptr || fit.KeepsWhole(*block)) {
    block = nullptr;
    for (const Lane* searched : {&lane, &lane.idle()}) {
      block = searched->lists().FindBest(fit.bytes, kMaxRequestBytes,
                                         fit.search_budget, block);
    }
  }
  if (block == nullptr || !fit.Accepts(*block)) return nullptr;
  return fit.bytes >= fit.whole_from ? block->lane->TakeWhole(block)
                                     : block->lane->TakeFor(block, fit.bytes);
}

void LaneSet::Sweep(const Lane* except, Horizon horizon, size_t most_blocks,
                    size_t most_lanes) {
  if (most_lanes >= stocked_.size() || next_to_sweep_ >= stocked_.size())
    next_to_sweep_ = 0;
  const auto begin = stocked_.begin() + static_cast<ptrdiff_t>(next_to_sweep_);
  const auto end = begin + static_cast<ptrdiff_t>(std::min(
                               most_lanes, stocked_.size() - next_to_sweep_));
  for (auto lane = begin; lane != end; ++lane) {
    if (*lane != except) SweepLane(**lane, horizon, most_blocks);
  }
  // The lanes keep their order, so one that has just been refilled is swept
  // last.
  const auto kept = std::remove_if(begin, end, [](Lane* lane) {
    if (lane->lists().empty()) lane->MarkUnstocked();
    return lane->lists().empty();
  });
  next_to_sweep_ = static_cast<size_t>(kept - stocked_.begin());
  stocked_.erase(kept, end);
}

void LaneSet::SweepLane(Lane& lane, Horizon horizon, size_t most_blocks) {
  const std::vector<Block*>& blocks = BlocksOf(lane, most_blocks);
  Tick newest = 0;
  for (const Block* block : blocks) newest = std::max(newest, block->freed_at);
  const Tick finished = horizon(*lane.timeline(), newest);
  for (Block* block : blocks) {
    if (block->freed_at <= finished) {
      idle_.Put(lane.TakeWhole(block), 0);
      continue;
    }
    while (block->islands != nullptr) {
      Block* island = lane.TakeRange(block, block->islands->range());
      Block* rest = island->right;
      idle_.Put(island, 0);
      SweepEnds(lane, std::exchange(block, rest));
    }
    SweepEnds(lane, block);
  }
}

void LaneSet::SweepEnds(Lane& lane, Block* block) {
  if (block->idle_head + block->idle_tail >= block->bytes) {
    idle_.Put(lane.TakeWhole(block), 0);
    return;
  }
  if (const size_t tail = block->idle_tail; tail > 0) {
    idle_.Put(lane.TakeRange(block, {block->end() - tail, tail}), 0);
  }
  if (block->idle_head > 0) idle_.Put(lane.Take(block, block->idle_head), 0);
}

void LaneSet::AbsorbIdleNeighbours(Lane& lane, size_t most_blocks) {
  if (lane.lists().empty()) return;
  for (Block* block : BlocksOf(idle_, most_blocks)) {
    // The block is gone if an earlier one has merged with it.
    if (idle_.HasFree(block) &&
        (lane.HasFree(block->left) || lane.HasFree(block->right))) {
      lane.Put(idle_.TakeWhole(block), 0);
    }
  }
}

std::vector<Block*>& LaneSet::BlocksOf(const Lane& lane, size_t most) {
  scratch_.clear();
  lane.lists().ForEachLargest(
      most, [this](Block* block) { scratch_.push_back(block); });
  std::ranges::reverse(scratch_);
  return scratch_;
}

size_t LaneSet::LargestFreeBytes() const {
  size_t largest = idle_.lists().LargestBytes();
  for (const Lane* lane : stocked_) {
    largest = std::max(largest, lane->lists().LargestBytes());
  }
  return largest;
}

}  // namespace blockyard::internal
