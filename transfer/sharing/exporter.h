#ifndef BLOCKYARD_TRANSFER_SHARING_EXPORTER_H_
#define BLOCKYARD_TRANSFER_SHARING_EXPORTER_H_

#include <atomic>
#include <mutex>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/types.h"
#include "base/range.h"
#include "transfer/sharing/channel.h"
#include "transfer/sharing/protocol.h"

namespace blockyard::internal {

// Hands the pages under live blocks to processes that show a ticket. The first
// ticket starts a thread. Nothing is kept for each block. Thread-safe.
class Exporter {
 public:
  // `allocator` must outlive the exporter.
  explicit Exporter(const Allocator& allocator) : allocator_(allocator) {}
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter();

  // A ticket for the block around `address`, which must be made of pages. The
  // caller keeps the block live while anyone has it mapped.
  absl::StatusOr<Ticket> Issue(Address address);

 private:
  absl::Status Start();
  void Serve() const;
  absl::Status OfferPages(const Descriptor& connection) const;
  // The block that `ticket` is for, if this exporter issued it and it is live.
  absl::StatusOr<BlockInfo> Honour(const Ticket& ticket) const;

  const Allocator& allocator_;
  std::atomic<bool> stopping_ = false;

  std::mutex start_mutex_;
  // Set once, before the thread starts.
  Token socket_ = {};
  Token secret_ = {};
  Descriptor listener_;
  std::thread server_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_EXPORTER_H_
