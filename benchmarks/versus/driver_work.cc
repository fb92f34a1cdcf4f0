#include "benchmarks/versus/driver_work.h"

#include <cstdint>

#include "driver/simulated/simulated_driver.h"
#include "driver/simulated/simulated_types.h"
#include "trace/pytorch_model/model.h"

namespace blockyard::benchmarks {
namespace {

// In microseconds, measured on an H100 and an H200 with driver 580. A page
// costs the same whatever its size, and access is paid for each mapping even
// when one call covers many.
constexpr double kCreate = 13;
constexpr double kMap = 1;
constexpr double kSetAccess = 31;
constexpr double kUnmap = 21;
constexpr double kRelease = 18;
// A cudaMalloc and its cudaFree took 74 to 494. This is half of the middle.
constexpr double kSegmentCall = 142;
constexpr double kEventCall = 0.15;

}  // namespace

DriverWork DriverWork::Of(const internal::SimulatedDriver& driver) {
  using enum internal::SimulatedCall;
  const auto count = [&](auto... calls) {
    return (driver.call_count(calls) + ...);
  };
  return {.new_pages = count(kCreatePage),
          .released_pages = count(kReleasePage),
          .mappings = count(kMapPage),
          .unmappings = count(kUnmapPage),
          .segment_calls = count(kAllocateSegment, kFreeSegment),
          .event_calls = count(kRecordEvent, kIsEventDone, kWaitForEvent)};
}

DriverWork DriverWork::Of(const internal::pytorch_model::Usage& usage) {
  return {.new_pages = usage.pages_mapped,
          .released_pages = usage.pages_unmapped,
          .mappings = usage.pages_mapped,
          .unmappings = usage.pages_unmapped,
          .segment_calls = usage.segments_allocated + usage.segments_freed};
}

double DriverWork::ModelledMilliseconds() const {
  const auto cost = [](uint64_t calls, double microseconds) {
    return static_cast<double>(calls) * microseconds / 1000;
  };
  return cost(new_pages, kCreate) + cost(mappings, kMap + kSetAccess) +
         cost(unmappings, kUnmap) + cost(released_pages, kRelease) +
         cost(segment_calls, kSegmentCall) + cost(event_calls, kEventCall);
}

}  // namespace blockyard::benchmarks
