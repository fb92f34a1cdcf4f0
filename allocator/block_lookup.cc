#include "allocator/block_lookup.h"

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/address_map.h"
#include "allocator/blocks/block.h"
#include "allocator/heap/heap.h"
#include "allocator/heap_table.h"
#include "allocator/types.h"
#include "base/format.h"
#include "base/range.h"
#include "base/status_macros.h"

namespace blockyard::internal {

std::optional<FoundBlock> SearchForBlock(AddressMap& addresses,
                                         Address address) {
  const auto check = [address](Block* block) -> std::optional<FoundBlock> {
    const std::optional<BlockInfo> info = block->heap->InfoOf(block, address);
    if (!info.has_value()) return std::nullopt;
    return FoundBlock{.block = block, .info = *info};
  };
  for (Block* block : {addresses.Find(address), addresses.Hint(address)}) {
    if (block == nullptr) continue;
    if (std::optional<FoundBlock> found = check(block)) return found;
  }
  for (Block* block : addresses.Candidates(address)) {
    if (std::optional<FoundBlock> found = check(block)) {
      addresses.SetHint(address, block);
      return found;
    }
  }
  return std::nullopt;
}

absl::StatusOr<FoundBlock> LocateBlock(HeapTable& heaps, Address address) {
  BLOCKYARD_RETURN_IF_ERROR(heaps.CheckProcess());
  AddressMap& addresses = heaps.services().addresses;
  if (std::optional<FoundBlock> found = SearchForBlock(addresses, address))
    return *found;
  if (addresses.Includes(address)) return NotLiveError(address);
  return absl::NotFoundError(SafeFormat(
      "%#x is a foreign pointer: it is in no memory that blockyard holds",
      address));
}

absl::Status ExplainBadFree(HeapTable& heaps, Address address) {
  BLOCKYARD_ASSIGN_OR_RETURN(const FoundBlock found,
                             LocateBlock(heaps, address));
  const Address begin = found.info.range.begin;
  if (begin == address) return NotLiveError(address);
  return absl::NotFoundError(SafeFormat(
      "cannot free %#x: it points %d bytes into the live block at %#x", address,
      address - begin, begin));
}

}  // namespace blockyard::internal
