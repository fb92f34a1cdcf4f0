#ifndef BLOCKYARD_DRIVER_SIMULATED_SIMULATED_DRIVER_H_
#define BLOCKYARD_DRIVER_SIMULATED_SIMULATED_DRIVER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/simulated/simulated_types.h"
#include "driver/types.h"

namespace blockyard::internal {

namespace simulated {
struct Machine;
}  // namespace simulated

// GPUs made of host memory, which report what would be undefined on real ones.
// See docs/contributing.md. Thread-safe.
class SimulatedDriver : public Driver {
 public:
  explicit SimulatedDriver(const SimulatedOptions& options = {});
  ~SimulatedDriver() override;

  // Its calls are neither counted nor made to fail.
  Kernels& kernels() { return *kernels_; }

  // Races, memory released under work, bad addresses and handles, and endless
  // waits, oldest first. Only the first hundred are kept.
  std::vector<std::string> violations() const;
  // Returns them and forgets them, for a test that causes some on purpose.
  std::vector<std::string> TakeViolations();
  // Declares that the CPU writes `range` now: a violation unless the host has
  // seen all work on those bytes end.
  void TouchFromHost(Range range);
  // The physical bytes behind the mapped parts of `range`. Two addresses alias
  // exactly when these overlap.
  std::vector<Range> PhysicalRanges(Range range) const;

  // Replaces SimulatedOptions::lag for one stream.
  absl::Status SetLag(StreamRef stream, size_t lag);
  // Finishes the next `operations` on `stream` and what they wait for, stopping
  // at a hold. Unlike a wait, this tells the host nothing.
  absl::Status Advance(StreamRef stream, size_t operations = SIZE_MAX);
  // The same for all work on all streams.
  void AdvanceAll();

  // A call that is made to fail has no effect. `n` counts from 1, and passes
  // over IsActive, CurrentDevice and ExchangeCaptureMode, which cannot fail.
  void FailNthCall(uint64_t n, absl::Status error = InjectedError());
  void FailNextCall(SimulatedCall call, absl::Status error = InjectedError());
  // A sticky error, as after a kernel's fault.
  void FailEveryCall(absl::Status error = InjectedError());
  // Whether a failure asked for above is still to come.
  bool failure_pending() const;
  void ClearFailures();
  static absl::Status InjectedError();
  // Has another process hold `bytes` of `device`, or all that is free if less.
  void SetOutsideBytes(int device, size_t bytes);

  // These two take no lock, so a forked child may call them.
  uint64_t call_count() const;
  uint64_t call_count(SimulatedCall call) const;
  SimulatedResources resources() const;
  bool is_profiling(int device) const;
  // Calls `hook`, outside the driver's lock, after each MapPage, UnmapPage and
  // FreeSegment that succeeds.
  void SetMappingHook(std::function<void(SimulatedCall, Range)> hook);

  // Driver.
  std::string_view name() const override { return "simulated"; }
  int device_count() const override;
  absl::StatusOr<DeviceInfo> Describe(int device) override;
  bool IsActive(int device) override;
  std::optional<int> CurrentDevice() override;
  absl::Status SetCurrentDevice(int device) override;
  absl::StatusOr<MemoryInfo> QueryMemory(int device) override;
  std::vector<ProcessMemory> ListProcesses(int device) override;
  absl::Status SynchronizeDevice(int device) override;
  absl::Status SetProfiling(int device, bool on) override;

  absl::StatusOr<Address> AllocateSegment(int device, size_t bytes) override;
  absl::Status FreeSegment(int device, Address address) override;

  absl::StatusOr<Address> ReserveAddresses(int device, size_t bytes) override;
  absl::Status FreeAddresses(int device, Range range) override;
  absl::StatusOr<PageHandle> CreatePage(int device, size_t bytes) override;
  absl::StatusOr<PageHandle> CreateHostPage(int device, size_t bytes) override;
  absl::Status ReleasePage(int device, PageHandle page) override;
  absl::Status MapPage(int device, Range range, PageHandle page) override;
  absl::Status UnmapPage(int device, Range range) override;
  absl::Status SetAccess(int device, Range range, int accessor,
                         bool allowed) override;
  absl::StatusOr<int> ExportPage(int device, PageHandle page) override;
  absl::StatusOr<PageHandle> ImportPage(int device, int fd) override;

  absl::StatusOr<Address> AllocatePinned(int device, size_t bytes) override;
  absl::Status FreePinned(int device, Address address) override;
  absl::Status RegisterHost(int device, Range range) override;
  absl::Status UnregisterHost(int device, Address address) override;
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
  absl::StatusOr<CaptureFront> QueryCaptureFront(StreamRef stream) override;
  absl::StatusOr<std::vector<GraphNode>> NodesBefore(int device,
                                                     GraphNode node) override;
  CaptureMode ExchangeCaptureMode(CaptureMode mode) override;
  absl::Status OnGraphDestroyed(StreamRef stream,
                                std::function<void()> done) override;

  absl::Status Copy(Address to, Address from, size_t bytes, CopyKind kind,
                    StreamRef stream) override;
  absl::Status CopyPeer(Address to, int to_device, Address from,
                        int from_device, size_t bytes,
                        StreamRef stream) override;
  absl::Status Fill(Range range, uint8_t value, StreamRef stream) override;

  absl::StatusOr<bool> CanAccessPeer(int device, int peer) override;
  absl::Status SetPeerAccess(int device, int peer, bool enabled) override;

 private:
  const std::unique_ptr<simulated::Machine> machine_;
  const std::unique_ptr<Kernels> kernels_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_DRIVER_SIMULATED_SIMULATED_DRIVER_H_
