#include "driver/simulated/memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "driver/argument_checks.h"

namespace blockyard::internal::simulated {
namespace {

using Kind = Mapping::Kind;

absl::Status CheckPageMultiple(size_t bytes) {
  if (bytes == 0 || bytes % SimulatedOptions::kPageGranularity != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(bytes, " is not a positive multiple of 2 MiB"));
  }
  return absl::OkStatus();
}

absl::Status CheckNotEmpty(size_t bytes) {
  return bytes == 0 ? absl::InvalidArgumentError("cannot allocate 0 bytes")
                    : absl::OkStatus();
}

}  // namespace

Memory::Memory(const SimulatedOptions& options, PhysicalMemory& physical,
               MemoryMap& map, AccessHistory& history, Violations& violations)
    : options_(options),
      physical_(physical),
      map_(map),
      history_(history),
      violations_(violations),
      device_addresses_(options.host_visible ? AddressSpace::Kind::kReserved
                                             : AddressSpace::Kind::kInvented),
      usage_(options.device_count) {}

MemoryInfo Memory::Query(int device) const {
  const Usage& usage = usage_[device];
  return {.free_bytes =
              options_.device_bytes - usage.own_bytes - usage.outside_bytes,
          .total_bytes = options_.device_bytes};
}

std::vector<ProcessMemory> Memory::ListProcesses(int device) const {
  const Usage& usage = usage_.at(device);
  return {{.id = getpid(), .bytes = usage.own_bytes},
          {.id = 0, .bytes = usage.outside_bytes}};
}

void Memory::SetOutsideBytes(int device, size_t bytes) {
  Usage& usage = usage_.at(device);
  usage.outside_bytes =
      std::min(bytes, options_.device_bytes - usage.own_bytes);
}

SimulatedResources Memory::resources() const {
  SimulatedResources held = held_;
  held.pages = page_handles_.size();
  for (const Usage& usage : usage_) held.device_bytes += usage.own_bytes;
  return held;
}

absl::StatusOr<Address> Memory::AllocateSegment(int device, size_t bytes) {
  BLOCKYARD_RETURN_IF_ERROR(CheckNotEmpty(bytes));
  BLOCKYARD_ASSIGN_OR_RETURN(const Range physical,
                             AllocatePhysical(device, bytes));
  absl::StatusOr<Address> address = device_addresses_.Allocate(bytes);
  if (address.ok()) {
    if (absl::Status shown = ShowToHost(*address, physical); !shown.ok()) {
      device_addresses_.Free({*address, bytes});
      address = std::move(shown);
    }
  }
  if (!address.ok()) {
    FreePhysical(physical, device);
    return address;
  }
  map_.Insert({Kind::kSegment, {*address, bytes}, physical.begin, device});
  ++held_.segments;
  return address;
}

absl::StatusOr<Range> Memory::FreeSegment(int device, Address address) {
  const Mapping* const mapping = map_.StartingAt(address, Kind::kSegment);
  if (mapping == nullptr || mapping->device != device) {
    return violations_.Refuse(absl::StrCat("FreeSegment of ", Hex(address),
                                           ", which is no segment of device ",
                                           device));
  }
  const Range range = mapping->range;
  map_.ExpectIdle(*mapping, "FreeSegment");
  BLOCKYARD_RETURN_IF_ERROR(device_addresses_.Reset(range));
  device_addresses_.Free(range);
  FreePhysical(mapping->physical_range(), device);
  map_.Erase(address);
  --held_.segments;
  return range;
}

absl::StatusOr<Address> Memory::ReserveAddresses(size_t bytes) {
  BLOCKYARD_RETURN_IF_ERROR(CheckPageMultiple(bytes));
  BLOCKYARD_ASSIGN_OR_RETURN(const Address address,
                             device_addresses_.Allocate(bytes));
  reservations_[address] = bytes;
  held_.address_bytes += bytes;
  return address;
}

absl::Status Memory::FreeAddresses(Range range) {
  const auto it = reservations_.find(range.begin);
  if (it == reservations_.end() || it->second != range.bytes) {
    return violations_.Refuse(absl::StrCat("FreeAddresses of ", Text(range),
                                           ", which is not one reservation"));
  }
  if (!map_.Overlapping(range).empty()) {
    return violations_.Refuse(absl::StrCat("FreeAddresses of ", Text(range),
                                           ", where a page is still mapped"));
  }
  reservations_.erase(it);
  device_addresses_.Free(range);
  held_.address_bytes -= range.bytes;
  return absl::OkStatus();
}

absl::StatusOr<PageHandle> Memory::CreatePage(int device, size_t bytes) {
  BLOCKYARD_RETURN_IF_ERROR(CheckPageMultiple(bytes));
  BLOCKYARD_ASSIGN_OR_RETURN(const Range physical,
                             AllocatePhysical(device, bytes));
  return AddHandle(pages_[physical.begin] = {physical, device});
}

