#ifndef BLOCKYARD_STATS_DUMP_TERMS_H_
#define BLOCKYARD_STATS_DUMP_TERMS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/ids.h"
#include "base/range.h"
#include "stats/snapshot.h"

// The words and sums that the dumps share.
namespace blockyard::internal {

inline constexpr std::array kBlockStates = {
    BlockState::kLive, BlockState::kPending, BlockState::kFree};

inline const char* NameOf(BlockState state) {
  constexpr std::array kNames = {"live", "pending", "free"};
  return kNames[static_cast<size_t>(state)];
}

inline const char* NameOf(Backing backing) {
  return backing == Backing::kPages ? "pages" : "segments";
}

inline std::string FormatAddress(Address address) {
  return absl::StrCat("0x", absl::Hex(address));
}

class BytesByState {
 public:
  void Add(const BlockSnapshot& block) {
    bytes_[static_cast<size_t>(block.state)] += block.range.bytes;
  }
  uint64_t Get(BlockState state) const {
    return bytes_[static_cast<size_t>(state)];
  }

 private:
  std::array<uint64_t, kBlockStates.size()> bytes_ = {};
};

inline BytesByState SumBlocks(const PoolSnapshot& pool) {
  BytesByState sum;
  for (const SpanSnapshot& span : pool.spans) {
    for (const BlockSnapshot& block : span.blocks) sum.Add(block);
  }
  return sum;
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STATS_DUMP_TERMS_H_
