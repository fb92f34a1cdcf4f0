#ifndef BLOCKYARD_TRANSFER_SHARING_EXPORTER_H_
#define BLOCKYARD_TRANSFER_SHARING_EXPORTER_H_

#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "base/range.h"
#include "transfer/sharing/descriptor.h"
#include "transfer/sharing/page_ledger.h"
#include "transfer/sharing/protocol.h"
#include "transfer/sharing/receiver.h"
#include "transfer/sharing/ticket.h"

namespace blockyard::internal {

// Hands the pages under live blocks to processes that show a ticket. The first
// ticket starts a thread. Nothing is kept for each block. Thread-safe.
class Exporter {
 public:
  // `allocator` must outlive the exporter, and have no other. Releasing a page
  // waits up to `patience` for each process that keeps it mapped.
  explicit Exporter(
      const Allocator& allocator,
      std::chrono::milliseconds patience = std::chrono::seconds(2))
      : allocator_(allocator),
        patience_(patience),
        pages_(allocator.driver()) {}
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter();

  // A ticket for the block around `address`, which must be made of pages. The
  // caller keeps the block live until nobody has it open or will open it.
  absl::StatusOr<Ticket> Issue(Address address);
  // Whether another process has open the live block around `address`, or any
  // other block on its pages. CUDA shares segments itself, so they give false.
  absl::StatusOr<bool> IsOpenElsewhere(Address address);

 private:
  struct Client {
    Descriptor requests;
    std::shared_ptr<Receiver> receiver;  // Null until its first request.
  };

  absl::Status Start();
  void Serve();
  // Answers one request. Returns whether to keep the connection.
  bool Answer(Client& client);
  absl::Status Admit(Client& client, const PageRequest& request,
                     Descriptor attached) const;
  absl::Status OfferPages(const Client& client, const PageRequest& request);

  const Allocator& allocator_;
  const std::chrono::milliseconds patience_;
  PageLedger pages_;

  std::mutex start_mutex_;
  // Set once, before the thread starts.
  Sender identity_;
  Descriptor listener_;
  std::pair<Descriptor, Descriptor> stop_;  // The thread watches the second.
  std::thread server_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_EXPORTER_H_
