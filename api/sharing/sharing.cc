#include "api/sharing/sharing.h"

#include <cstddef>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "allocator/hit_path.h"  // IWYU pragma: keep
#include "api/boundary.h"
#include "api/instance.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "transfer/sharing/exporter.h"
#include "transfer/sharing/importer.h"
#include "transfer/sharing/ticket.h"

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

// A sender often ends when its receivers do, and their threads must not then be
// unmapping pages while the driver shuts down. Exit handlers run in reverse, so
// this one, which is added after the driver has been used, runs first.
void DisconnectAtExit() {
  [[maybe_unused]] static const int registered = std::atexit([] {
    WithSharing([](Sharing& sharing) {
      sharing.importer.Disconnect();
      return absl::OkStatus();
    });
  });
}

}  // namespace
}  // namespace blockyard::internal

// NOLINTNEXTLINE(google-build-using-namespace): C functions are global.
using namespace blockyard::internal;

int blockyard_internal_share(const void* ptr, const char** ticket,
                             size_t* ticket_bytes) {
  return WithSharing([&](Sharing& sharing) -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(const Ticket issued,
                               sharing.exporter.Issue(ToAddress(ptr)));
    thread_local std::string bytes;
    bytes = issued.Serialize();
    *ticket = bytes.data();
    *ticket_bytes = bytes.size();
    return absl::OkStatus();
  });
}

int blockyard_internal_open_shared(void** ptr, const char* ticket,
                                   size_t ticket_bytes, int device) {
  return WithSharing([&](Sharing& sharing) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(sharing.allocator.CheckDevice(device));
    BLOCKYARD_ASSIGN_OR_RETURN(const Ticket parsed,
                               Ticket::Parse({ticket, ticket_bytes}));
    BLOCKYARD_ASSIGN_OR_RETURN(const Address address,
                               sharing.importer.Open(parsed, device));
    DisconnectAtExit();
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

void* blockyard_internal_malloc_cached(size_t bytes, int device, void* stream,
                                       blockyard_pool pool) {
  const StreamRef on = {device, stream};
  Address address = 0;
  WithInstance(nullptr, [&](Instance& instance) {
    address = instance.allocator.TryAllocate(bytes, on, pool);
    if (address == 0 || !on.is_default() ||
        instance.driver->ForkNullStream(on).ok()) {
      return absl::OkStatus();
    }
    // The caller's ordinary request will meet the same error, and report it.
    return instance.allocator.Free(std::exchange(address, 0));
  });
  return ToPointer(address);
}
