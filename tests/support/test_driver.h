#ifndef BLOCKYARD_TESTS_SUPPORT_TEST_DRIVER_H_
#define BLOCKYARD_TESTS_SUPPORT_TEST_DRIVER_H_

// Runs one test on the simulated driver and on a real GPU:
//
//   class CopyTest : public DriverTest {};
//   TEST_P(CopyTest, MovesBytes) { ... driver() ... kernels() ... }
//   INSTANTIATE_TEST_SUITE_P(Drivers, CopyTest,
//                            testing::Values(SimulatedSpec(), CudaSpec()),
//                            testing::PrintToStringParamName());
//
// A fixture with other parameters holds a TestDriver instead.

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/simulated/simulated_driver.h"
#include "gtest/gtest.h"

namespace blockyard::internal {

struct OpenedDriver {
  std::shared_ptr<Driver> driver;
  std::shared_ptr<Kernels> kernels;
  // The simulation that `driver` is or runs on, if any.
  SimulatedDriver* simulated = nullptr;
};

// A way to get a fresh driver. It prints as its name.
struct DriverSpec {
  std::string name;
  // Unavailable if there is no GPU.
  std::function<absl::StatusOr<OpenedDriver>()> open;

  friend std::ostream& operator<<(std::ostream& out, const DriverSpec& spec) {
    return out << spec.name;
  }
};

DriverSpec SimulatedSpec(const SimulatedOptions& options = {},
                         std::string name = "simulated");
DriverSpec CudaSpec();
// As on an older driver: none of the optional capabilities.
DriverSpec MinimalSimulatedSpec();
DriverSpec MinimalCudaSpec();

// Owns a test's driver. Declare it before whatever uses the driver: its
// destructor fails the test if the simulation has reported a violation.
class TestDriver {
 public:
  TestDriver() = default;
  TestDriver(const TestDriver&) = delete;
  TestDriver& operator=(const TestDriver&) = delete;
  ~TestDriver();

  // If this is false, return at once. The test is then skipped for want of a
  // GPU, or failed: on any other error, or if BLOCKYARD_REQUIRE_GPU is 1.
  [[nodiscard]] bool Open(const DriverSpec& spec);

  bool is_open() const { return opened_.driver != nullptr; }
  Driver& driver() const { return *opened_.driver; }
  Kernels& kernels() const { return *opened_.kernels; }
  // Null on a real GPU.
  SimulatedDriver* simulated() const { return opened_.simulated; }

 private:
  OpenedDriver opened_;
};

// A subclass that overrides SetUp calls this one, and returns unless is_open().
class DriverTest : public testing::TestWithParam<DriverSpec>,
                   protected TestDriver {
 protected:
  void SetUp() override { static_cast<void>(Open(GetParam())); }
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_SUPPORT_TEST_DRIVER_H_
