#ifndef BLOCKYARD_DRIVER_SIMULATED_SIMULATED_TYPES_H_
#define BLOCKYARD_DRIVER_SIMULATED_SIMULATED_TYPES_H_

#include <cstddef>
#include <cstdint>
#include <ostream>

#include "absl/time/time.h"
#include "base/bytes.h"

namespace blockyard::internal {

// The lag of a stream whose work finishes only when the host waits for it.
inline constexpr size_t kLagUntilHostWaits = SIZE_MAX;

// ThreadSanitizer leaves a process too few addresses to stand in for a GPU's.
#ifdef __SANITIZE_THREAD__
inline constexpr bool kHostHasAddressesToSpare = false;
#else
inline constexpr bool kHostHasAddressesToSpare = true;
#endif

struct SimulatedOptions {
  static constexpr size_t kPageGranularity = 2 * kMiB;

  int device_count = 2;
  size_t device_bytes = 80 * kGiB;
  size_t pinnable_bytes = 128 * kGiB;  // Host pages count too.

  bool has_virtual_memory = true;
  bool has_host_pages = true;
  bool has_stream_ids = true;
  bool has_graph_lifetimes = true;
  bool has_device_events = true;
  bool has_peer_access = true;

  // Whether FreeSegment and FreePinned, and UnmapPage, first wait for the
  // device. Not waiting is the stricter test.
  bool free_waits = false;
  bool unmap_waits = false;

  // How many operations each stream leaves unfinished.
  size_t lag = 0;
  // How long a wait behind a held stream lets another thread resume it, before
  // it fails as one that would never end.
  absl::Duration patience = absl::ZeroDuration();
  // Some calls sleep for up to this long before or after they act, as a real
  // driver's take time. That gives races between threads their chance.
  absl::Duration jitter = absl::ZeroDuration();

  // Whether the host can dereference device pointers. Mapping is faster if not.
  bool host_visible = kHostHasAddressesToSpare;
};

// The methods that SimulatedDriver overrides, but for name() and
// device_count().
enum class SimulatedCall : uint8_t {
  kDescribe,
  kIsActive,
  kCurrentDevice,
  kSetCurrentDevice,
  kQueryMemory,
  kSynchronizeDevice,
  kSetProfiling,
  kAllocateSegment,
  kFreeSegment,
  kReserveAddresses,
  kFreeAddresses,
  kCreatePage,
  kCreateHostPage,
  kReleasePage,
  kMapPage,
  kUnmapPage,
  kSetAccess,
  kExportPage,
  kImportPage,
  kAllocatePinned,
  kFreePinned,
  kRegisterHost,
  kUnregisterHost,
  kDescribePointer,
  kCreateStream,
  kDestroyStream,
  kSynchronizeStream,
  kDeviceOfStream,
  kStreamId,
  kCreateEvent,
  kDestroyEvent,
  kRecordEvent,
  kRecordDeviceEvent,
  kIsEventDone,
  kSynchronizeEvent,
  kWaitForEvent,
  kQueryCapture,
  kQueryCaptureFront,
  kNodesBefore,
  kExchangeCaptureMode,
  kOnGraphDestroyed,
  kCopy,
  kCopyPeer,
  kFill,
  kCanAccessPeer,
  kSetPeerAccess,  // Stays last.
};

// What has been taken from the driver and not given back, on all devices.
struct SimulatedResources {
  size_t device_bytes = 0;  // Of segments and pages.
  size_t segments = 0;
  size_t pages = 0;
  size_t host_page_bytes = 0;
  size_t mappings = 0;
  size_t address_bytes = 0;  // From ReserveAddresses.
  size_t pinned_blocks = 0;
  size_t pinned_bytes = 0;
  size_t registered_ranges = 0;
  size_t streams = 0;
  size_t events = 0;

  bool operator==(const SimulatedResources&) const = default;

  friend std::ostream& operator<<(std::ostream& out,
                                  const SimulatedResources& held) {
    return out << held.device_bytes << " device bytes, " << held.segments
               << " segments, " << held.pages << " pages, "
               << held.host_page_bytes << " bytes of host pages, "
               << held.mappings << " mappings, " << held.address_bytes
               << " address bytes, " << held.pinned_blocks
               << " pinned blocks of " << held.pinned_bytes << " bytes, "
               << held.registered_ranges << " registered ranges, "
               << held.streams << " streams, " << held.events << " events";
  }
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_SIMULATED_SIMULATED_TYPES_H_
