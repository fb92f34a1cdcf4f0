#include "trace/pytorch_model/model.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "base/bytes.h"
#include "base/ids.h"
#include "trace/pytorch_model/pool.h"

namespace blockyard::internal::pytorch_model {
namespace {

constexpr size_t kBlockMultiple = 512;
constexpr size_t kLargestSmallBlock = kMiB;
// From this size on, a block gets a segment of its own.
constexpr size_t kSmallestLoneBlock = 10 * kMiB;
constexpr size_t kSegmentMultiple = 2 * kMiB;

SizeKind PoolKind(size_t bytes) {
  return bytes <= kLargestSmallBlock ? kSmall : kLarge;
}

// Also the size of a segment that blocks share.
size_t PageBytes(SizeKind kind) {
  return kind == kSmall ? 2 * kMiB : 20 * kMiB;
}

size_t SegmentBytes(size_t bytes) {
  return bytes < kSmallestLoneBlock ? PageBytes(PoolKind(bytes))
                                    : RoundUp(bytes, kSegmentMultiple);
}

}  // namespace

std::optional<Model::Block> Model::Allocate(size_t bytes, uint64_t stream) {
  if (bytes == 0) return Block();
  bytes = RoundUp(bytes, kBlockMultiple);
  const SizeKind kind = PoolKind(bytes);
  const size_t least_remainder = mode_ == Mode::kDefault && kind == kLarge
                                     ? kLargestSmallBlock + kBlockMultiple
                                     : kBlockMultiple;
  Pool* pool = &pools_[{stream, kind}];
  if (const auto span = pool->Take(bytes, least_remainder)) {
    return Block{pool, *span};
  }
  pool = Grow(stream, bytes);
  if (pool == nullptr) {
    ++usage_.retries;
    EmptyCache();
    pool = Grow(stream, bytes);
    if (pool == nullptr) return std::nullopt;
  }
  return Block{pool, *pool->Take(bytes, least_remainder)};
}

void Model::Free(Block block) {
  if (block.pool != nullptr) block.pool->Free(block.span);
}

void Model::EmptyCache() {
  for (auto& [key, pool] : pools_) {
    if (mode_ == Mode::kDefault) {
      const Pool::Released released = pool.ReleaseFreeSegments();
      usage_.segments_freed += released.segments;
      usage_.reserved_bytes -= released.bytes;
    } else {
      const size_t page_bytes = PageBytes(key.second);
      const size_t pages = pool.UnmapFreePages(page_bytes);
      usage_.pages_unmapped += pages;
      usage_.reserved_bytes -= pages * page_bytes;
    }
  }
  // A long job may go through any number of streams.
  std::erase_if(pools_, [](const auto& entry) { return entry.second.empty(); });
}

Pool* Model::Grow(uint64_t stream, size_t bytes) {
  // PyTorch tests the limit with a segment's size even when it maps pages. So
  // it may refuse pages that would fit, or pass the limit by most of a page.
  const size_t segment_bytes = SegmentBytes(bytes);
  if (usage_.reserved_bytes + segment_bytes > limit_) return nullptr;
  Pool& pool = pools_[{stream, PoolKind(bytes)}];
  if (mode_ == Mode::kDefault) {
    pool.AddSegment(segment_bytes);
    ++usage_.segments_allocated;
    usage_.reserved_bytes += segment_bytes;
  } else {
    const size_t page_bytes = PageBytes(PoolKind(bytes));
    const size_t pages = pool.MapPages(bytes, page_bytes);
    usage_.pages_mapped += pages;
    usage_.reserved_bytes += pages * page_bytes;
  }
  usage_.peak_reserved_bytes =
      std::max(usage_.peak_reserved_bytes, usage_.reserved_bytes);
  return &pool;
}

}  // namespace blockyard::internal::pytorch_model
