#include "api/torch/segments.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "api/torch/history.h"
#include "api/torch/pool.h"
#include "api/torch/pool_table.h"
#include "api/torch/settings.h"

namespace blockyard::shim {
namespace {

using caching::SegmentInfo;

size_t AddressOf(const void* ptr) { return reinterpret_cast<size_t>(ptr); }

bool IsMoved(const BlockInfo& block) {
  return block.state != BLOCKYARD_BLOCK_FREE && block.owner_ptr != block.ptr;
}

// Joins the parts of each moved block at the address of the whole.
std::vector<BlockInfo> AsCallersSeeThem(const std::vector<BlockInfo>& parts) {
  std::vector<BlockInfo> blocks;
  std::map<void*, BlockInfo> moved;
  for (const BlockInfo& part : parts) {
    if (!IsMoved(part)) {
      blocks.push_back(part);
    } else if (auto [whole, is_new] = moved.try_emplace(part.owner_ptr, part);
               !is_new) {
      whole->second.bytes += part.bytes;
      whole->second.requested_bytes += part.requested_bytes;
    }
  }
  for (auto& [ptr, block] : moved) {
    block.ptr = block.base = ptr;
    blocks.push_back(block);
  }
  return blocks;
}

SegmentInfo StartSegment(const BlockInfo& block, size_t index) {
  SegmentInfo segment;
  segment.device = static_cast<c10::DeviceIndex>(block.device);
  segment.address = AddressOf(block.ptr);
  segment.is_large = block.is_small == 0;
  segment.is_expandable = block.backing == BLOCKYARD_BACKING_PAGES;
  segment.owner_private_pool_id =
      The<PoolTable>().NameOf(block.device, block.pool);
  // Ranks register their segments together, in this order.
  release::SetRegistrationOrder(segment, Pool::SourceOrder(block.ptr).value_or(
                                             static_cast<int32_t>(index)));
  segment.context_when_allocated = The<History>().StackOfSegment(block.ptr);
  return segment;
}

void AddBlock(SegmentInfo& segment, const BlockInfo& block) {
  caching::BlockInfo& shown = segment.blocks.emplace_back();
  shown.size = block.bytes;
  shown.requested_size = block.requested_bytes;
  shown.allocated = block.state == BLOCKYARD_BLOCK_LIVE;
  shown.active = block.state != BLOCKYARD_BLOCK_FREE;
  segment.total_size += block.bytes;
  if (shown.active) {
    segment.active_size += block.bytes;
    segment.requested_size += block.requested_bytes;
  }
  if (shown.allocated) {
    segment.allocated_size += block.bytes;
    shown.context_when_allocated = The<History>().StackOfBlock(block.ptr);
  }
  if (!segment.is_expandable && segment.stream == nullptr) {
    segment.stream = static_cast<cudaStream_t>(block.stream);
  }
}

std::vector<SegmentInfo> GroupInSegments(const std::vector<BlockInfo>& blocks) {
  std::vector<SegmentInfo> segments;
  const BlockInfo* previous = nullptr;
  for (const BlockInfo& block : blocks) {
    if (previous == nullptr || previous->base != block.base ||
        AddressOf(previous->ptr) + previous->bytes != AddressOf(block.ptr)) {
      segments.push_back(StartSegment(block, segments.size()));
    }
    AddBlock(segments.back(), block);
    previous = &block;
  }
  std::ranges::sort(segments, {}, &SegmentInfo::address);
  return segments;
}

class AddressSet {
 public:
  bool Contains(size_t address) const {
    const auto after = edges_.upper_bound(address);
    return after != edges_.begin() && std::prev(after)->second;
  }

  void Assign(size_t begin, size_t bytes, bool member) {
    const size_t end = begin + bytes;
    const bool beyond = Contains(end);
    edges_.erase(edges_.lower_bound(begin), edges_.upper_bound(end));
    edges_[begin] = member;
    edges_[end] = beyond;
  }

