#include "transfer/sharing/page_ledger.h"

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "transfer/sharing/protocol.h"

namespace blockyard::internal {
namespace {

// A small part of the 1,024 files that a process may usually have open.
constexpr size_t kMostDescriptors = 64;

// Returns whether any of them still has the page.
bool RecallFrom(const std::vector<std::weak_ptr<Receiver>>& receivers,
                PageRecall recall) {
  bool is_open = false;
  for (const std::weak_ptr<Receiver>& known : receivers) {
    const std::shared_ptr<Receiver> receiver = known.lock();
    if (receiver != nullptr && receiver->Recall(recall)) is_open = true;
  }
  return is_open;
}

}  // namespace

PageLedger::PageLedger(Driver& driver) : driver_(driver) {
  driver_.WatchPages(this);
}

PageLedger::~PageLedger() { driver_.WatchPages(nullptr); }

PageSerial PageLedger::SerialOf(int device, PageHandle page) {
  const PageKey key = {device, page};
  const ScopedLock lock(mutex_);
  if (const auto known = serials_.find(key); known != serials_.end()) {
    return known->second;
  }
  const PageSerial serial{++last_serial_};
  entries_.emplace(serial, Entry{key});
  serials_.emplace(key, serial);
  return serial;
}

// The lock keeps the page from being released, and its handle from becoming
// another page's, while it is exported.
absl::StatusOr<std::shared_ptr<const Descriptor>> PageLedger::Lend(
    PageSerial serial, const std::shared_ptr<Receiver>& receiver) {
  const ScopedLock lock(mutex_);
  const auto found = entries_.find(serial);
  if (found == entries_.end()) {
    return absl::NotFoundError("the sender has released the block's memory");
  }
  auto& [key, receivers] = found->second;
  std::erase_if(receivers, [&](const std::weak_ptr<Receiver>& known) {
    return known.expired() || known.lock() == receiver;
  });
  receivers.push_back(receiver);

  if (const auto kept = descriptors_.find(serial); kept != descriptors_.end()) {
    return kept->second;
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const int fd,
                             driver_.ExportPage(key.first, key.second));
  auto descriptor = std::make_shared<const Descriptor>(fd);
  if (descriptors_.size() < kMostDescriptors) descriptors_[serial] = descriptor;
  return descriptor;
}

void PageLedger::CloseDescriptors() {
  const ScopedLock lock(mutex_);
  descriptors_.clear();
}

bool PageLedger::IsOpenElsewhere(int device, PageHandle page) {
  PageRecall recall;
  Receivers receivers;
  {
    const ScopedLock lock(mutex_);
    const auto known = serials_.find({device, page});
    if (known == serials_.end()) return false;
    recall.page = known->second;
    receivers = entries_.at(recall.page).receivers;
  }
  return RecallFrom(receivers, recall);
}

void PageLedger::BeforeRelease(int device, PageHandle page) noexcept {
  PageRecall recall = {.scope = PageRecall::Scope::kReleasedPage};
  Receivers receivers;
  {
    const ScopedLock lock(mutex_);
    const auto known = serials_.extract({device, page});
    if (known.empty()) return;
    recall.page = known.mapped();
    receivers = std::move(entries_.extract(recall.page).mapped().receivers);
    descriptors_.erase(recall.page);
  }
  RecallFrom(receivers, recall);
}

}  // namespace blockyard::internal
