#ifndef BLOCKYARD_TESTS_PROPERTIES_WATCHED_DRIVER_H_
#define BLOCKYARD_TESTS_PROPERTIES_WATCHED_DRIVER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "driver/simulated/simulated_driver.h"
#include "tests/properties/ledger.h"

namespace blockyard::internal {

// Each takes away one of the allocator's safeguards, to show that the oracle
// would notice.
enum class Lie : uint8_t {
  kNone,
  kEventsAreAlwaysDone,
  kEventsAreNotRecorded,
  kStreamsDoNotWait,
  kDevicesAreNotWaitedFor,
  kStreamIdsAreHandles,
  kNoStreamCaptures,
  kGraphsEndAtOnce,
  kCaptureModeStaysStrict,
  kPeersGetNoAccess,
  kSegmentsAreNotFreed,
  kDeviceIsSometimesFull,
};

struct Faults {
  enum class Kind : uint8_t { kDriverCall, kHostAllocation };

  Kind kind = Kind::kDriverCall;
  uint64_t first = 0;   // Counts from 1. 0: none fails.
  uint64_t period = 0;  // Between later ones. 0: only the first fails.
};

// A simulated driver that keeps a ledger of memory, and that lies to the
// allocator or fails it. Calls outside Serve are left alone. For one thread at
// a time.
class WatchedDriver : public SimulatedDriver {
 public:
  WatchedDriver(const SimulatedOptions& options, Lie lie, Faults faults)
      : SimulatedDriver(options), lie_(lie), faults_(faults) {}

  Ledger& ledger() { return ledger_; }
  uint64_t faults_caused() const { return faults_caused_; }

  // Runs a call of the allocator, and turns bad_alloc into an error.
  absl::Status Serve(absl::FunctionRef<absl::Status()> call, bool with_faults);
  // Runs `body`, in which nothing is made to fail.
  template <typename Body>
  auto Shielded(const Body& body) {
    const bool armed = std::exchange(armed_, false);
    auto result = body();
    armed_ = armed;
    return result;
  }
  // For a test's operator new: whether the allocation under way must fail.
  static bool ShouldHostAllocationFail();

  absl::StatusOr<DeviceInfo> Describe(int device) override;
  bool IsActive(int device) override;
  std::optional<int> CurrentDevice() override;
  absl::StatusOr<MemoryInfo> QueryMemory(int device) override;
  absl::Status SynchronizeDevice(int device) override;
  absl::StatusOr<Address> AllocateSegment(int device, size_t bytes) override;
  absl::Status FreeSegment(int device, Address address) override;
  absl::StatusOr<Address> ReserveAddresses(int device, size_t bytes) override;
  absl::Status FreeAddresses(int device, Range range) override;
  absl::StatusOr<PageHandle> CreatePage(int device, size_t bytes) override;
  absl::StatusOr<PageHandle> CreateHostPage(int device, size_t bytes) override;
  absl::StatusOr<Address> AllocateBackup(int device, size_t bytes) override;
  absl::Status FreeBackup(int device, Range backup) override;
  absl::Status ReleasePage(int device, PageHandle page) override;
  absl::Status MapPage(int device, Range range, PageHandle page) override;
  absl::Status UnmapPage(int device, Range range) override;
  absl::Status SetAccess(int device, Range range, int accessor,
                         bool allowed) override;
  absl::StatusOr<Address> AllocatePinned(int device, size_t bytes) override;
  absl::Status FreePinned(int device, Address address) override;
  absl::StatusOr<PointerInfo> DescribePointer(Address address) override;
  absl::StatusOr<StreamRef> CreateStream(int device,
                                         StreamOptions options) override;
  absl::Status DestroyStream(StreamRef stream) override;
  absl::Status SynchronizeStream(StreamRef stream) override;
  absl::StatusOr<int> DeviceOfStream(void* handle) override;
  absl::StatusOr<uint64_t> StreamId(StreamRef stream) override;
  absl::StatusOr<EventHandle> CreateEvent(int device) override;
  absl::Status DestroyEvent(int device, EventHandle event) override;
  absl::Status RecordEvent(EventHandle event, StreamRef stream) override;
  absl::Status RecordDeviceEvent(EventHandle event, int device) override;
  absl::StatusOr<bool> IsEventDone(int device, EventHandle event) override;
  absl::Status SynchronizeEvent(int device, EventHandle event) override;
  absl::Status WaitForEvent(StreamRef stream, EventHandle event) override;
  absl::StatusOr<CaptureState> QueryCapture(StreamRef stream) override;
  CaptureMode ExchangeCaptureMode(CaptureMode mode) override;
  absl::Status OnGraphDestroyed(StreamRef stream,
                                std::function<void()> done) override;
  absl::Status Copy(Address to, Address from, size_t bytes, CopyKind kind,
                    StreamRef stream) override;
  absl::Status SetPeerAccess(int device, int peer, bool enabled) override;

 private:
  bool Tells(Lie lie) const { return serving_ && lie == lie_; }
  bool IsDue(Faults::Kind kind);

  // Shielded, unless it is this call's turn to fail.
  template <typename Body>
  auto Fallible(const Body& body) {
    const bool fails = IsDue(Faults::Kind::kDriverCall);
    return Shielded(
        [&]() -> decltype(body()) { return fails ? InjectedError() : body(); });
  }

  const Lie lie_;
  Faults faults_;  // `first` counts down.
  uint64_t faults_caused_ = 0;
  bool serving_ = false;
  bool armed_ = false;
  Ledger ledger_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_PROPERTIES_WATCHED_DRIVER_H_
