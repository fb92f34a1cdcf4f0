#ifndef BLOCKYARD_TRANSFER_SHARING_PAGE_LEDGER_H_
#define BLOCKYARD_TRANSFER_SHARING_PAGE_LEDGER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "transfer/sharing/descriptor.h"
#include "transfer/sharing/receiver.h"
#include "transfer/sharing/ticket.h"

namespace blockyard::internal {

// The pages that tickets have named, and who has been lent each. A page is
// recalled from those processes before the driver releases it, so that the
// mappings which they keep never pin it. Thread-safe. Its lock is never held
// while a receiver is waited for.
class PageLedger final : public PageWatcher {
 public:
  // `driver` must outlive the ledger, and have no other watcher.
  explicit PageLedger(Driver& driver);
  PageLedger(const PageLedger&) = delete;
  PageLedger& operator=(const PageLedger&) = delete;
  ~PageLedger() override;

  // Requires that the page is under a live block.
  PageSerial SerialOf(int device, PageHandle page);
  // A descriptor of the page, to be sent to `receiver`.
  absl::StatusOr<std::shared_ptr<const Descriptor>> Lend(
      PageSerial serial, const std::shared_ptr<Receiver>& receiver);
  // Closes the descriptors that Lend has kept.
  void CloseDescriptors();

  // Whether another process has a block open on the page. It asks those that
  // may, and they drop the mappings that they merely keep. One that does not
  // answer counts as having it open.
  bool IsOpenElsewhere(int device, PageHandle page) override;

  void BeforeRelease(int device, PageHandle page) noexcept override;

 private:
  using PageKey = std::pair<int, PageHandle>;
  using Receivers = std::vector<std::weak_ptr<Receiver>>;
  struct Entry {
    PageKey key;
    Receivers receivers;
  };

  Driver& driver_;
  Mutex mutex_;
  uint64_t last_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  // These two have the same pages.
  std::map<PageKey, PageSerial> serials_ ABSL_GUARDED_BY(mutex_);
  std::map<PageSerial, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // Of a few pages that were lent just now. An export is the slowest step, so
  // several receivers of one block share it.
  std::map<PageSerial, std::shared_ptr<const Descriptor>> descriptors_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_PAGE_LEDGER_H_
