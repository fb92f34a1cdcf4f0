#include "transfer/sharing/exporter.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "driver/driver.h"

namespace blockyard::internal {
namespace {

absl::StatusOr<Ticket> ReceiveTicket(const Descriptor& connection) {
  Ticket ticket;
  BLOCKYARD_RETURN_IF_ERROR(
      Receive(connection, std::as_writable_bytes(std::span(&ticket, 1)))
          .status());
  return ticket;
}

void Refuse(const Descriptor& connection, const absl::Status& reason) {
  PageOffer offer;
  reason.message().copy(offer.refusal.data(), offer.refusal.size());
  Send(connection, std::as_bytes(std::span(&offer, 1))).IgnoreError();
}

}  // namespace

Exporter::~Exporter() {
  if (!server_.joinable()) return;
  stopping_ = true;
  StopListening(listener_);
  server_.join();
}

absl::StatusOr<Ticket> Exporter::Issue(Address address) {
  BLOCKYARD_RETURN_IF_ERROR(allocator_.CheckProcess());
  BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<MappedPage> pages,
                             allocator_.PagesOf(address));
  const std::optional<BlockInfo> block = allocator_.FindBlock(address);
  if (!block.has_value() || pages.empty()) {
    return absl::InvalidArgumentError(
        "only a live block made of pages can be shared by ticket");
  }
  BLOCKYARD_RETURN_IF_ERROR(Start());
  const Address begin = pages.front().range.begin;
  return Ticket{.socket = socket_,
                .secret = secret_,
                .address = block->range.begin,
                .id = block->id,
                .mapped_bytes = pages.back().range.end() - begin,
                .offset = block->range.begin - begin};
}

absl::Status Exporter::Start() {
  const std::lock_guard lock(start_mutex_);
  if (server_.joinable()) return absl::OkStatus();
  for (Token* token : {&socket_, &secret_}) {
    if (getentropy(token->data(), sizeof(Token)) != 0) {
      return absl::InternalError("the system gives no random bytes");
    }
  }
  BLOCKYARD_ASSIGN_OR_RETURN(listener_, Listen(socket_));

  // The thread inherits this mask, and so takes none of the program's signals.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore = [&] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  server_ = std::thread(&Exporter::Serve, this);
  return absl::OkStatus();
}

void Exporter::Serve() const {
  while (!stopping_) {
    const absl::StatusOr<Descriptor> connection = Accept(listener_);
    if (connection.ok()) {
      const absl::Status status = OfferPages(*connection);
      if (!status.ok()) Refuse(*connection, status);
    } else if (!absl::IsPermissionDenied(connection.status())) {
      // Most likely the process is out of descriptors, which can pass.
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

absl::Status Exporter::OfferPages(const Descriptor& connection) const {
  BLOCKYARD_ASSIGN_OR_RETURN(const Ticket ticket, ReceiveTicket(connection));
  BLOCKYARD_ASSIGN_OR_RETURN(const BlockInfo block, Honour(ticket));
  BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<MappedPage> pages,
                             allocator_.PagesOf(ticket.address));
  Driver& driver = allocator_.driver();
  const RelaxedCaptureScope relaxed(driver);
  for (const MappedPage& page : pages) {
    if (&page != &pages.front()) {
      BLOCKYARD_RETURN_IF_ERROR(ReceiveTicket(connection).status());
    }
    BLOCKYARD_ASSIGN_OR_RETURN(const int fd,
                               driver.ExportPage(block.device, page.handle));
    const Descriptor exported(fd);
    // Had the block been freed meanwhile, the handle could be another page's.
    BLOCKYARD_RETURN_IF_ERROR(Honour(ticket).status());
    const PageOffer offer = {.bytes = page.range.bytes};
    BLOCKYARD_RETURN_IF_ERROR(
        Send(connection, std::as_bytes(std::span(&offer, 1)), exported));
  }
  return absl::OkStatus();
}

absl::StatusOr<BlockInfo> Exporter::Honour(const Ticket& ticket) const {
  // No branch on a part, so that timing tells nothing about the secret.
  if (((ticket.secret[0] ^ secret_[0]) | (ticket.secret[1] ^ secret_[1])) !=
      0) {
    return absl::PermissionDeniedError("the sender did not issue this ticket");
  }
  const std::optional<BlockInfo> block = allocator_.FindBlock(ticket.address);
  if (!block.has_value() || block->id != ticket.id) {
    return absl::NotFoundError("the sender has freed the block");
  }
  return *block;
}

}  // namespace blockyard::internal
