#include "driver/simulated/address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "driver/simulated/simulated_types.h"

namespace blockyard::internal::simulated {
namespace {

constexpr size_t kAlignment = SimulatedOptions::kPageGranularity;
constexpr size_t kMinChunkBytes = kGiB;
constexpr Range kInventedAddresses = {size_t{1} << 47, size_t{1} << 47};

absl::Status OutOfAddresses(size_t bytes) {
  return absl::ResourceExhaustedError(
      absl::StrCat("no room for ", bytes, " bytes of addresses"));
}

}  // namespace

AddressSpace::~AddressSpace() {
  if (kind_ == Kind::kInvented) return;
  for (const auto& [begin, bytes] : chunks_) munmap(ToPointer(begin), bytes);
}

absl::StatusOr<Address> AddressSpace::Allocate(size_t bytes) {
  if (bytes > kInventedAddresses.bytes) return OutOfAddresses(bytes);
  bytes = RoundUp(bytes, kAlignment);
  if (holes_by_size_.lower_bound({bytes, 0}) == holes_by_size_.end()) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Range chunk,
                               TakeChunk(std::max(bytes, kMinChunkBytes)));
    chunks_[chunk.begin] = chunk.bytes;
    Free(chunk);
  }
  const auto [hole_bytes, begin] = *holes_by_size_.lower_bound({bytes, 0});
  RemoveHole({begin, hole_bytes});
  if (hole_bytes > bytes) AddHole({begin + bytes, hole_bytes - bytes});
  return begin;
}

void AddressSpace::Free(Range range) {
  range.bytes = RoundUp(range.bytes, kAlignment);
  if (const auto next = holes_.find(range.end()); next != holes_.end()) {
    range.bytes += next->second;
    RemoveHole({next->first, next->second});
  }
  if (const auto next = holes_.upper_bound(range.begin);
      next != holes_.begin()) {
    const Range before = {std::prev(next)->first, std::prev(next)->second};
    if (before.end() == range.begin) {
      RemoveHole(before);
      range = {before.begin, before.bytes + range.bytes};
    }
  }
  AddHole(range);
}

absl::Status AddressSpace::Reset(Range range) const {
  if (kind_ != Kind::kInvented && MapBlank(range, MAP_FIXED) == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, "cannot unmap simulated memory");
  }
  return absl::OkStatus();
}

bool AddressSpace::Owns(Address address) const {
  const auto next = chunks_.upper_bound(address);
  if (next == chunks_.begin()) return false;
  const auto& [begin, bytes] = *std::prev(next);
  return Range{begin, bytes}.Contains(address);
}

absl::StatusOr<Range> AddressSpace::TakeChunk(size_t bytes) {
  if (kind_ == Kind::kInvented) {
    if (!chunks_.empty()) return OutOfAddresses(bytes);
    return kInventedAddresses;
  }
  void* const memory = MapBlank({0, bytes + kAlignment}, 0);
  if (memory == MAP_FAILED) return OutOfAddresses(bytes);
  // The kernel goes downwards, so the highest fit adjoins the chunk before.
  const Range padded = {ToAddress(memory), bytes + kAlignment};
  const Range chunk = {RoundDown(padded.end(), kAlignment) - bytes, bytes};
  munmap(memory, chunk.begin - padded.begin);
  if (chunk.end() < padded.end()) {
    munmap(ToPointer(chunk.end()), padded.end() - chunk.end());
  }
  return chunk;
}

void* AddressSpace::MapBlank(Range range, int flags) const {
  return mmap(ToPointer(range.begin), range.bytes,
              kind_ == Kind::kUsable ? PROT_READ | PROT_WRITE : PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

void AddressSpace::AddHole(Range hole) {
  holes_[hole.begin] = hole.bytes;
  holes_by_size_.emplace(hole.bytes, hole.begin);
}

void AddressSpace::RemoveHole(Range hole) {
  holes_.erase(hole.begin);
  holes_by_size_.erase({hole.bytes, hole.begin});
}

}  // namespace blockyard::internal::simulated
