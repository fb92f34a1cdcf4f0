#ifndef BLOCKYARD_TRANSFER_SHARING_IMPORTER_H_
#define BLOCKYARD_TRANSFER_SHARING_IMPORTER_H_

#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/range.h"
#include "driver/driver.h"
#include "transfer/sharing/link.h"
#include "transfer/sharing/mapping.h"
#include "transfer/sharing/ticket.h"

namespace blockyard::internal {

// Maps other processes' blocks into this one. They count towards no stat or
// limit here. Thread-safe.
class Importer {
 public:
  // `driver` must outlive the importer.
  explicit Importer(Driver& driver) : driver_(driver) {}
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  // Gives the block's address here. Its exporter must still be running, and the
  // block live. Only the exporter can tell the latter, and it is not asked if
  // the block's pages are here already.
  absl::StatusOr<Address> Open(const Ticket& ticket, int device);
  // Undoes one Open, once the devices that can reach the block have finished
  // their work. Its pages stay mapped until the exporter recalls them or ends.
  absl::Status Close(Address address);
  // Lets `accessor` reach the blocks opened on `device`, now and later.
  absl::Status AllowPeer(int device, int accessor);
  // Ends the connections and their threads. Open blocks stay mapped.
  void Disconnect();

 private:
  absl::StatusOr<Address> MapAndPublish(const Ticket& ticket, int device);
  absl::StatusOr<std::shared_ptr<Link>> LinkTo(const Sender& sender,
                                               int device);
  // `device` and its peers.
  std::vector<int> AccessorsOf(int device) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Driver& driver_;
  Mutex mutex_;
  // By sender and device.
  std::map<std::pair<Sender, int>, std::shared_ptr<Link>> links_
      ABSL_GUARDED_BY(mutex_);
  // An entry for each Open that is not closed.
  std::multimap<Address, std::shared_ptr<Mapping>> open_
      ABSL_GUARDED_BY(mutex_);
  // Device and accessor.
  std::set<std::pair<int, int>> peers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_IMPORTER_H_
