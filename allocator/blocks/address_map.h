#ifndef BLOCKYARD_ALLOCATOR_BLOCKS_ADDRESS_MAP_H_
#define BLOCKYARD_ALLOCATOR_BLOCKS_ADDRESS_MAP_H_

#include <array>
#include <atomic>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "allocator/blocks/block.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"

namespace blockyard::internal {

// Finds a live block, of any heap, from its address, with no lock and no host
// allocation. What it returns may be stale: check it under the heap's lock.
//
// Addresses are cut into granules of 1 MiB. At most one large block starts in
// each, and one that holds small blocks has a slot for every 512 bytes.
class AddressMap {
 public:
  // Prepares for blocks of `kind` in `range`, until it is excluded again.
  absl::Status Include(Range range, SizeKind kind);
  void Exclude(Range range);
  // Whether `address` is in, or within a granule of, an included range.
  bool Includes(Address address) const {
    const Granule* granule = GranuleOf(address);
    return granule != nullptr && granule->ranges.load(kRelaxed) > 0;
  }
  bool IncludesAny(Range range) const;

  // `address` must be included for `kind`. A null `block` erases.
  void Set(Address address, SizeKind kind, Block* block) {
    assert(Includes(address));
    Granule& granule = *GranuleOf(address);
    assert(kind == kLarge || granule.small.load(kRelaxed) != nullptr);
    std::atomic<Block*>& slot =
        kind == kLarge ? granule.large
                       : (*granule.small.load(kAcquire))[SlotOf(address)];
    slot.store(block, std::memory_order_release);
  }

  // The live block that starts at `address`. If there is none, this gives null
  // or some other block.
  Block* Find(Address address) const {
    const Granule* granule = GranuleOf(address);
    if (granule == nullptr) return nullptr;
    if (const Slots* slots = granule->small.load(kAcquire)) {
      if (Block* block = (*slots)[SlotOf(address)].load(kAcquire)) return block;
    }
    return granule->large.load(kAcquire);
  }

  // The block that was last found around an inner pointer near `address`.
  Block* Hint(Address address) const {
    const Granule* granule = GranuleOf(address);
    return granule == nullptr ? nullptr : granule->hint.load(kAcquire);
  }
  void SetHint(Address address, Block* block) {
    GranuleOf(address)->hint.store(block, std::memory_order_release);
  }

  // A few blocks, one of which is the live block around `address` if there is
  // such a block.
  absl::InlinedVector<Block*, 4> Candidates(Address address) const;

 private:
  static constexpr auto kAcquire = std::memory_order_acquire;
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr size_t kGranuleBytes = kMaxSmallBytes;
  static constexpr size_t kSlotsPerGranule = kGranuleBytes / kAlignment;
  static constexpr size_t kGranulesPerTable = size_t{1} << 13;
  static constexpr size_t kTableBytes = kGranulesPerTable * kGranuleBytes;
  static constexpr size_t kAddressLimit = size_t{1} << 48;

  using Slots = std::array<std::atomic<Block*>, kSlotsPerGranule>;
  struct Granule {
    std::atomic<Block*> large = nullptr;
    std::atomic<Slots*> small = nullptr;
    std::atomic<Block*> hint = nullptr;
    std::atomic<uint32_t> ranges = 0;  // The included ones that touch it.
  };
  using Table = std::array<Granule, kGranulesPerTable>;

  static size_t SlotOf(Address address) {
    return address / kAlignment % kSlotsPerGranule;
  }
  Granule* GranuleOf(Address address) const {
    if (address >= kAddressLimit) return nullptr;
    Table* table = tables_[address / kTableBytes].load(kAcquire);
    if (table == nullptr) return nullptr;
    return &(*table)[address / kGranuleBytes % kGranulesPerTable];
  }
  // The nearest small block that starts at or before `last` in its granule.
  Block* LastSmall(Address last) const;

  std::array<std::atomic<Table*>, kAddressLimit / kTableBytes> tables_ = {};

  // Tables and slots stay until the end, as readers take no lock.
  Mutex mutex_;
  std::vector<std::unique_ptr<Table>> owned_tables_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<Slots>> owned_slots_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_BLOCKS_ADDRESS_MAP_H_
