#include "allocator/blocks/address_map.h"

#include <cassert>
#include <cstddef>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/format.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"

namespace blockyard::internal {

absl::Status AddressMap::Include(Range range, SizeKind kind) {
  if (range.begin >= kAddressLimit || range.end() > kAddressLimit) {
    return absl::UnimplementedError(SafeFormat(
        "memory at %#x is beyond the 48 address bits that blockyard supports",
        range.begin));
  }
  const ScopedLock lock(mutex_);
  const Address first = RoundDown(range.begin, kGranuleBytes);
  for (Address at = first; at < range.end(); at += kGranuleBytes) {
    if (GranuleOf(at) == nullptr) {
      owned_tables_.push_back(std::make_unique<Table>());
      tables_[at / kTableBytes].store(owned_tables_.back().get());
    }
    Granule& granule = *GranuleOf(at);
    if (kind == kSmall && granule.small.load() == nullptr) {
      owned_slots_.push_back(std::make_unique<Slots>());
      granule.small.store(owned_slots_.back().get());
    }
  }
  // Count the range only now, so that a throw above leaves it excluded.
  for (Address at = first; at < range.end(); at += kGranuleBytes) {
    ++GranuleOf(at)->ranges;
  }
  return absl::OkStatus();
}

void AddressMap::Exclude(Range range) {
  for (Address at = RoundDown(range.begin, kGranuleBytes); at < range.end();
       at += kGranuleBytes) {
    assert(Includes(at));
    --GranuleOf(at)->ranges;
  }
}

bool AddressMap::IncludesAny(Range range) const {
  for (Address at = RoundDown(range.begin, kGranuleBytes); at < range.end();
       at += kGranuleBytes) {
    if (Includes(at)) return true;
  }
  return false;
}

absl::InlinedVector<Block*, 4> AddressMap::Candidates(Address address) const {
  absl::InlinedVector<Block*, 4> found;
  if (!Includes(address)) return found;
  const auto add = [&found](Block* block) {
    if (block != nullptr) found.push_back(block);
    return block != nullptr;
  };
  const Address start = RoundDown(address, kGranuleBytes);
  add(GranuleOf(start)->large.load(kAcquire));
  // A block from a caller's own segment may start in mid-slot, after `address`.
  if (add(LastSmall(address))) add(LastSmall(address - kAlignment));
  const bool after_small = add(LastSmall(start - 1));
  for (Address at = start - kGranuleBytes; Includes(at); at -= kGranuleBytes) {
    if (add(GranuleOf(at)->large.load(kAcquire)) || after_small) break;
  }
  return found;
}

Block* AddressMap::LastSmall(Address last) const {
  const Granule* granule = GranuleOf(last);
  const Slots* slots =
      granule == nullptr ? nullptr : granule->small.load(kAcquire);
  if (slots == nullptr) return nullptr;
  for (size_t count = SlotOf(last) + 1; count > 0; --count) {
    if (Block* block = (*slots)[count - 1].load(kAcquire)) return block;
  }
  return nullptr;
}

}  // namespace blockyard::internal
