#include "transfer/sharing/importer.h"

#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "transfer/sharing/channel.h"

namespace blockyard::internal {

absl::StatusOr<Address> Importer::Open(const Ticket& ticket, int device) {
  if (ticket.version != Ticket::kVersion ||
      ticket.offset >= ticket.mapped_bytes ||
      ticket.mapped_bytes > kMaxRequestBytes) {
    return absl::InvalidArgumentError(
        "the ticket is damaged, or comes from another version of blockyard");
  }
  const RelaxedCaptureScope relaxed(driver_);
  BLOCKYARD_ASSIGN_OR_RETURN(
      const Address begin,
      driver_.ReserveAddresses(device, ticket.mapped_bytes));
  Mapping mapping = {.device = device,
                     .addresses = {begin, ticket.mapped_bytes}};
  const Address address = begin + ticket.offset;
  absl::Status status = FetchPages(ticket, mapping);
  if (status.ok()) status = Publish(address, mapping);
  if (status.ok()) return address;
  Unmap(mapping).IgnoreError();
  return absl::Status(
      status.code(),
      absl::StrCat("cannot map another process's block: ", status.message()));
}

absl::Status Importer::Close(Address address) {
  std::map<Address, Mapping>::node_type closed;
  std::vector<int> accessors;
  {
    const ScopedLock lock(mutex_);
    closed = mappings_.extract(address);
    if (closed.empty()) {
      return absl::NotFoundError("no block of another process is open there");
    }
    accessors = AccessorsOf(closed.mapped().device);
  }

  for (const int accessor : accessors) {
    if (absl::Status status = driver_.SynchronizeDevice(accessor);
        !status.ok()) {
      const ScopedLock lock(mutex_);
      mappings_.insert(std::move(closed));
      return status;
    }
  }
  return Unmap(closed.mapped());
}

absl::Status Importer::AllowPeer(int device, int accessor) {
  const RelaxedCaptureScope relaxed(driver_);
  const ScopedLock lock(mutex_);
  for (const auto& [address, mapping] : mappings_) {
    if (mapping.device != device) continue;
    BLOCKYARD_RETURN_IF_ERROR(
        driver_.SetAccess(device, mapping.addresses, accessor, true));
  }
  peers_.emplace(device, accessor);
  return absl::OkStatus();
}

absl::Status Importer::FetchPages(const Ticket& ticket, Mapping& mapping) {
  const absl::StatusOr<Descriptor> connection = Connect(ticket.socket);
  if (!connection.ok()) {
    return {connection.status().code(),
            absl::StrCat("the sender must still be running, as the same user "
                         "and in the same network namespace: ",
                         connection.status().message())};
  }
  for (Address next = mapping.addresses.begin; next < mapping.addresses.end();
       next = mapping.pages.back().range.end()) {
    BLOCKYARD_RETURN_IF_ERROR(
        Send(*connection, std::as_bytes(std::span(&ticket, 1))));
    PageOffer offer;
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Descriptor exported,
        Receive(*connection, std::as_writable_bytes(std::span(&offer, 1))));
    if (offer.bytes == 0) {
      const char* const text = offer.refusal.data();
      return absl::InvalidArgumentError(
          std::string(text, strnlen(text, offer.refusal.size())));
    }
    if (exported.get() < 0) {
      return absl::InternalError("this process has too many open files");
    }
    if (offer.bytes > mapping.addresses.end() - next) {
      return absl::InvalidArgumentError("the ticket is damaged");
    }

    BLOCKYARD_ASSIGN_OR_RETURN(
        const PageHandle handle,
        driver_.ImportPage(mapping.device, exported.get()));
    const MappedPage page = {.range = {next, offer.bytes}, .handle = handle};
    absl::Status mapped = driver_.MapPage(mapping.device, page.range, handle);
    if (!mapped.ok()) {
      driver_.ReleasePage(mapping.device, handle).IgnoreError();
      return mapped;
    }
    mapping.pages.push_back(page);
  }
  return absl::OkStatus();
}

absl::Status Importer::Publish(Address address, const Mapping& mapping) {
  const ScopedLock lock(mutex_);
  for (const int accessor : AccessorsOf(mapping.device)) {
    BLOCKYARD_RETURN_IF_ERROR(
        driver_.SetAccess(mapping.device, mapping.addresses, accessor, true));
  }
  mappings_.emplace(address, mapping);
  return absl::OkStatus();
}

absl::Status Importer::Unmap(const Mapping& mapping) {
  absl::Status status;
  for (const MappedPage& page : mapping.pages) {
    status.Update(driver_.UnmapPage(mapping.device, page.range));
    status.Update(driver_.ReleasePage(mapping.device, page.handle));
  }
  status.Update(driver_.FreeAddresses(mapping.device, mapping.addresses));
  return status;
}

std::vector<int> Importer::AccessorsOf(int device) const {
  std::vector<int> accessors = {device};
  for (const auto& [owner, accessor] : peers_) {
    if (owner == device) accessors.push_back(accessor);
  }
  return accessors;
}

}  // namespace blockyard::internal
