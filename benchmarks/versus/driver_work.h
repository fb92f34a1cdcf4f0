#ifndef BLOCKYARD_BENCHMARKS_VERSUS_DRIVER_WORK_H_
#define BLOCKYARD_BENCHMARKS_VERSUS_DRIVER_WORK_H_

#include <cstdint>

#include "driver/simulated/simulated_driver.h"
#include "trace/pytorch_model/model.h"

namespace blockyard::benchmarks {

// The driver calls of one pass over a trace.
struct DriverWork {
  static DriverWork Of(const internal::SimulatedDriver& driver);
  static DriverWork Of(const internal::pytorch_model::Usage& usage);

  // A move maps a page that exists already.
  uint64_t moved_pages() const { return mappings - new_pages; }
  // What the calls would take on an H100. It leaves out the allocator's own
  // work, the reserving of addresses, and waits for the device.
  double ModelledMilliseconds() const;

  uint64_t new_pages = 0;
  uint64_t released_pages = 0;
  uint64_t mappings = 0;
  uint64_t unmappings = 0;
  uint64_t segment_calls = 0;  // To allocate or to free.
  uint64_t event_calls = 0;    // To record, query or wait.
};

}  // namespace blockyard::benchmarks

#endif  // BLOCKYARD_BENCHMARKS_VERSUS_DRIVER_WORK_H_
