#ifndef BLOCKYARD_ALLOCATOR_MEMORY_BACKUP_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_BACKUP_H_

#include <cstddef>
#include <list>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "allocator/memory/memory_context.h"
#include "allocator/memory/scrap.h"
#include "base/range.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

// The pinned host memory that keeps a paused pool's contents. Pinning takes
// several times as long as copying, so it stays for the pool's next pause.
class Backup {
 public:
  struct Copy {
    Range device;
    Address host = 0;
  };

  explicit Backup(MemoryContext& context) : context_(context) {}
  Backup(const Backup&) = delete;
  Backup& operator=(const Backup&) = delete;
  ~Backup() { Drop(); }

  // Gets a chunk, as scrap, so that it can always be given back. Needs no lock.
  static absl::Status ObtainChunk(CountedDriver driver, int device,
                                  size_t bytes, std::list<Scrap>& chunks);
  // Lays `ranges` end to end in `chunks`, which must be large enough.
  static std::vector<Copy> LayOut(absl::Span<const Range> ranges,
                                  absl::Span<const Range> chunks);

  std::vector<Range> Chunks() const;
  // Takes over `added`, and notes that `copies` have been made. Chunks that
  // they have no need of become scrap.
  void Keep(std::list<Scrap>& added, std::vector<Copy> copies) noexcept;
  // The parts of those copies that lie in `ranges`, which are in address order.
  std::vector<Copy> CopiesOf(absl::Span<const Range> ranges) const;
  // Makes scrap of it all.
  void Drop() noexcept { KeepFirst(0); }

 private:
  void KeepFirst(size_t bytes) noexcept;

  MemoryContext& context_;
  std::list<Scrap> chunks_;
  std::vector<Copy> copies_;  // In the order of their device addresses.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_BACKUP_H_
