// SimulatedDriver's calls about memory.

#include "base/status_macros.h"
#include "driver/simulated/machine.h"
#include "driver/simulated/simulated_driver.h"

namespace blockyard::internal {
namespace {

using simulated::Machine;
using enum SimulatedCall;

template <typename Body>
auto CallVirtualMemory(Machine& machine, SimulatedCall call, int device,
                       Body body) {
  return machine.Call(call, device, [&]() -> decltype(body(machine.memory)) {
    if (!machine.options.has_virtual_memory) {
      return absl::UnimplementedError("the device has no virtual memory");
    }
    return body(machine.memory);
  });
}

// A real free may wait for the device, so no capture is safe from it.
absl::Status PrepareToFree(Machine& machine, int device, const char* call) {
  BLOCKYARD_RETURN_IF_ERROR(machine.captures.CheckMode(call));
  BLOCKYARD_RETURN_IF_ERROR(machine.captures.CheckDevice(device, call));
  return machine.options.free_waits ? machine.WaitForDevice(device)
                                    : absl::OkStatus();
}

}  // namespace

using simulated::Memory;

absl::StatusOr<Address> SimulatedDriver::AllocateSegment(int device,
                                                         size_t bytes) {
  return machine_->Call(
      kAllocateSegment, device, [&]() -> absl::StatusOr<Address> {
        BLOCKYARD_RETURN_IF_ERROR(
            machine_->captures.CheckMode("AllocateSegment"));
        return machine_->memory.AllocateSegment(device, bytes);
      });
}

absl::Status SimulatedDriver::FreeSegment(int device, Address address) {
  return machine_->Call(kFreeSegment, device, [&]() -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(PrepareToFree(*machine_, device, "FreeSegment"));
    BLOCKYARD_ASSIGN_OR_RETURN(const Range range,
                               machine_->memory.FreeSegment(device, address));
    machine_->AnnounceMapping(kFreeSegment, range);
    return absl::OkStatus();
  });
}

absl::StatusOr<Address> SimulatedDriver::ReserveAddresses(int device,
                                                          size_t bytes) {
  return CallVirtualMemory(
      *machine_, kReserveAddresses, device,
      [&](Memory& memory) { return memory.ReserveAddresses(bytes); });
}

absl::Status SimulatedDriver::FreeAddresses(int device, Range range) {
  return CallVirtualMemory(
      *machine_, kFreeAddresses, device,
      [&](Memory& memory) { return memory.FreeAddresses(range); });
}

absl::StatusOr<PageHandle> SimulatedDriver::CreatePage(int device,
                                                       size_t bytes) {
  return CallVirtualMemory(*machine_, kCreatePage, device, [&](Memory& memory) {
    return memory.CreatePage(device, bytes);
  });
}

absl::Status SimulatedDriver::ReleasePage(int device, PageHandle page) {
  return CallVirtualMemory(
      *machine_, kReleasePage, device,
      [&](Memory& memory) { return memory.ReleasePage(page); });
}

absl::Status SimulatedDriver::MapPage(int device, Range range,
                                      PageHandle page) {
  return CallVirtualMemory(*machine_, kMapPage, device, [&](Memory& memory) {
    BLOCKYARD_RETURN_IF_ERROR(memory.MapPage(range, page));
    machine_->AnnounceMapping(kMapPage, range);
    return absl::OkStatus();
  });
}

absl::Status SimulatedDriver::UnmapPage(int device, Range range) {
  return CallVirtualMemory(*machine_, kUnmapPage, device, [&](Memory& memory) {
    if (machine_->options.unmap_waits) {
      BLOCKYARD_RETURN_IF_ERROR(machine_->WaitForDevice(device));
    }
    BLOCKYARD_RETURN_IF_ERROR(memory.UnmapPage(range));
    machine_->AnnounceMapping(kUnmapPage, range);
    return absl::OkStatus();
  });
}

absl::Status SimulatedDriver::SetAccess(int device, Range range, int accessor,
                                        bool allowed) {
  return CallVirtualMemory(*machine_, kSetAccess, device, [&](Memory& memory) {
    BLOCKYARD_RETURN_IF_ERROR(machine_->CheckDevice(accessor));
    return memory.SetAccess(range, accessor, allowed);
  });
}

absl::StatusOr<int> SimulatedDriver::ExportPage(int device, PageHandle page) {
  return CallVirtualMemory(*machine_, kExportPage, device, [&](Memory& memory) {
    return memory.ExportPage(page);
  });
}

absl::StatusOr<PageHandle> SimulatedDriver::ImportPage(int device, int fd) {
  return CallVirtualMemory(*machine_, kImportPage, device, [&](Memory& memory) {
    return memory.ImportPage(device, fd);
  });
}

absl::StatusOr<Address> SimulatedDriver::AllocatePinned(int device,
                                                        size_t bytes) {
  return machine_->Call(kAllocatePinned, device,
                        [&]() -> absl::StatusOr<Address> {
                          BLOCKYARD_RETURN_IF_ERROR(
                              machine_->captures.CheckMode("AllocatePinned"));
                          return machine_->memory.AllocatePinned(device, bytes);
                        });
}

absl::Status SimulatedDriver::FreePinned(int device, Address address) {
  return machine_->Call(kFreePinned, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(PrepareToFree(*machine_, device, "FreePinned"));
    return machine_->memory.FreePinned(address);
  });
}

absl::Status SimulatedDriver::RegisterHost(int device, Range range) {
  return machine_->Call(kRegisterHost, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(machine_->captures.CheckMode("RegisterHost"));
    return machine_->memory.RegisterHost(device, range);
  });
}

absl::Status SimulatedDriver::UnregisterHost(int device, Address address) {
  return machine_->Call(kUnregisterHost, device, [&] {
    BLOCKYARD_RETURN_IF_ERROR(machine_->captures.CheckMode("UnregisterHost"));
    return machine_->memory.UnregisterHost(address);
  });
}

absl::StatusOr<PointerInfo> SimulatedDriver::DescribePointer(Address address) {
  return machine_->Call(kDescribePointer, [&]() -> absl::StatusOr<PointerInfo> {
    return machine_->memory.DescribePointer(address);
  });
}

}  // namespace blockyard::internal
