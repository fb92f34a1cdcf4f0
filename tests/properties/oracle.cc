#include "tests/properties/oracle.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "stats/counters.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

absl::Status Equal(const char* what, uint64_t actual, uint64_t expected) {
  if (actual == expected) return absl::OkStatus();
  return absl::InternalError(
      absl::StrFormat("%s: %d, but should be %d", what, actual, expected));
}

absl::Status AtMost(const char* what, uint64_t actual, uint64_t most) {
  if (actual <= most) return absl::OkStatus();
  return absl::InternalError(
      absl::StrFormat("%s: %d, but should be at most %d", what, actual, most));
}

// The sums of a snapshot.
struct Tally {
  absl::Status Add(const SpanSnapshot& span, bool is_paused) {
    Address at = span.range.begin;
    for (const BlockSnapshot& block : span.blocks) {
      BLOCKYARD_RETURN_IF_ERROR(
          Equal("a block's start", block.range.begin, at));
      at = block.range.end();
      bytes[block.state] += block.range.bytes;
      if (block.state == BlockState::kFree && !is_paused)
        free_on_device += block.range.bytes - block.spilled_bytes;
      if (block.state == BlockState::kLive) {
        requested[block.owner] += block.requested_bytes;
      }
    }
    reserved += span.range.bytes;
    return Equal("a span's end", span.range.end(), at);
  }

  size_t reserved = 0;
  size_t free_on_device = 0;
  std::map<BlockState, size_t> bytes;
  std::map<Address, size_t> requested;
};

}  // namespace

absl::Status Oracle::Admit(Range block) {
  BLOCKYARD_RETURN_IF_ERROR(Equal("misalignment", block.begin % 512, 0));
  size_t mapped = 0;
  for (const Range part : driver_.PhysicalRanges(block)) {
    const auto after = physical_ends_.lower_bound(part.end());
    if (after != physical_ends_.begin() &&
        std::prev(after)->second > part.begin) {
      return absl::InternalError("two live blocks share physical bytes");
    }
    physical_ends_[part.begin] = part.end();
    mapped += part.bytes;
  }
  return Equal("a block's mapped bytes", mapped, block.bytes);
}

void Oracle::Dismiss(Range block) {
  for (const Range part : driver_.PhysicalRanges(block)) {
    physical_ends_.erase(part.begin);
  }
}

absl::Status Oracle::CheckLimits() {
  for (const auto& [device, limit] : model_.limits) {
    const size_t grown_to = driver_.ledger().TakeGrowth(device);
    if (!IsExact()) continue;
    BLOCKYARD_RETURN_IF_ERROR(AtMost("memory taken", grown_to, limit));
  }
  return absl::OkStatus();
}

absl::Status Oracle::CheckCounters(const Allocator& allocator, int device) {
  size_t blocks = 0;
  size_t requested = 0;
  size_t rounded = 0;
  for (const ModelBlock& block : model_.blocks) {
    if (block.device != device) continue;
    ++blocks;
    requested += block.range.bytes;
    rounded += RoundUp(block.usable().bytes, 512);
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const Counters counters, allocator.Stats(device));
  const size_t allocated = counters.allocated_bytes.current();
  const size_t active = counters.active_bytes.current();
  const size_t reserved = counters.reserved_bytes.current();
  absl::Status status = Equal("blocks", counters.blocks.current(), blocks);
  status.Update(
      Equal("requested bytes", counters.requested_bytes.current(), requested));
  // A block that is kept whole may be larger than was asked.
  const bool splits_all = allocator.options().max_split_size == SIZE_MAX;
  status.Update((splits_all ? Equal : AtMost)("rounded bytes against allocated",
                                              rounded, allocated));
  status.Update(Equal("active bytes", active,
                      allocated + counters.pending_bytes.current()));
  const size_t spilled = counters.spilled_bytes.current();
  status.Update(AtMost("active bytes against those held", active,
                       reserved + counters.spilled_live_bytes +
                           counters.paused_bytes.current()));
  status.Update(
      AtMost("spilled live bytes", counters.spilled_live_bytes, spilled));
  if (IsExact() && device != kHostDevice)
    status.Update(Equal("spilled bytes", spilled,
                        driver_.ledger().bytes(SpillOf(device))));
  if (IsExact()) {
    status.Update(
        Equal("reserved bytes", reserved, driver_.ledger().bytes(device)));
  }
  return status;
}

