#include "tests/scenarios/scenario.h"

#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "allocator/options.h"

namespace blockyard::internal {

std::vector<Setting> OnBacking(Backing backing) {
  return {{SimulatedSpec({.patience = absl::Seconds(10)}), backing},
          {CudaSpec(), backing}};
}

std::vector<Setting> OnBothBackings() {
  std::vector<Setting> settings = OnBacking(Backing::kPages);
  for (Setting& setting : OnBacking(Backing::kSegments)) {
    settings.push_back(std::move(setting));
  }
  return settings;
}

std::vector<Setting> OnOldDriversToo() {
  std::vector<Setting> settings = OnBothBackings();
  settings.push_back({MinimalSimulatedSpec(), Backing::kSegments});
  settings.push_back({MinimalCudaSpec(), Backing::kSegments});
  return settings;
}

void Scenario::SetUp() {
  if (Open(GetParam().spec)) Start();
}

void Scenario::TearDown() {
  if (!is_open()) return;
  EXPECT_THAT(kernels().TakeWrongWords(0), IsOkAndHolds(0));
  Stop();
  if (simulated() != nullptr) {
    EXPECT_EQ(simulated()->resources(), SimulatedResources{});
  }
}

void Scenario::Start(const std::string& options) {
  Stop();
  allocator_ = std::make_unique<Allocator>(
      driver(), Value(ParseOptions(options, {.backing = GetParam().backing})));
}

void Scenario::OnEachKindOfStream(const std::string& options,
                                  absl::FunctionRef<void(StreamRef)> body) {
  const StreamRef foreign = NewForeignStream();
  for (const std::string kind : {"known", "foreign", "per-thread"}) {
    SCOPED_TRACE("on a " + kind + " stream");
    Start(options);
    if (kind == "known") {
      body(NewStream());
    } else {
      body(kind == "foreign" ? foreign : PerThreadStream());
    }
  }
  EXPECT_OK(driver().DestroyStream(foreign));
}

void Scenario::Observe(std::function<void(const Event&)> observer) {
  const auto notify = [](void* context, const Event& event) {
    (*static_cast<std::function<void(const Event&)>*>(context))(event);
  };
  EXPECT_OK(allocator().AddObserver(
      {notify, &observers_.emplace_back(std::move(observer))}));
}

void Scenario::KeepBusy(StreamRef stream) {
  EXPECT_OK(kernels().Delay(stream, absl::Milliseconds(200)));
}

void Scenario::WaitFor(StreamRef stream) {
  EXPECT_OK(driver().SynchronizeStream(stream));
}

Range Scenario::Allocate(size_t bytes, StreamRef stream, PoolId pool) {
  const Address address = Value(allocator().Allocate(bytes, stream, pool));
  return {address, address == 0 ? 0 : bytes};
}

Range Scenario::AllocatePinned(size_t bytes) {
  const Address address = Value(allocator().AllocatePinned(bytes));
  return {address, address == 0 ? 0 : bytes};
}

void Scenario::Record(Range block, StreamRef stream) {
  EXPECT_OK(allocator().RecordStream(block.begin, stream.handle));
}

void Scenario::Free(Range block) { EXPECT_OK(allocator().Free(block.begin)); }

void Scenario::Stamp(Range block, StreamRef stream, uint32_t word) {
  EXPECT_OK(kernels().Stamp(stream, block, word));
}

void Scenario::Verify(Range block, StreamRef stream, uint32_t word) {
  EXPECT_OK(kernels().Verify(stream, block, word));
}

size_t Scenario::Reserved(int device) {
  return Stats(device).reserved_bytes.current();
}

size_t Scenario::PeakReserved(int device) {
  return Stats(device).reserved_bytes.peak();
}

size_t Scenario::ReservedAfterEmptying(int device) {
  EXPECT_OK(allocator().EmptyCache(device));
  return Reserved(device);
}

std::pair<int, std::string> Scenario::RunChild(const std::string& arguments) {
  const std::string command =
      absl::StrCat("BLOCKYARD_CONF=driver:", std::string(driver().name()),
                   ",backing:", on_pages() ? "pages" : "segments",
                   " timeout 60 tests/scenarios/child ", arguments, " 2>&1");
  // NOLINTNEXTLINE(bugprone-command-processor): the command is the test's own.
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) return {-1, "popen failed"};
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) {
    output.push_back(static_cast<char>(c));
  }
  return {pclose(pipe), output};
}

}  // namespace blockyard::internal
