#include "api/sharing/sharing.h"

#include <bit>

#include "absl/status/status.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "transfer/sharing/exporter.h"
#include "transfer/sharing/importer.h"
#include "transfer/sharing/protocol.h"

namespace blockyard::internal {
namespace {

struct Sharing {
  explicit Sharing(Instance& instance)
      : allocator(instance.allocator),
        exporter(instance.allocator),
        importer(*instance.driver) {}

  const Allocator& allocator;
  Exporter exporter;
  Importer importer;
};

// Never destroyed, like the instance.
Sharing& ProcessSharing(Instance& instance) {
  static auto* const sharing = new Sharing(instance);
  return *sharing;
}

template <typename Body>
int WithSharing(const Body& body) {
  return WithInstance(nullptr, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(instance.allocator.CheckProcess());
    return body(ProcessSharing(instance));
  });
}

}  // namespace
}  // namespace blockyard::internal

// NOLINTNEXTLINE(google-build-using-namespace): C functions are global.
using namespace blockyard::internal;

int blockyard_internal_share(const void* ptr,
                             blockyard_internal_ticket* ticket) {
  return WithSharing([&](Sharing& sharing) -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(const Ticket issued,
                               sharing.exporter.Issue(ToAddress(ptr)));
    *ticket = std::bit_cast<blockyard_internal_ticket>(issued);
    return absl::OkStatus();
  });
}

int blockyard_internal_open_shared(void** ptr,
                                   const blockyard_internal_ticket* ticket,
                                   int device) {
  return WithSharing([&](Sharing& sharing) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(sharing.allocator.CheckDevice(device));
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Address address,
        sharing.importer.Open(std::bit_cast<Ticket>(*ticket), device));
    *ptr = ToPointer(address);
    return absl::OkStatus();
  });
}

int blockyard_internal_close_shared(void* ptr) {
  return WithSharing(
      [&](Sharing& sharing) { return sharing.importer.Close(ToAddress(ptr)); });
}

int blockyard_internal_enable_shared_peer_access(int device, int peer) {
  return WithSharing([&](Sharing& sharing) {
    return sharing.importer.AllowPeer(peer, device);
  });
}
