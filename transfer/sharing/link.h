#ifndef BLOCKYARD_TRANSFER_SHARING_LINK_H_
#define BLOCKYARD_TRANSFER_SHARING_LINK_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "driver/driver.h"
#include "transfer/sharing/descriptor.h"
#include "transfer/sharing/mapping.h"
#include "transfer/sharing/mapping_cache.h"
#include "transfer/sharing/protocol.h"
#include "transfer/sharing/ticket.h"

namespace blockyard::internal {

// A receiver's connections to one sender, and the pages that it has from there
// for one device. A thread answers the sender's recalls whatever the program is
// doing, and drops all that is kept when the sender ends. Thread-safe.
class Link {
 public:
  // `driver` must outlive the link and its mappings.
  static absl::StatusOr<std::shared_ptr<Link>> Open(Driver& driver, int device,
                                                    const Token& socket);
  Link(Driver& driver, int device, Descriptor requests,
       std::pair<Descriptor, Descriptor> recalls);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  bool has_ended() const { return has_ended_; }

  // The ticket's pages, side by side. The sender is asked only for those that
  // are not here yet. The thread must be in relaxed capture mode.
  absl::StatusOr<std::shared_ptr<Mapping>> Map(const Ticket& ticket)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Pages = std::vector<std::shared_ptr<ImportedPage>>;

  // Imports the pages that `request` names, and adds them to `fetched`.
  absl::Status Fetch(PageRequest request, Pages& fetched)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The descriptor of the next page that request `number` asked for. It is not
  // open if this process has no room for another.
  absl::StatusOr<Descriptor> AwaitOffer(uint64_t number)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AnswerRecalls() ABSL_LOCKS_EXCLUDED(mutex_);

  Driver& driver_;
  const int device_;
  std::atomic<bool> has_ended_ = false;

  // A recall waits for this, so it cannot miss a page that is on its way.
  Mutex mutex_;
  Descriptor requests_ ABSL_GUARDED_BY(mutex_);
  Descriptor recalls_ ABSL_GUARDED_BY(mutex_);
  // The other end of recalls_, until the first request takes it along.
  Descriptor senders_end_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_request_ ABSL_GUARDED_BY(mutex_) = 0;
  MappingCache cache_ ABSL_GUARDED_BY(mutex_);

  std::thread thread_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_LINK_H_