absl::StatusOr<PageHandle> Memory::CreateHostPage(int device, size_t bytes) {
  if (!options_.has_host_pages)
    return absl::UnimplementedError("the device has no pages in host memory");
  BLOCKYARD_RETURN_IF_ERROR(CheckPageMultiple(bytes));
  BLOCKYARD_RETURN_IF_ERROR(CheckCanPin(bytes));
  BLOCKYARD_ASSIGN_OR_RETURN(const Range physical, physical_.Allocate(bytes));
  held_.host_page_bytes += bytes;
  return AddHandle(pages_[physical.begin] = {.physical = physical,
                                             .device = device,
                                             .on_host = true});
}

absl::Status Memory::ReleasePage(PageHandle page) {
  BLOCKYARD_ASSIGN_OR_RETURN(Page* const found, FindPage(page));
  for (const Address address : found->mapped_at) {
    const Mapping& mapping = *map_.Containing(address);
    if (mapping.page == page) map_.ExpectIdle(mapping, "ReleasePage");
  }
  page_handles_.Erase(static_cast<uintptr_t>(page));
  --found->handles;
  FreeIfUnused(*found);
  return absl::OkStatus();
}

absl::Status Memory::MapPage(Range range, PageHandle page) {
  BLOCKYARD_ASSIGN_OR_RETURN(Page* const found, FindPage(page));
  const auto refuse = [&](const char* reason) {
    return violations_.Refuse(absl::StrCat("MapPage to ", Text(range), reason));
  };
  if (range.bytes != found->physical.bytes) {
    return refuse(", which is not the size of the page");
  }
  if (range.begin % SimulatedOptions::kPageGranularity != 0) {
    return refuse(", which is not aligned");
  }
  if (!IsReserved(range)) return refuse(", which is not in one reservation");
  if (!map_.Overlapping(range).empty()) {
    return refuse(", where a page is already mapped");
  }
  BLOCKYARD_RETURN_IF_ERROR(ShowToHost(range.begin, found->physical));
  map_.Insert({Kind::kPage, range, found->physical.begin, found->device, page});
  found->mapped_at.push_back(range.begin);
  ++held_.mappings;
  return absl::OkStatus();
}

absl::Status Memory::UnmapPage(Range range) {
  const Mapping* const mapping = map_.StartingAt(range.begin, Kind::kPage);
  if (mapping == nullptr || mapping->range != range) {
    return violations_.Refuse(absl::StrCat("UnmapPage of ", Text(range),
                                           ", which is not one mapping"));
  }
  map_.ExpectIdle(*mapping, "UnmapPage");
  BLOCKYARD_RETURN_IF_ERROR(device_addresses_.Reset(range));
  Page& page = pages_.at(mapping->physical);
  map_.Erase(range.begin);
  --held_.mappings;
  std::erase(page.mapped_at, range.begin);
  FreeIfUnused(page);
  return absl::OkStatus();
}

absl::Status Memory::SetAccess(Range range, int accessor, bool allowed) {
  const std::vector<Mapping*> run = map_.Covering(range);
  if (run.empty() || run.front()->kind != Kind::kPage ||
      run.front()->range.begin != range.begin ||
      run.back()->range.end() != range.end()) {
    return violations_.Refuse(
        absl::StrCat("SetAccess to ", Text(range),
                     ", which is not a run of whole mappings"));
  }
  for (const Mapping* mapping : run) {
    if (allowed && mapping->device != accessor && !options_.has_peer_access) {
      return absl::UnimplementedError("the devices have no peer access");
    }
  }
  for (Mapping* mapping : run) {
    std::erase(mapping->accessors, accessor);
    if (allowed) {
      mapping->accessors.push_back(accessor);
    } else {
      map_.ExpectIdle(*mapping, "SetAccess revoking use", accessor);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int> Memory::ExportPage(PageHandle page) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Page* const found, FindPage(page));
  if (found->on_host)
    return absl::InvalidArgumentError("a host page cannot be exported");
  BLOCKYARD_RETURN_IF_ERROR(physical_.MakeShareable(found->physical));
  for (const Address address : found->mapped_at) {
    BLOCKYARD_RETURN_IF_ERROR(ShowToHost(address, found->physical));
  }
  return physical_.Export(found->physical);
}

absl::StatusOr<PageHandle> Memory::ImportPage(int device, int fd) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Range physical, physical_.Import(fd));
  const Page page = {.physical = physical, .device = device, .imported = true};
  return AddHandle(pages_.try_emplace(physical.begin, page).first->second);
}

absl::StatusOr<Address> Memory::AllocatePinned(int device, size_t bytes) {
  BLOCKYARD_RETURN_IF_ERROR(CheckNotEmpty(bytes));
  BLOCKYARD_RETURN_IF_ERROR(CheckCanPin(bytes));
  BLOCKYARD_ASSIGN_OR_RETURN(const Address address,
                             pinned_addresses_.Allocate(bytes));
  map_.Insert({Kind::kPinned, {address, bytes}, address, device});
  ++held_.pinned_blocks;
  held_.pinned_bytes += bytes;
  return address;
}

