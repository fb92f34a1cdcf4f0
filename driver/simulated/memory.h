#ifndef BLOCKYARD_DRIVER_SIMULATED_MEMORY_H_
#define BLOCKYARD_DRIVER_SIMULATED_MEMORY_H_

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/simulated/access_history.h"
#include "driver/simulated/address_space.h"
#include "driver/simulated/handle_table.h"
#include "driver/simulated/memory_map.h"
#include "driver/simulated/physical_memory.h"
#include "driver/simulated/simulated_types.h"
#include "driver/simulated/violations.h"
#include "driver/types.h"

namespace blockyard::internal::simulated {

// Segments, pages and pinned memory: who holds what, and who may reach it. The
// methods are those of Driver, for devices known to exist, and never wait.
class Memory {
 public:
  Memory(const SimulatedOptions& options, PhysicalMemory& physical,
         MemoryMap& map, AccessHistory& history, Violations& violations);

  MemoryInfo Query(int device) const;
  // The outside bytes are those of the process with the id 0.
  std::vector<ProcessMemory> ListProcesses(int device) const;
  void SetOutsideBytes(int device, size_t bytes);
  // Leaves streams and events at 0.
  SimulatedResources resources() const;

  absl::StatusOr<Address> AllocateSegment(int device, size_t bytes);
  absl::StatusOr<Range> FreeSegment(int device, Address address);

  absl::StatusOr<Address> ReserveAddresses(size_t bytes);
  absl::Status FreeAddresses(Range range);
  absl::StatusOr<PageHandle> CreatePage(int device, size_t bytes);
  absl::StatusOr<PageHandle> CreateHostPage(int device, size_t bytes);
  absl::Status ReleasePage(PageHandle page);
  absl::Status MapPage(Range range, PageHandle page);
  absl::Status UnmapPage(Range range);
  absl::Status SetAccess(Range range, int accessor, bool allowed);
  absl::StatusOr<int> ExportPage(PageHandle page);
  absl::StatusOr<PageHandle> ImportPage(int device, int fd);

  absl::StatusOr<Address> AllocatePinned(int device, size_t bytes);
  absl::Status FreePinned(Address address);
  absl::Status RegisterHost(int device, Range range);
  absl::Status UnregisterHost(Address address);
  PointerInfo DescribePointer(Address address);

  absl::Status SetPeerAccess(int device, int peer, bool enabled);
  bool CanReach(int device, const Mapping& mapping) const;
  // False for all that the driver has ever handed out, even if freed since.
  bool IsPageable(Address address) const;

 private:
  struct Usage {
    size_t own_bytes = 0;
    size_t outside_bytes = 0;
  };
  // A page's memory, which lives while a handle or a mapping does.
  struct Page {
    Range physical;
    int device = 0;
    bool imported = false;  // Then it counts against its maker.
    bool on_host = false;
    int handles = 0;
    std::vector<Address> mapped_at;
  };

  absl::Status CheckCanPin(size_t bytes) const;
  absl::StatusOr<Range> AllocatePhysical(int device, size_t bytes);
  void FreePhysical(Range physical, std::optional<int> charged_device);
  absl::Status ShowToHost(Address address, Range physical) const;
  absl::StatusOr<Page*> FindPage(PageHandle handle);
  PageHandle AddHandle(Page& page);
  void FreeIfUnused(const Page& page);
  bool IsReserved(Range range) const;

  const SimulatedOptions& options_;
  PhysicalMemory& physical_;
  MemoryMap& map_;
  AccessHistory& history_;
  Violations& violations_;

  AddressSpace device_addresses_;
  AddressSpace pinned_addresses_{AddressSpace::Kind::kUsable};
  std::vector<Usage> usage_;
  std::map<Address, size_t> reservations_;
  std::map<Address, Page> pages_;  // By physical address.
  HandleTable<Page*> page_handles_{0x30000000};
  std::set<std::pair<int, int>> peers_;  // The first may reach the second.
  SimulatedResources held_;
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_MEMORY_H_
