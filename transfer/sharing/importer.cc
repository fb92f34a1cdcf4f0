#include "transfer/sharing/importer.h"

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "base/status_macros.h"

namespace blockyard::internal {

absl::StatusOr<Address> Importer::Open(const Ticket& ticket, int device) {
  absl::StatusOr<Address> address = MapAndPublish(ticket, device);
  if (address.ok()) return address;
  return absl::Status(address.status().code(),
                      absl::StrCat("cannot map another process's block: ",
                                   address.status().message()));
}

absl::Status Importer::Close(Address address) {
  std::multimap<Address, std::shared_ptr<Mapping>>::node_type closed;
  std::vector<int> accessors;
  {
    const ScopedLock lock(mutex_);
    const auto found = open_.find(address);
    if (found == open_.end()) {
      return absl::NotFoundError("no block of another process is open there");
    }
    accessors = AccessorsOf(found->second->device());
    closed = open_.extract(found);
  }

  // The sender may reuse the block as soon as this returns, or recall its
  // pages.
  for (const int accessor : accessors) {
    if (absl::Status status = driver_.SynchronizeDevice(accessor);
        !status.ok()) {
      const ScopedLock lock(mutex_);
      open_.insert(std::move(closed));
      return status;
    }
  }
  return absl::OkStatus();
}

absl::Status Importer::AllowPeer(int device, int accessor) {
  const RelaxedCaptureScope relaxed(driver_);
  const ScopedLock lock(mutex_);
  for (const auto& [address, mapping] : open_) {
    if (mapping->device() != device) continue;
    BLOCKYARD_RETURN_IF_ERROR(mapping->Allow(accessor));
  }
  peers_.emplace(device, accessor);
  return absl::OkStatus();
}

void Importer::Disconnect() {
  const ScopedLock lock(mutex_);
  links_.clear();
}

absl::StatusOr<Address> Importer::MapAndPublish(const Ticket& ticket,
                                                int device) {
  const RelaxedCaptureScope relaxed(driver_);
  BLOCKYARD_ASSIGN_OR_RETURN(const std::shared_ptr<Link> link,
                             LinkTo(ticket.sender, device));
  BLOCKYARD_ASSIGN_OR_RETURN(const std::shared_ptr<Mapping> mapping,
                             link->Map(ticket));
  const ScopedLock lock(mutex_);
  for (const int accessor : AccessorsOf(device))
    BLOCKYARD_RETURN_IF_ERROR(mapping->Allow(accessor));
  return open_.emplace(mapping->begin() + ticket.block.offset, mapping)->first;
}

absl::StatusOr<std::shared_ptr<Link>> Importer::LinkTo(const Sender& sender,
                                                       int device) {
  const ScopedLock lock(mutex_);
  std::erase_if(links_,
                [](const auto& item) { return item.second->has_ended(); });
  const std::pair key = {sender, device};
  if (const auto known = links_.find(key); known != links_.end()) {
    return known->second;
  }
  BLOCKYARD_ASSIGN_OR_RETURN(std::shared_ptr<Link> link,
                             Link::Open(driver_, device, sender.socket));
  links_.emplace(key, link);
  return link;
}

std::vector<int> Importer::AccessorsOf(int device) const {
  std::vector<int> accessors = {device};
  for (const auto& [owner, accessor] : peers_) {
    if (owner == device) accessors.push_back(accessor);
  }
  return accessors;
}

}  // namespace blockyard::internal
