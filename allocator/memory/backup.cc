#include "allocator/memory/backup.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "allocator/memory/scrap.h"
#include "allocator/memory/segment_supplier.h"
#include "base/bytes.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

namespace {

class BackupChunks final : public SegmentSupplier {
 public:
  explicit BackupChunks(int device) : device_(device) {}

  absl::StatusOr<Address> Obtain(CountedDriver driver, size_t bytes,
                                 StreamRef /*stream*/) override {
    return driver->AllocateBackup(device_, bytes);
  }
  absl::Status Return(CountedDriver driver, Range segment) override {
    return driver->FreeBackup(device_, segment);
  }

 private:
  const int device_;
};

}  // namespace

absl::Status Backup::ObtainChunk(CountedDriver driver, int device, size_t bytes,
                                 std::list<Scrap>& chunks) {
  auto supplier = std::make_shared<BackupChunks>(device);
  Scrap& chunk = chunks.emplace_back();
  BLOCKYARD_ASSIGN_OR_RETURN(const Address begin,
                             supplier->Obtain(driver, bytes, {}));
  chunk.segment = {begin, bytes};
  chunk.supplier = std::move(supplier);
  return absl::OkStatus();
}

std::vector<Backup::Copy> Backup::LayOut(absl::Span<const Range> ranges,
                                         absl::Span<const Range> chunks) {
  std::vector<Copy> copies;
  Range room;
  for (Range left : ranges) {
    while (left.bytes > 0) {
      if (room.bytes == 0) {
        assert(!chunks.empty());
        room = chunks.front();
        chunks.remove_prefix(1);
      }
      const size_t bytes = std::min(left.bytes, room.bytes);
      copies.push_back({.device = {left.begin, bytes}, .host = room.begin});
      left = {left.begin + bytes, left.bytes - bytes};
      room = {room.begin + bytes, room.bytes - bytes};
    }
  }
  return copies;
}

std::vector<Range> Backup::Chunks() const {
  std::vector<Range> chunks;
  for (const Scrap& chunk : chunks_) chunks.push_back(chunk.segment);
  return chunks;
}

void Backup::Keep(std::list<Scrap>& added, std::vector<Copy> copies) noexcept {
  for (const Scrap& chunk : added)
    context_.counters.backup_bytes += chunk.segment.bytes;
  chunks_.splice(chunks_.end(), added);
  size_t bytes = 0;
  for (const Copy& copy : copies) bytes += copy.device.bytes;
  KeepFirst(bytes);
  copies_ = std::move(copies);
}

std::vector<Backup::Copy> Backup::CopiesOf(
    absl::Span<const Range> ranges) const {
  std::vector<Copy> found;
  for (const auto& [device, host] : copies_) {
    for (const Range* range =
             std::ranges::upper_bound(ranges, device.begin, {}, &Range::end);
         range != ranges.end() && range->begin < device.end(); ++range) {
      const Range part = Intersection(*range, device);
      found.push_back({part, host + (part.begin - device.begin)});
    }
  }
  return found;
}

void Backup::KeepFirst(size_t bytes) noexcept {
  copies_.clear();
  auto first_spare = chunks_.begin();
  for (; bytes > 0; ++first_spare)
    bytes = Excess(bytes, first_spare->segment.bytes);
  std::list<Scrap> spare;
  spare.splice(spare.end(), chunks_, first_spare, chunks_.end());
  for (const Scrap& chunk : spare)
    context_.counters.backup_bytes -= chunk.segment.bytes;
  context_.releases.Add(spare);
}

}  // namespace blockyard::internal