 private:
  // Whether the addresses from each key up to the next are members.
  std::map<size_t, bool> edges_;
};

// The entries that take the memory of a moved block from its homes to its own
// address, for an allocation, or back, for a free. What leaves comes first, so
// the total never exceeds what is reserved.
std::vector<TraceEntry> MoveOf(const History::Entry& entry,
                               const AddressSet& reserved) {
  constexpr size_t kUnit = 512;  // Blocks are rounded to this.
  const bool arrives = entry.shown.action_ == TraceEntry::ALLOC;
  std::vector<TraceEntry> move;
  const auto add = [&](bool maps, size_t address, size_t bytes) {
    TraceEntry& added = move.emplace_back(entry.shown);
    added.action_ = maps ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_UNMAP;
    added.addr_ = address;
    added.size_ = bytes;
    added.stream_ = nullptr;
  };
  for (const auto& [ptr, bytes] : entry.homes) {
    // Host pages come and go with no entry.
    if (reserved.Contains(AddressOf(ptr))) add(!arrives, AddressOf(ptr), bytes);
  }
  add(arrives, entry.shown.addr_,
      (entry.shown.size_ + kUnit - 1) / kUnit * kUnit);
  if (!arrives) std::ranges::reverse(move);
  return move;
}

// PyTorch's viewer replays a trace backwards from the segments, and needs a
// segment around each block at each step. So a moved block is mapped for as
// long as it lives, and its homes are not.
std::vector<TraceEntry> WithMoves(const std::vector<History::Entry>& trace,
                                  const std::vector<BlockInfo>& parts) {
  AddressSet reserved;
  std::set<size_t> pending;  // Moved blocks that are freed, but not yet home.
  for (const BlockInfo& part : parts) {
    reserved.Assign(AddressOf(part.ptr), part.bytes, true);
    if (IsMoved(part) && part.state == BLOCKYARD_BLOCK_PENDING)
      pending.insert(AddressOf(part.owner_ptr));
  }
  std::vector<TraceEntry> shown;  // Newest first.
  const auto show_move = [&](const History::Entry& entry) {
    if (reserved.Contains(entry.shown.addr_)) return;
    const std::vector<TraceEntry> move = MoveOf(entry, reserved);
    shown.insert(shown.end(), move.rbegin(), move.rend());
  };
  for (auto entry = trace.rbegin(); entry != trace.rend(); ++entry) {
    const TraceEntry::Action action = entry->shown.action_;
    const size_t address = entry->shown.addr_;
    if (action == TraceEntry::FREE_COMPLETED && pending.erase(address) == 0)
      show_move(*entry);
    shown.push_back(entry->shown);
    if (action == TraceEntry::ALLOC) {
      show_move(*entry);
    } else if (action == TraceEntry::SEGMENT_ALLOC ||
               action == TraceEntry::SEGMENT_MAP) {
      reserved.Assign(address, entry->shown.size_, false);
    } else if (action == TraceEntry::SEGMENT_FREE ||
               action == TraceEntry::SEGMENT_UNMAP) {
      reserved.Assign(address, entry->shown.size_, true);
    }
  }
  std::ranges::reverse(shown);
  return shown;
}

caching::AllocatorConfigInfo DescribeSettings() {
  const release::Config config = Settings::OfPyTorch();
  caching::AllocatorConfigInfo settings = {};
  settings.garbage_collection_threshold = config.garbage_collection_threshold;
  settings.max_split_size = config.max_split_size;
  settings.pinned_num_register_threads = 1;
  settings.pinned_use_host_register = config.pins_by_registering;
  settings.expandable_segments = Settings::uses_pages();
  settings.last_allocator_settings = config.last_text;
  settings.roundup_power2_divisions.resize(config.rounding_intervals);
  release::SetReusesInCapture(settings, config.reuses_in_capture);
  return settings;
}

}  // namespace

caching::SnapshotInfo TakeSnapshot(int device_count, PoolName pool,
                                   bool with_history) {
  auto& history = The<History>();
  caching::SnapshotInfo snapshot;
  snapshot.config_metadata = DescribeSettings();
  if (with_history) snapshot.external_annotations = history.Annotations();
  for (int device = 0; device < device_count; ++device) {
    const std::vector<BlockInfo> parts = AllBlocks(device);
    if (with_history) {
      snapshot.device_traces.push_back(WithMoves(history.Trace(device), parts));
    }
    size_t active_bytes = 0;
    for (SegmentInfo& segment : GroupInSegments(AsCallersSeeThem(parts))) {
      active_bytes += segment.active_size;
      if (pool == kNoPool || pool == segment.owner_private_pool_id) {
        snapshot.segments.push_back(std::move(segment));
      }
    }
    if (!parts.empty() && history.is_enabled()) {
      history.Note(
          MakeEntry(TraceEntry::SNAPSHOT, device, nullptr, active_bytes));
    }
  }
  return snapshot;
}

}  // namespace blockyard::shim
