#include "transfer/peer_access.h"

#include <mutex>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "driver/driver.h"

namespace blockyard::internal {
namespace {

// Keeps the two halves of a change together. A runtime's peer state belongs to
// the process, whichever allocator changes it.
constinit std::mutex peer_mutex;

// Returns whether that was a change.
absl::StatusOr<bool> SetSegmentAccess(Driver& driver, int device, int peer,
                                      bool enabled) {
  absl::Status status = driver.SetPeerAccess(device, peer, enabled);
  if (status.ok()) return true;
  if (enabled ? absl::IsAlreadyExists(status)
              : absl::IsFailedPrecondition(status)) {
    return false;
  }
  return status;
}

}  // namespace

absl::StatusOr<bool> CanAccessPeer(const Allocator& allocator, int device,
                                   int peer) {
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckDevice(device));
  BLOCKYARD_RETURN_IF_ERROR(allocator.CheckDevice(peer, "peer"));
  if (device == peer) return false;
  return allocator.driver().CanAccessPeer(device, peer);
}

absl::StatusOr<bool> SetPeerAccess(Allocator& allocator, int device, int peer,
                                   bool enabled) {
  BLOCKYARD_ASSIGN_OR_RETURN(const bool possible,
                             CanAccessPeer(allocator, device, peer));
  if (!possible) {
    if (!enabled) return false;
    if (device == peer) {
      return absl::OutOfRangeError(
          absl::StrCat("peer is ", peer, ", which is device itself"));
    }
    return absl::UnimplementedError(
        absl::StrCat("device ", device, " has no way to access peer ", peer,
                     "; copies between them work without it"));
  }

  Driver& driver = allocator.driver();
  const RelaxedCaptureScope relaxed(driver);
  if (!enabled) BLOCKYARD_RETURN_IF_ERROR(driver.SynchronizeDevice(device));

  const std::lock_guard lock(peer_mutex);
  BLOCKYARD_ASSIGN_OR_RETURN(const bool changed,
                             SetSegmentAccess(driver, device, peer, enabled));
  absl::Status status = allocator.SetPageAccess(peer, device, enabled);
  if (status.ok()) return changed;
  if (changed) driver.SetPeerAccess(device, peer, !enabled).IgnoreError();
  return status;
}

}  // namespace blockyard::internal
