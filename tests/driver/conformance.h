#ifndef BLOCKYARD_TESTS_DRIVER_CONFORMANCE_H_
#define BLOCKYARD_TESTS_DRIVER_CONFORMANCE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"
#include "driver/driver.h"
#include "driver/kernels.h"
#include "driver/types.h"
#include "tests/support/test_driver.h"

namespace blockyard::internal {

// What every Driver must do. Link this library, and instantiate the suite with
// the DriverSpecs to try. No test lets a kernel touch a bad address, which
// would ruin a real GPU's context for the tests after it.
class ConformanceTest : public DriverTest {
 protected:
  static constexpr StreamRef kLegacy = {};

  void SetUp() override;
  // Frees all that the helpers made, however the test ended.
  void TearDown() override;

  // On failure these fail the test and give something empty and harmless.
  StreamRef NewStream(StreamOptions options = {}, int device = 0);
  EventHandle NewEvent(int device = 0);
  Range NewSegment(size_t bytes, int device = 0);
  Range NewPinned(size_t bytes);
  EventHandle Record(StreamRef stream);

  absl::StatusOr<GraphHandle> EndCapture(StreamRef stream);
  absl::Status Hold(StreamRef stream);
  // Runs at the end, latest first, once no work is left.
  void Defer(std::function<absl::Status()> cleanup);

  // Whether `event` is still not done after long enough for it to have been.
  bool StaysPending(EventHandle event);
  // Waits for all work, then counts the words that differ from `word`.
  absl::StatusOr<uint64_t> WrongWords(Range range, uint32_t word);
  // For a test that makes a bad call on purpose.
  void ForgiveViolations();

  // All on device 0. The streams are non-blocking.
  DeviceInfo info_;
  StreamRef a_;
  StreamRef b_;
  Range block_;

 private:
  std::vector<StreamRef> streams_;
  std::vector<StreamRef> held_;
  std::vector<std::function<absl::Status()>> cleanups_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_DRIVER_CONFORMANCE_H_
