#include "allocator/reuse/capture_joins.h"

#include <algorithm>
#include <cassert>
#include <new>
#include <optional>
#include <unordered_set>
#include <utility>

#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/timeline.h"

namespace blockyard::internal {

std::optional<CaptureJoins::Nodes> CaptureJoins::LastUses(
    const Block& block, const Timeline& graph) noexcept try {
  assert(block.is_live());
  Nodes nodes;
  for (const Timeline* use : block.uses) {
    // The handle of any other stream may be dead.
    if (use->kind != Timeline::Kind::kKnown) return std::nullopt;
    const absl::StatusOr<CaptureFront> front =
        driver_->QueryCaptureFront(use->stream);
    if (!front.ok() || front->id != graph.id) return std::nullopt;
    nodes.insert(nodes.end(), front->nodes.begin(), front->nodes.end());
  }
  return nodes;
} catch (const std::bad_alloc&) {
  return std::nullopt;
}

void CaptureJoins::Add(Block* block, const Timeline& graph,
                       Nodes last_uses) noexcept try {
  assert(block->state == Block::State::kPending);
  if (!captures_.contains(&graph)) {
    std::erase_if(captures_, [this](const auto& earlier) {
      return !streams_.IsCapturing(*earlier.first);
    });
  }
  captures_[&graph][block->lane->timeline()].waiting.push_back(
      {block, block->freed_at, std::move(last_uses)});
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
}

void CaptureJoins::Collect(const Timeline& graph, const Timeline& stream,
                           StreamRef handle) {
  const auto capture = captures_.find(&graph);
  if (capture == captures_.end()) return;
  Branch& branch = capture->second[&stream];
  if (branch.waiting.empty()) return;
  CatchUp(handle, branch.passed);

  const auto is_pending = [](const Waiting& waiting) {
    return waiting.block->state == Block::State::kPending &&
           waiting.block->freed_at == waiting.freed_at;
  };
  const auto is_passed = [&branch](GraphNode node) {
    return branch.passed.contains(node);
  };
  for (const Waiting& waiting : branch.waiting) {
    if (is_pending(waiting) &&
        std::ranges::all_of(waiting.last_uses, is_passed))
      pending_.ReturnInCapture(waiting.block);
  }
  std::erase_if(branch.waiting,
                [&](const Waiting& waiting) { return !is_pending(waiting); });
}

void CaptureJoins::CatchUp(StreamRef stream,
                           std::unordered_set<GraphNode>& passed) {
  Nodes to_visit =
      driver_->QueryCaptureFront(stream).value_or(CaptureFront()).nodes;
  while (!to_visit.empty()) {
    const GraphNode node = to_visit.back();
    to_visit.pop_back();
    if (!passed.insert(node).second) continue;
    const Nodes before =
        driver_->NodesBefore(stream.device, node).value_or(Nodes());
    to_visit.insert(to_visit.end(), before.begin(), before.end());
  }
}

}  // namespace blockyard::internal
