#ifndef BLOCKYARD_TRANSFER_SHARING_IMPORTER_H_
#define BLOCKYARD_TRANSFER_SHARING_IMPORTER_H_

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/types.h"
#include "base/mutex.h"
#include "base/range.h"
#include "driver/driver.h"
#include "transfer/sharing/protocol.h"

namespace blockyard::internal {

// Maps other processes' blocks into this one. They count towards no stat or
// limit here. Thread-safe.
class Importer {
 public:
  // `driver` must outlive the importer.
  explicit Importer(Driver& driver) : driver_(driver) {}
  Importer(const Importer&) = delete;
  Importer& operator=(const Importer&) = delete;

  // Gives the block's address here. Its exporter must still be running.
  absl::StatusOr<Address> Open(const Ticket& ticket, int device);
  // Waits for the devices that can reach the block, then unmaps it.
  absl::Status Close(Address address);
  // Lets `accessor` reach the blocks opened on `device`, now and later.
  absl::Status AllowPeer(int device, int accessor);

 private:
  struct Mapping {
    int device = 0;
    Range addresses;
    std::vector<MappedPage> pages;
  };

  absl::Status FetchPages(const Ticket& ticket, Mapping& mapping);
  // Opens the mapping to its devices, and lists it under `address`.
  absl::Status Publish(Address address, const Mapping& mapping);
  absl::Status Unmap(const Mapping& mapping);
  // `device` and its peers.
  std::vector<int> AccessorsOf(int device) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Driver& driver_;
  Mutex mutex_;
  std::map<Address, Mapping> mappings_ ABSL_GUARDED_BY(mutex_);
  // Device and accessor.
  std::set<std::pair<int, int>> peers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_IMPORTER_H_
