#include "transfer/sharing/link.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "base/quiet_thread.h"
#include "base/status_macros.h"
#include "transfer/sharing/channel.h"

namespace blockyard::internal {
namespace {

absl::Status NoSender(const absl::Status& cause) {
  return {cause.code(),
          absl::StrCat("the sender must still be running, as the same user "
                       "and in the same network namespace: ",
                       cause.message())};
}

}  // namespace

absl::StatusOr<std::shared_ptr<Link>> Link::Open(Driver& driver, int device,
                                                 const Token& socket) {
  absl::StatusOr<Descriptor> requests = Connect(socket);
  if (!requests.ok()) return NoSender(requests.status());
  BLOCKYARD_ASSIGN_OR_RETURN(auto recalls, ConnectedPair());
  return std::make_shared<Link>(driver, device, *std::move(requests),
                                std::move(recalls));
}

Link::Link(Driver& driver, int device, Descriptor requests,
           std::pair<Descriptor, Descriptor> recalls)
    : driver_(driver),
      device_(device),
      requests_(std::move(requests)),
      recalls_(std::move(recalls.first)),
      senders_end_(std::move(recalls.second)),
      thread_(StartQuietThread([this] { AnswerRecalls(); })) {}

Link::~Link() {
  {
    const ScopedLock lock(mutex_);
    HangUp(recalls_);
  }
  thread_.join();
}

absl::StatusOr<std::shared_ptr<Mapping>> Link::Map(const Ticket& ticket) {
  const ScopedLock lock(mutex_);
  if (has_ended_) return NoSender(absl::InternalError("it has hung up"));
  if (std::shared_ptr<Mapping> kept = cache_.Find(ticket.pages)) return kept;

  Pages held;  // The cache finds a page only while something holds it.
  std::set<PageSerial> missing;
  size_t bytes = 0;
  for (const Ticket::Page& page : ticket.pages) {
    bytes += page.bytes;
    held.push_back(cache_.FindPage(page.serial));
    if (held.back() == nullptr) missing.insert(page.serial);
  }
  while (!missing.empty()) {
    PageRequest request = {.secret = ticket.sender.secret,
                           .block = ticket.block};
    while (!missing.empty() && request.count < request.pages.size()) {
      request.pages[request.count++] = missing.extract(missing.begin()).value();
    }
    BLOCKYARD_RETURN_IF_ERROR(Fetch(request, held));
  }

  BLOCKYARD_ASSIGN_OR_RETURN(std::shared_ptr<Mapping> mapping,
                             Mapping::Reserve(driver_, device_, bytes));
  for (const Ticket::Page& page : ticket.pages) {
    BLOCKYARD_RETURN_IF_ERROR(
        mapping->Append(cache_.FindPage(page.serial), page.bytes));
  }
  cache_.Keep(ticket.pages, mapping);
  return mapping;
}

absl::Status Link::Fetch(PageRequest request, Pages& fetched) {
  request.number = ++last_request_;
  absl::Status status =
      Send(requests_, request, std::exchange(senders_end_, {}));
  if (!status.ok()) return NoSender(status);

  // Every offer is taken even after a failure: one left waiting pins its page.
  for (const PageSerial serial :
       std::span(request.pages).first(request.count)) {
    BLOCKYARD_ASSIGN_OR_RETURN(const Descriptor offered,
                               AwaitOffer(request.number));
    const absl::StatusOr<PageHandle> handle =
        offered.is_open()
            ? driver_.ImportPage(device_, offered.get())
            : absl::InternalError("this process has too many open files");
    status.Update(handle.status());
    if (!handle.ok()) continue;
    fetched.push_back(
        std::make_shared<ImportedPage>(driver_, device_, *handle));
    cache_.NotePage(serial, fetched.back());
  }
  return status;
}

absl::StatusOr<Descriptor> Link::AwaitOffer(uint64_t number) {
  while (true) {
    PageOffer offer;
    absl::StatusOr<Descriptor> offered = Receive(requests_, offer);
    if (!offered.ok()) return NoSender(offered.status());
    if (offer.request != number) continue;
    const char* const refusal = offer.refusal.data();
    if (*refusal == '\0') return offered;
    return absl::InvalidArgumentError(
        std::string(refusal, strnlen(refusal, offer.refusal.size())));
  }
}

void Link::AnswerRecalls() {
  // Only this thread changes it, and it must wait without the lock.
  const Descriptor& recalls = ABSL_TS_UNCHECKED_READ(recalls_);
  for (PageRecall recall; Receive(recalls, recall).ok();) {
    // With the lock, no page can arrive between the drop and the answer.
    const ScopedLock lock(mutex_);
    const uint8_t is_open = cache_.Drop(recall) ? 1 : 0;
    Send(recalls, is_open).IgnoreError();
  }
  const ScopedLock lock(mutex_);
  cache_ = {};
  requests_ = {};
  recalls_ = {};
  has_ended_ = true;
}

}  // namespace blockyard::internal