absl::Status Memory::FreePinned(Address address) {
  const Mapping* const mapping = map_.StartingAt(address, Kind::kPinned);
  if (mapping == nullptr) {
    return violations_.Refuse(absl::StrCat("FreePinned of ", Hex(address),
                                           ", which is no pinned block"));
  }
  const Range range = mapping->range;
  map_.ExpectIdle(*mapping, "FreePinned");
  BLOCKYARD_RETURN_IF_ERROR(pinned_addresses_.Reset(range));
  pinned_addresses_.Free(range);
  history_.Forget(range);
  map_.Erase(address);
  --held_.pinned_blocks;
  held_.pinned_bytes -= range.bytes;
  return absl::OkStatus();
}

absl::Status Memory::RegisterHost(int device, Range range) {
  const std::vector<Mapping*> known = map_.Overlapping(range);
  if (!known.empty() && known.front()->on_host()) return AlreadyPinnedError();
  if (range.begin == 0 || range.end() <= range.begin || !known.empty() ||
      !IsPageable(range.begin)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot pin ", Text(range), ": not host memory"));
  }
  map_.Insert({Kind::kRegistered, range, range.begin, device});
  ++held_.registered_ranges;
  return absl::OkStatus();
}

absl::Status Memory::UnregisterHost(Address address) {
  const Mapping* const mapping = map_.StartingAt(address, Kind::kRegistered);
  if (mapping == nullptr) return NotRegisteredError();
  map_.ExpectIdle(*mapping, "UnregisterHost");
  history_.Forget(mapping->range);
  map_.Erase(address);
  --held_.registered_ranges;
  return absl::OkStatus();
}

PointerInfo Memory::DescribePointer(Address address) {
  const Mapping* const mapping = map_.Containing(address);
  if (mapping == nullptr) return {.host_address = address};
  if (mapping->on_host()) {
    return {MemoryKind::kPinned, mapping->device, address, address};
  }
  return {MemoryKind::kDevice, mapping->device, address, 0};
}

absl::Status Memory::SetPeerAccess(int device, int peer, bool enabled) {
  if (device == peer) return OwnPeerError(device);
  if (!options_.has_peer_access) {
    return absl::UnimplementedError("the devices have no peer access");
  }
  if (enabled && !peers_.emplace(device, peer).second) {
    return absl::AlreadyExistsError("peer access is on already");
  }
  if (!enabled && peers_.erase({device, peer}) == 0) {
    return absl::FailedPreconditionError("peer access is off already");
  }
  return absl::OkStatus();
}

bool Memory::CanReach(int device, const Mapping& mapping) const {
  if (mapping.kind == Kind::kPage) {
    return std::ranges::count(mapping.accessors, device) > 0;
  }
  return mapping.on_host() || mapping.device == device ||
         peers_.contains({device, mapping.device});
}

bool Memory::IsPageable(Address address) const {
  return map_.Containing(address) == nullptr &&
         !device_addresses_.Owns(address) && !pinned_addresses_.Owns(address);
}

absl::Status Memory::CheckCanPin(size_t bytes) const {
  if (bytes <=
      options_.pinnable_bytes - held_.pinned_bytes - held_.host_page_bytes)
    return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("the simulated host cannot pin ", bytes, " more bytes"));
}

absl::StatusOr<Range> Memory::AllocatePhysical(int device, size_t bytes) {
  if (const size_t free_bytes = Query(device).free_bytes; bytes > free_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("simulated device ", device, " is out of memory: ", bytes,
                     " bytes asked, ", free_bytes, " free"));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const Range physical, physical_.Allocate(bytes));
  usage_[device].own_bytes += bytes;
  return physical;
}

void Memory::FreePhysical(Range physical, std::optional<int> charged_device) {
  history_.Forget(physical);
  physical_.Free(physical);
  if (charged_device) usage_[*charged_device].own_bytes -= physical.bytes;
}

absl::Status Memory::ShowToHost(Address address, Range physical) const {
  return options_.host_visible ? physical_.MapAt(address, physical)
                               : absl::OkStatus();
}

absl::StatusOr<Memory::Page*> Memory::FindPage(PageHandle handle) {
  const auto value = static_cast<uintptr_t>(handle);
  if (Page* const* const page = page_handles_.Find(value)) return *page;
  return violations_.Refuse(
      absl::StrCat("page ", Hex(value), " is released or unknown"));
}

PageHandle Memory::AddHandle(Page& page) {
  ++page.handles;
  return PageHandle{page_handles_.Insert(&page)};
}

void Memory::FreeIfUnused(const Page& page) {
  if (page.handles > 0 || !page.mapped_at.empty()) return;
  const Range physical = page.physical;
  if (page.on_host) held_.host_page_bytes -= physical.bytes;
  FreePhysical(physical, page.imported || page.on_host
                             ? std::nullopt
                             : std::optional(page.device));
  pages_.erase(physical.begin);
}

bool Memory::IsReserved(Range range) const {
  const auto next = reservations_.upper_bound(range.begin);
  if (next == reservations_.begin()) return false;
  const Range reservation = {std::prev(next)->first, std::prev(next)->second};
  return reservation.Contains(range.begin) &&
         range.bytes <= reservation.end() - range.begin;
}

}  // namespace blockyard::internal::simulated
