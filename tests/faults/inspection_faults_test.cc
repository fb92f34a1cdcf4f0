// Scopes, recordings and dumps when host memory runs out.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "base/status_macros.h"
#include "gtest/gtest.h"
#include "stats/dump.h"
#include "tests/properties/watched_driver.h"
#include "tests/support/status_matchers.h"
#include "trace/recorder.h"

namespace blockyard::internal {
namespace {

constexpr size_t kBlocks = 20;

// A short program whose `nth` host allocation fails. Says whether it got there.
bool SurviveFault(uint64_t nth) {
  WatchedDriver driver({.host_visible = false}, Lie::kNone,
                       {.kind = Faults::Kind::kHostAllocation, .first = nth});
  Allocator allocator(driver);
  Scopes scopes(allocator);
  const std::string path = testing::TempDir() + "/faults.csv";
  std::filesystem::remove(path);
  const auto recorder = Recorder::Start(path, allocator, scopes);
  EXPECT_OK(recorder);
  const auto insist = [&](absl::FunctionRef<absl::Status()> call) {
    if (driver.Serve(call, /*with_faults=*/true).ok()) return;
    EXPECT_OK(call());
  };

  insist([&] { return scopes.Push("a name too long to be stored inline"); });
  std::vector<Address> blocks(kBlocks);
  for (Address& block : blocks) {
    insist([&]() -> absl::Status {
      BLOCKYARD_ASSIGN_OR_RETURN(block, allocator.Allocate(kKiB, {}));
      return absl::OkStatus();
    });
  }
  for (const auto dump : {DumpText, DumpJson, DumpPrometheus, DumpLiveBlocks}) {
    insist([&]() -> absl::Status {
      BLOCKYARD_ASSIGN_OR_RETURN(const Snapshot now, scopes.TakeSnapshot());
      return dump(now).empty() ? absl::DataLossError("") : absl::OkStatus();
    });
  }
  for (const Address block : blocks) {
    insist([&] { return allocator.Free(block); });
  }
  insist([&] { return scopes.Pop(); });

  EXPECT_EQ(scopes.CurrentName(), nullptr);
  const DeviceSnapshot end = scopes.TakeSnapshot().value().devices.at(0);
  EXPECT_EQ(end.counters.blocks.current(), 0);
  EXPECT_EQ(end.scopes.at(0).current_bytes, 0);
  EXPECT_GE(end.scopes.at(0).peak_bytes, (kBlocks - 1) * kKiB);
  return driver.faults_caused() > 0;
}

TEST(Inspection, SurvivesEachHostAllocationFailing) {
  uint64_t nth = 1;
  while (SurviveFault(nth) && !HasFailure()) ++nth;
  EXPECT_GT(nth, kBlocks);
  EXPECT_FALSE(HasFailure()) << "at host allocation " << nth;
}

}  // namespace
}  // namespace blockyard::internal
