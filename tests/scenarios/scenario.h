#ifndef BLOCKYARD_TESTS_SCENARIOS_SCENARIO_H_
#define BLOCKYARD_TESTS_SCENARIOS_SCENARIO_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/kernels.h"
#include "driver/types.h"
#include "gtest/gtest.h"
#include "stats/counters.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_driver.h"

namespace blockyard::internal {

struct Setting {
  DriverSpec spec;
  Backing backing = Backing::kPages;

  friend std::ostream& operator<<(std::ostream& out, const Setting& setting) {
    return out << setting.spec
               << (setting.backing == Backing::kPages ? "_pages" : "_segments");
  }
};

// Each has the simulated driver and a real GPU.
std::vector<Setting> OnBacking(Backing backing);
std::vector<Setting> OnBothBackings();
// Both backings, and also drivers that lack every optional capability.
std::vector<Setting> OnOldDriversToo();

#define BLOCKYARD_RUN_SCENARIOS(suite, settings)                        \
  INSTANTIATE_TEST_SUITE_P(Drivers, suite, testing::ValuesIn(settings), \
                           testing::PrintToStringParamName())

// Faults that users of GPU allocators have met, each played on a fresh
// allocator. The helpers fail the test on an error, and so does a wrong word
// that Verify has counted.
class Scenario : public testing::TestWithParam<Setting>, protected TestDriver {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Replaces the allocator, and with it the streams of NewStream.
  void Start(const std::string& options = "");
  void Stop() { allocator_.reset(); }
  // Plays `body` on a known, a foreign and a per-thread stream, each time with
  // a new allocator.
  void OnEachKindOfStream(const std::string& options,
                          absl::FunctionRef<void(StreamRef)> body);
  // Adds an observer to the present allocator.
  void Observe(std::function<void(const Event&)> observer);
  Allocator& allocator() { return *allocator_; }
  bool on_pages() const { return GetParam().backing == Backing::kPages; }

  template <typename T>
  static T Value(const absl::StatusOr<T>& result) {
    EXPECT_OK(result);
    return result.ok() ? *result : T{};
  }

  StreamRef NewStream() { return Value(allocator().CreateStream(0)); }
  // One that the allocator is told nothing about. The test destroys it.
  StreamRef NewForeignStream() { return Value(driver().CreateStream(0, {})); }
  static StreamRef PerThreadStream() {
    return {0, ToPointer(StreamRef::kPerThreadHandle)};
  }
  // Queues 200 ms of work.
  void KeepBusy(StreamRef stream);
  // Unknown to the allocator, as an application's own wait is.
  void WaitFor(StreamRef stream);

  // Empty on failure.
  Range Allocate(size_t bytes, StreamRef stream, PoolId pool = kDefaultPool);
  Range AllocatePinned(size_t bytes);
  void Record(Range block, StreamRef stream);
  void Free(Range block);
  void Stamp(Range block, StreamRef stream, uint32_t word);
  void Verify(Range block, StreamRef stream, uint32_t word);

  Counters Stats(int device = 0) { return Value(allocator().Stats(device)); }
  size_t Reserved(int device = 0);
  size_t PeakReserved(int device = 0);
  size_t ReservedAfterEmptying(int device = 0);

  // Runs the program in child.cc, and returns its exit status and output.
  std::pair<int, std::string> RunChild(const std::string& arguments);

 private:
  std::list<std::function<void(const Event&)>> observers_;
  std::unique_ptr<Allocator> allocator_;
};

inline bool Overlap(Range a, Range b) {
  return a.begin < b.end() && b.begin < a.end();
}

inline auto IsOutOfMemory() {
  return StatusIs(absl::StatusCode::kResourceExhausted,
                  testing::ContainsRegex("[Oo]ut of"));
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_SCENARIOS_SCENARIO_H_
