#ifndef BLOCKYARD_DRIVER_SIMULATED_PHYSICAL_MEMORY_H_
#define BLOCKYARD_DRIVER_SIMULATED_PHYSICAL_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/simulated/interval_map.h"
#include "driver/simulated/memory_file.h"

namespace blockyard::internal::simulated {

// The contents of memory, by physical address. That of host memory is its
// pointer. Device memory lies far above, in one sparse file, and its addresses
// are never reused. Every range lies within one allocation.
//
// A stamp on device memory is only noted, and hides the bytes beneath it.
class PhysicalMemory {
 public:
  absl::StatusOr<Range> Allocate(size_t bytes);
  void Free(Range allocation);
  // Lets the host reach `allocation` at `address`.
  absl::Status MapAt(Address address, Range allocation) const;

  // Gives `allocation` a file of its own. Earlier MapAt calls must be repeated.
  absl::Status MakeShareable(Range allocation);
  // Requires MakeShareable or Import.
  absl::StatusOr<int> Export(Range allocation) const;
  // Gives the same allocation for the same page, until that is freed.
  absl::StatusOr<Range> Import(int fd);

  absl::Status Fill(Range range, uint8_t value);
  absl::Status Stamp(Range range, uint32_t word);
  absl::Status Copy(Address to, Range from);
  // Requires whole, aligned words.
  absl::StatusOr<uint64_t> CountWrongWords(Range range, uint32_t word) const;

 private:
  static constexpr Address kFirstDeviceAddress = Address{1} << 60;

  struct Place {
    const MemoryFile* file;
    Range range;
    bool shared;
  };
  // A stretch of memory that repeats one word, or must be read to be known.
  struct Run {
    Range range;
    std::optional<uint32_t> word;
  };

  static bool OnHost(Address address) { return address < kFirstDeviceAddress; }
  Range TakeAddresses(size_t bytes);
  Place Locate(Range range) const;
  Run FirstRun(Range range) const;
  absl::Status Read(Range range, char* to) const;
  absl::Status Write(Range range, const char* from);
  absl::Status WritePattern(Range range, uint32_t word);

  std::unique_ptr<MemoryFile> file_;  // Made on first use.
  std::map<Address, std::unique_ptr<MemoryFile>> shared_files_;
  IntervalMap<uint32_t> stamps_;
  Address next_address_ = kFirstDeviceAddress;
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_PHYSICAL_MEMORY_H_
