#include "transfer/sharing/exporter.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/types.h"
#include "base/quiet_thread.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "transfer/sharing/channel.h"

namespace blockyard::internal {
namespace {

// After this long with no request, the ledger's descriptors are closed.
constexpr int kIdleMilliseconds = 200;

pollfd Watch(const Descriptor& socket) {
  return {.fd = socket.get(), .events = POLLIN};
}

}  // namespace

Exporter::~Exporter() {
  if (!server_.joinable()) return;
  HangUp(stop_.first);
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
  Ticket ticket = {
      .sender = identity_,
      .block = {.address = block->range.begin,
                .id = block->id,
                .offset = block->range.begin - pages.front().range.begin}};
  for (const MappedPage& page : pages) {
    ticket.pages.push_back(
        {pages_.SerialOf(block->device, page.handle), page.range.bytes});
  }
  return ticket;
}

absl::StatusOr<bool> Exporter::IsOpenElsewhere(Address address) {
  const std::optional<BlockInfo> block = allocator_.FindBlock(address);
  if (block.has_value() && block->backing != Backing::kPages) return false;
  BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<MappedPage> pages,
                             allocator_.PagesOf(address));
  return block.has_value() &&
         std::ranges::any_of(pages, [&](const MappedPage& page) {
           return pages_.IsOpenElsewhere(block->device, page.handle);
         });
}

absl::Status Exporter::Start() {
  const std::lock_guard lock(start_mutex_);
  if (server_.joinable()) return absl::OkStatus();
  if (getentropy(&identity_, sizeof(identity_)) != 0) {
    return absl::InternalError("the system gives no random bytes");
  }
  BLOCKYARD_ASSIGN_OR_RETURN(listener_, Listen(identity_.socket));
  BLOCKYARD_ASSIGN_OR_RETURN(stop_, ConnectedPair());
  server_ = StartQuietThread([this] { Serve(); });
  return absl::OkStatus();
}

void Exporter::Serve() {
  const RelaxedCaptureScope relaxed(allocator_.driver());
  std::vector<Client> clients;
  for (bool is_idle = true;;) {
    std::vector<pollfd> watched = {Watch(stop_.second), Watch(listener_)};
    for (const Client& client : clients)
      watched.push_back(Watch(client.requests));
    is_idle = poll(watched.data(), watched.size(),
                   is_idle ? -1 : kIdleMilliseconds) == 0;
    if (is_idle) pages_.CloseDescriptors();
    if (watched[0].revents != 0) return;

    for (size_t i = 0; i < clients.size(); ++i) {
      if (watched[i + 2].revents != 0 && !Answer(clients[i])) clients[i] = {};
    }
    std::erase_if(clients, [](const Client& client) {
      return !client.requests.is_open();
    });

    if (watched[1].revents == 0) continue;
    if (absl::StatusOr<Descriptor> accepted = Accept(listener_);
        accepted.ok()) {
      clients.push_back({.requests = *std::move(accepted)});
    } else if (!absl::IsPermissionDenied(accepted.status())) {
      // Most likely the process is out of descriptors, which can pass.
      pages_.CloseDescriptors();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

bool Exporter::Answer(Client& client) {
  PageRequest request;
  absl::StatusOr<Descriptor> attached = Receive(client.requests, request);
  if (!attached.ok()) return false;
  absl::Status status = Admit(client, request, *std::move(attached));
  const bool is_admitted = status.ok();
  if (is_admitted) status = OfferPages(client, request);
  if (!status.ok()) {
    PageOffer offer = {.request = request.number};
    status.message().copy(offer.refusal.data(), offer.refusal.size());
    Send(client.requests, offer).IgnoreError();
  }
  return is_admitted;
}

absl::Status Exporter::Admit(Client& client, const PageRequest& request,
                             Descriptor attached) const {
  // No branch on a part, so that timing tells nothing about the secret.
  const Token& secret = identity_.secret;
  if (((request.secret[0] ^ secret[0]) | (request.secret[1] ^ secret[1])) !=
      0) {
    return absl::PermissionDeniedError("the sender did not issue this ticket");
  }
  if (request.count > request.pages.size()) {
    return absl::InvalidArgumentError("the request is damaged");
  }
  if (client.receiver != nullptr) return absl::OkStatus();
  if (!attached.is_open()) {
    return absl::InternalError("the sender has too many open files");
  }
  client.receiver = std::make_shared<Receiver>(std::move(attached), patience_);
  return absl::OkStatus();
}

absl::Status Exporter::OfferPages(const Client& client,
                                  const PageRequest& request) {
  const std::optional<BlockInfo> block =
      allocator_.FindBlock(request.block.address);
  if (!block.has_value() || block->id != request.block.id) {
    return absl::NotFoundError("the sender has freed the block");
  }
  // Each goes at once, so the receiver imports it while the next is exported.
  for (const PageSerial page : std::span(request.pages).first(request.count)) {
    BLOCKYARD_ASSIGN_OR_RETURN(const std::shared_ptr<const Descriptor> lent,
                               pages_.Lend(page, client.receiver));
    BLOCKYARD_RETURN_IF_ERROR(
        Send(client.requests, PageOffer{.request = request.number}, *lent));
  }
  return absl::OkStatus();
}

}  // namespace blockyard::internal
