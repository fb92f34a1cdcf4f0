#include "tests/properties/watched_driver.h"

#include <new>
#include <utility>

#include "base/ids.h"

namespace blockyard::internal {
namespace {

using Base = SimulatedDriver;

thread_local WatchedDriver* serving_driver = nullptr;

}  // namespace

absl::Status WatchedDriver::Serve(absl::FunctionRef<absl::Status()> call,
                                  bool with_faults) {
  serving_driver = this;
  serving_ = true;
  armed_ = with_faults;
  absl::Status status;
  try {
    status = call();
  } catch (const std::bad_alloc&) {
    armed_ = false;
    status = absl::AbortedError("out of host memory");
  }
  serving_ = armed_ = false;
  serving_driver = nullptr;
  return status;
}

bool WatchedDriver::ShouldHostAllocationFail() {
  return serving_driver != nullptr &&
         serving_driver->IsDue(Faults::Kind::kHostAllocation);
}

bool WatchedDriver::IsDue(Faults::Kind kind) {
  if (!armed_ || kind != faults_.kind || faults_.first == 0) return false;
  if (--faults_.first > 0) return false;
  faults_.first = faults_.period;
  ++faults_caused_;
  return true;
}

// Memory.

absl::StatusOr<Address> WatchedDriver::AllocateSegment(int device,
                                                       size_t bytes) {
  return Fallible([&] {
    absl::StatusOr<Address> address = Base::AllocateSegment(device, bytes);
    if (address.ok()) ledger_.AddSegment(device, {*address, bytes});
    return address;
  });
}

absl::Status WatchedDriver::FreeSegment(int device, Address address) {
  return Fallible([&] {
    if (Tells(Lie::kSegmentsAreNotFreed)) return absl::OkStatus();
    absl::Status status = Base::FreeSegment(device, address);
    if (status.ok()) ledger_.RemoveSegment(address);
    return status;
  });
}

absl::StatusOr<Address> WatchedDriver::AllocatePinned(int device,
                                                      size_t bytes) {
  return Fallible([&] {
    absl::StatusOr<Address> address = Base::AllocatePinned(device, bytes);
    if (address.ok()) ledger_.AddSegment(kHostDevice, {*address, bytes});
    return address;
  });
}

absl::Status WatchedDriver::FreePinned(int device, Address address) {
  return Fallible([&] {
    absl::Status status = Base::FreePinned(device, address);
    if (status.ok()) ledger_.RemoveSegment(address);
    return status;
  });
}

absl::StatusOr<PageHandle> WatchedDriver::CreatePage(int device, size_t bytes) {
  return Fallible([&]() -> absl::StatusOr<PageHandle> {
    if (Tells(Lie::kDeviceIsSometimesFull) &&
        ledger_.bytes(device) > 64 * kMiB) {
      return absl::ResourceExhaustedError("the device is said to be full");
    }
    absl::StatusOr<PageHandle> page = Base::CreatePage(device, bytes);
    if (page.ok()) ledger_.AddPage(device, *page, bytes);
    return page;
  });
}

absl::StatusOr<PageHandle> WatchedDriver::CreateHostPage(int device,
                                                         size_t bytes) {
  return Fallible([&] {
    absl::StatusOr<PageHandle> page = Base::CreateHostPage(device, bytes);
    if (page.ok()) ledger_.AddPage(SpillOf(device), *page, bytes);
    return page;
  });
}

// Backups are no part of the pinned heap, so the ledger leaves them out.
absl::StatusOr<Address> WatchedDriver::AllocateBackup(int device,
                                                      size_t bytes) {
  return Fallible([&] { return Base::AllocatePinned(device, bytes); });
}

absl::Status WatchedDriver::FreeBackup(int device, Range backup) {
  return Fallible([&] { return Base::FreePinned(device, backup.begin); });
}

absl::Status WatchedDriver::ReleasePage(int device, PageHandle page) {
  return Fallible([&] {
    absl::Status status = Base::ReleasePage(device, page);
    if (status.ok()) ledger_.RemovePage(page);
    return status;
  });
}

absl::Status WatchedDriver::MapPage(int device, Range range, PageHandle page) {
  return Fallible([&] {
    absl::Status status = Base::MapPage(device, range, page);
    if (status.ok()) ledger_.Map(range.begin, page);
    return status;
  });
}

absl::Status WatchedDriver::UnmapPage(int device, Range range) {
  return Fallible([&] {
    absl::Status status = Base::UnmapPage(device, range);
    if (status.ok()) ledger_.Unmap(range.begin);
    return status;
  });
}

// Calls that may lie.

absl::Status WatchedDriver::SynchronizeDevice(int device) {
  if (Tells(Lie::kDevicesAreNotWaitedFor)) return absl::OkStatus();
  return Fallible([&] { return Base::SynchronizeDevice(device); });
}

absl::Status WatchedDriver::SetAccess(int device, Range range, int accessor,
                                      bool allowed) {
  if (Tells(Lie::kPeersGetNoAccess) && accessor != device) {
    return absl::OkStatus();
  }
  return Fallible(
      [&] { return Base::SetAccess(device, range, accessor, allowed); });
}

absl::StatusOr<uint64_t> WatchedDriver::StreamId(StreamRef stream) {
  if (Tells(Lie::kStreamIdsAreHandles)) {
    return ToAddress(stream.handle) +
           Base::DeviceOfStream(stream.handle).value();
  }
  return Fallible([&] { return Base::StreamId(stream); });
}

absl::Status WatchedDriver::RecordEvent(EventHandle event, StreamRef stream) {
  if (Tells(Lie::kEventsAreNotRecorded)) return absl::OkStatus();
  return Fallible([&] { return Base::RecordEvent(event, stream); });
}

absl::Status WatchedDriver::RecordDeviceEvent(EventHandle event, int device) {
  if (Tells(Lie::kEventsAreNotRecorded)) return absl::OkStatus();
  return Fallible([&] { return Base::RecordDeviceEvent(event, device); });
}

absl::StatusOr<bool> WatchedDriver::IsEventDone(int device, EventHandle event) {
  if (Tells(Lie::kEventsAreAlwaysDone)) return true;
  return Fallible([&] { return Base::IsEventDone(device, event); });
}

absl::Status WatchedDriver::WaitForEvent(StreamRef stream, EventHandle event) {
  if (Tells(Lie::kStreamsDoNotWait)) return absl::OkStatus();
  return Fallible([&] { return Base::WaitForEvent(stream, event); });
}

absl::StatusOr<CaptureState> WatchedDriver::QueryCapture(StreamRef stream) {
  if (Tells(Lie::kNoStreamCaptures)) return CaptureState{};
  return Fallible([&] { return Base::QueryCapture(stream); });
}

CaptureMode WatchedDriver::ExchangeCaptureMode(CaptureMode mode) {
  if (Tells(Lie::kCaptureModeStaysStrict)) return mode;
  return Shielded([&] { return Base::ExchangeCaptureMode(mode); });
}

absl::Status WatchedDriver::OnGraphDestroyed(StreamRef stream,
                                             std::function<void()> done) {
  if (Tells(Lie::kGraphsEndAtOnce)) {
    done();
    return absl::OkStatus();
  }
  return Fallible(
      [&] { return Base::OnGraphDestroyed(stream, std::move(done)); });
}

// Calls that only fail.

absl::StatusOr<DeviceInfo> WatchedDriver::Describe(int device) {
  return Fallible([&] { return Base::Describe(device); });
}

bool WatchedDriver::IsActive(int device) {
  return Shielded([&] { return Base::IsActive(device); });
}

std::optional<int> WatchedDriver::CurrentDevice() {
  return Shielded([&] { return Base::CurrentDevice(); });
}

absl::StatusOr<MemoryInfo> WatchedDriver::QueryMemory(int device) {
  return Fallible([&] { return Base::QueryMemory(device); });
}

absl::StatusOr<Address> WatchedDriver::ReserveAddresses(int device,
                                                        size_t bytes) {
  return Fallible([&] { return Base::ReserveAddresses(device, bytes); });
}

absl::Status WatchedDriver::FreeAddresses(int device, Range range) {
  return Fallible([&] { return Base::FreeAddresses(device, range); });
}

absl::StatusOr<PointerInfo> WatchedDriver::DescribePointer(Address address) {
  return Fallible([&] { return Base::DescribePointer(address); });
}

absl::StatusOr<StreamRef> WatchedDriver::CreateStream(int device,
                                                      StreamOptions options) {
  return Fallible([&] { return Base::CreateStream(device, options); });
}

absl::Status WatchedDriver::DestroyStream(StreamRef stream) {
  return Fallible([&] { return Base::DestroyStream(stream); });
}

absl::Status WatchedDriver::SynchronizeStream(StreamRef stream) {
  return Fallible([&] { return Base::SynchronizeStream(stream); });
}

absl::StatusOr<int> WatchedDriver::DeviceOfStream(void* handle) {
  return Fallible([&] { return Base::DeviceOfStream(handle); });
}

absl::StatusOr<EventHandle> WatchedDriver::CreateEvent(int device) {
  return Fallible([&] { return Base::CreateEvent(device); });
}

absl::Status WatchedDriver::DestroyEvent(int device, EventHandle event) {
  return Shielded([&] { return Base::DestroyEvent(device, event); });
}

absl::Status WatchedDriver::SynchronizeEvent(int device, EventHandle event) {
  return Fallible([&] { return Base::SynchronizeEvent(device, event); });
}

absl::Status WatchedDriver::Copy(Address to, Address from, size_t bytes,
                                 CopyKind kind, StreamRef stream) {
  return Fallible([&] { return Base::Copy(to, from, bytes, kind, stream); });
}

absl::Status WatchedDriver::SetPeerAccess(int device, int peer, bool enabled) {
  return Fallible([&] { return Base::SetPeerAccess(device, peer, enabled); });
}

}  // namespace blockyard::internal
