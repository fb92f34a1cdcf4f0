#ifndef BLOCKYARD_TRACE_PYTORCH_MODEL_MODEL_H_
#define BLOCKYARD_TRACE_PYTORCH_MODEL_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "base/ids.h"
#include "trace/pytorch_model/pool.h"

namespace blockyard::internal::pytorch_model {

// PyTorch's caching allocator, without and with `expandable_segments:True`.
enum class Mode : uint8_t { kDefault, kExpandable };

struct Usage {
  uint64_t reserved_bytes = 0;
  uint64_t peak_reserved_bytes = 0;
  // Running totals. The default has only segments, and the other only pages.
  uint64_t segments_allocated = 0;
  uint64_t segments_freed = 0;
  uint64_t pages_mapped = 0;
  uint64_t pages_unmapped = 0;
  // Requests that emptied the cache, for which PyTorch waits for the device.
  uint64_t retries = 0;
};

// What PyTorch 2.11 would reserve on one device for the same calls. It holds no
// device memory. The device is taken to be idle, so a freed block is free at
// once, whichever streams were recorded on it. Not thread-safe.
//
// Sizes round up to 512 bytes. Each stream has a pool for blocks of up to 1 MiB
// and one for larger ones, and a request takes the best fit in its own pool.
// With no fit the pool grows, by a segment or by pages. If the limit forbids
// that, the whole cache is emptied and growth is tried once more.
class Model {
 public:
  // A live block, to be freed once.
  struct Block {
    Pool* pool = nullptr;  // Null for 0 bytes.
    Pool::Block span;
  };

  // `limit` acts as set_per_process_memory_fraction does.
  explicit Model(Mode mode, size_t limit = SIZE_MAX)
      : mode_(mode), limit_(limit) {}

  // Nothing if out of memory. `stream` is any number that names the stream.
  // Requires bytes < 2^48.
  std::optional<Block> Allocate(size_t bytes, uint64_t stream);
  void Free(Block block);
  void EmptyCache();

  const Usage& usage() const { return usage_; }
  size_t limit() const { return limit_; }
  void set_limit(size_t bytes) { limit_ = bytes; }

 private:
  // Gives the pool that has grown, or null if the limit forbids it.
  Pool* Grow(uint64_t stream, size_t bytes);

  const Mode mode_;
  size_t limit_;
  std::map<std::pair<uint64_t, SizeKind>, Pool> pools_;
  Usage usage_;
};

}  // namespace blockyard::internal::pytorch_model

#endif  // BLOCKYARD_TRACE_PYTORCH_MODEL_MODEL_H_
