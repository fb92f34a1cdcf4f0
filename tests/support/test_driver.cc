#include "tests/support/test_driver.h"

#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "base/status_macros.h"
#include "driver/cuda/cuda_driver.h"
#include "driver/open_kernels.h"

namespace blockyard::internal {
namespace {

absl::StatusOr<OpenedDriver> WithKernels(std::shared_ptr<Driver> driver) {
  OpenedDriver opened = {.driver = std::move(driver)};
  BLOCKYARD_ASSIGN_OR_RETURN(opened.kernels, OpenKernels(*opened.driver));
  opened.simulated = dynamic_cast<SimulatedDriver*>(opened.driver.get());
  return opened;
}

DriverSpec CudaSpecWith(const CudaDriverOptions& options, std::string name) {
  return {std::move(name), [options]() -> absl::StatusOr<OpenedDriver> {
            BLOCKYARD_ASSIGN_OR_RETURN(auto driver, CreateCudaDriver(options));
            return WithKernels(std::move(driver));
          }};
}

void SkipOrFail(const absl::Status& status) {
  const char* const required = std::getenv("BLOCKYARD_REQUIRE_GPU");
  if (absl::IsUnavailable(status) &&
      (required == nullptr || std::string_view(required) != "1")) {
    GTEST_SKIP() << status.message();
  }
  FAIL() << "Cannot open the driver: " << status;
}

}  // namespace

DriverSpec SimulatedSpec(const SimulatedOptions& options, std::string name) {
  return {std::move(name), [options] {
            return WithKernels(std::make_shared<SimulatedDriver>(options));
          }};
}

DriverSpec CudaSpec() { return CudaSpecWith({}, "cuda"); }

DriverSpec MinimalSimulatedSpec() {
  return SimulatedSpec({.has_virtual_memory = false,
                        .has_stream_ids = false,
                        .has_graph_lifetimes = false,
                        .has_device_events = false},
                       "simulated_minimal");
}

DriverSpec MinimalCudaSpec() {
  return CudaSpecWith({.virtual_memory = false,
                       .stream_ids = false,
                       .graph_lifetimes = false,
                       .device_events = false},
                      "cuda_minimal");
}

TestDriver::~TestDriver() {
  if (simulated() == nullptr) return;
  for (const std::string& violation : simulated()->violations()) {
    ADD_FAILURE() << "The simulated driver reports: " << violation;
  }
}

bool TestDriver::Open(const DriverSpec& spec) {
  absl::StatusOr<OpenedDriver> opened = spec.open();
  if (!opened.ok()) {
    SkipOrFail(opened.status());
    return false;
  }
  opened_ = *std::move(opened);
  return true;
}

}  // namespace blockyard::internal
