#include "driver/touched_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "base/host_memory.h"
#include "base/range.h"
#include "base/status_macros.h"

namespace blockyard::internal {

namespace {

constexpr size_t kMostThreads = 16;
constexpr size_t kLeastBytesPerThread = 32 * kMiB;

void Touch(Range range) {
  const auto step = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* const bytes = static_cast<volatile char*>(ToPointer(range.begin));
  for (size_t offset = 0; offset < range.bytes; offset += step)
    bytes[offset] = 0;
}

}  // namespace

absl::StatusOr<Range> MapTouchedMemory(size_t bytes) {
  BLOCKYARD_RETURN_IF_ERROR(CheckHostCanSpare(bytes));
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return absl::ErrnoToStatus(errno, "cannot map host memory");
  const Range range = {ToAddress(memory), bytes};
  absl::Cleanup unmap = [range] { UnmapTouchedMemory(range); };
  // A forked child would copy pinned pages at once. Both are only advice.
  madvise(memory, bytes, MADV_DONTFORK);
  madvise(memory, bytes, MADV_HUGEPAGE);

  const size_t count =
      std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  const size_t share = RoundUp((bytes / count) + 1, kLeastBytesPerThread);
  std::vector<std::jthread> threads;
  for (Address at = range.begin; at < range.end(); at += share)
    threads.emplace_back(Touch, Intersection({at, share}, range));
  std::move(unmap).Cancel();
  return range;
}

void UnmapTouchedMemory(Range range) {
  munmap(ToPointer(range.begin), range.bytes);
}

}  // namespace blockyard::internal