absl::Status Oracle::CheckSnapshot(const Allocator& allocator, int device) {
  BLOCKYARD_ASSIGN_OR_RETURN(const DeviceSnapshot snapshot,
                             allocator.TakeSnapshot(device));
  Tally tally;
  for (const PoolSnapshot& pool : snapshot.pools) {
    for (const SpanSnapshot& span : pool.spans) {
      BLOCKYARD_RETURN_IF_ERROR(tally.Add(span, pool.paused));
    }
  }
  const Counters& counters = snapshot.counters;
  absl::Status status = (IsExact() ? Equal : AtMost)(
      "the snapshot's bytes", tally.reserved,
      counters.reserved_bytes.current() + counters.spilled_bytes.current() +
          counters.paused_bytes.current());
  status.Update((IsExact() ? Equal : AtMost)(
      "the snapshot's free bytes", tally.free_on_device, counters.free_bytes));
  status.Update(Equal("the snapshot's live bytes",
                      tally.bytes[BlockState::kLive],
                      counters.allocated_bytes.current()));
  status.Update(Equal("the snapshot's pending bytes",
                      tally.bytes[BlockState::kPending],
                      counters.pending_bytes.current()));
  status.Update(Equal("the snapshot's live blocks", tally.requested.size(),
                      counters.blocks.current()));
  for (const ModelBlock& block : model_.blocks) {
    if (block.device != device) continue;
    status.Update(Equal("a block's size in the snapshot",
                        tally.requested[block.range.begin], block.range.bytes));
  }
  return status;
}

absl::Status Oracle::CheckLookups(const Allocator& allocator) {
  for (const ModelBlock& block : model_.blocks) {
    const Range range = block.range;
    const Address inside = range.begin + (block.word * 7919ULL % range.bytes);
    const BlockInfo found = allocator.FindBlock(inside).value_or(BlockInfo{});
    BLOCKYARD_RETURN_IF_ERROR(
        Equal("the block around an address", found.range.begin, range.begin));
    BLOCKYARD_ASSIGN_OR_RETURN(const Range base,
                               allocator.BaseAllocation(range.end() - 1));
    BLOCKYARD_RETURN_IF_ERROR(
        AtMost("a base's start", base.begin, range.begin));
    BLOCKYARD_RETURN_IF_ERROR(AtMost("a block's end", range.end(), base.end()));
  }
  return absl::OkStatus();
}

absl::Status Oracle::CheckRefusal(int device, size_t bytes) {
  if (!IsExact()) return absl::OkStatus();
  size_t room = model_.limits.at(device);
  if (device != kHostDevice) {
    BLOCKYARD_ASSIGN_OR_RETURN(const MemoryInfo memory,
                               driver_.QueryMemory(device));
    room = std::min(room, driver_.ledger().bytes(device) + memory.free_bytes);
  }
  const size_t held = HeldBytes(device);
  if (held + RoundUp(bytes, 2 * kMiB) > room) return absl::OkStatus();
  return absl::InternalError(absl::StrFormat(
      "%d bytes were refused, though only %d of %d are held (%d reserved)",
      bytes, held, room, driver_.ledger().bytes(device)));
}

absl::Status Oracle::CheckTrimmed(const Allocator& allocator, int device,
                                  size_t keep_bytes) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Counters counters, allocator.Stats(device));
  const size_t live =
      Excess(counters.allocated_bytes.current(), counters.spilled_live_bytes);
  // Of the spilled bytes in use, those that are pending are not live.
  const size_t unsure = std::min<size_t>(counters.spilled_live_bytes,
                                         counters.pending_bytes.current());
  return AtMost("bytes left after trimming the cache",
                driver_.ledger().bytes(device),
                std::max(HeldBytes(device), live + unsure + keep_bytes));
}

absl::Status Oracle::CheckEmptied(int device) {
  if (device != kHostDevice) {
    BLOCKYARD_RETURN_IF_ERROR(AtMost("host pages left after emptying the cache",
                                     driver_.ledger().bytes(SpillOf(device)),
                                     HeldBytes(SpillOf(device))));
  }
  return AtMost("bytes left after emptying the cache",
                driver_.ledger().bytes(device), HeldBytes(device));
}

size_t Oracle::HeldBytes(int device) {
  std::vector<Range> ranges;
  ranges.reserve(model_.blocks.size());
  for (const ModelBlock& block : model_.blocks)
    ranges.push_back(block.usable());
  for (const ModelGraph& graph : model_.graphs) {
    ranges.insert(ranges.end(), graph.recorded.begin(), graph.recorded.end());
  }
  return driver_.ledger().HeldBytes(device, ranges);
}

}  // namespace blockyard::internal
