#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "allocator/allocator.h"
#include "allocator/inspect/annotator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/options.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/range.h"
#include "driver/simulated/simulated_driver.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stats/dump.h"
#include "stats/escape.h"
#include "stats/json.h"
#include "stats/snapshot.h"
#include "tests/support/status_matchers.h"
#include "trace/read.h"
#include "trace/recorder.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(EscapeTest, NamesStayText) {
  const std::string name = "=\"\\\n\x1b\xff\xc2\x9b\xc3\xa9";
  EXPECT_EQ(Printable(name), R"(="\\x0a\x1b\xff\xc2\x9bé)");
  EXPECT_EQ(Json(name).Dump(), R"("=\"\\\n\u001b\\xff)"
                               "\xc2\x9bé\"\n");
  EXPECT_EQ(PrometheusLabel(name), R"("=\"\\\n\\x1b\\xff\\xc2\\x9bé")");
  EXPECT_EQ(CsvCell(name), R"("'=""\\x0a\x1b\xff\xc2\x9bé")");
}

TEST(EscapeTest, OverlongSurrogateAndCutCharactersAreInvalid) {
  EXPECT_EQ(EscapeInvalidUtf8("\xe0\x80\xa2 \xed\xa0\x80 \xe2\x82"),
            R"(\xe0\x80\xa2 \xed\xa0\x80 \xe2\x82)");
  EXPECT_EQ(EscapeInvalidUtf8("\xf4\x90\x80\x80 \U0010FFFF"),
            "\\xf4\\x90\\x80\\x80 \U0010FFFF");
}

TEST(JsonTest, MembersKeepTheirOrderAndValuesAsTheObjectGrows) {
  Json object = Json::Object()
                    .Set("most", UINT64_MAX)
                    .Set("list", Json::Array(std::vector{-1}));
  std::string expected =
      "{\n \"most\": 18446744073709551615,\n \"list\": [\n  -1\n ]";
  for (char key = 'z'; key >= 'a'; --key) {
    object.Set({&key, 1}, std::optional<int>());
    expected += std::string(",\n \"") + key + "\": null";
  }
  EXPECT_EQ(object.Dump(), expected + "\n}\n");
}

class InspectTest : public testing::Test {
 protected:
  Address Allocate(size_t bytes, int device = 0) {
    return allocator_.Allocate(bytes, {.device = device}).value();
  }
  std::vector<ScopeSnapshot> ScopesOf(size_t device) const {
    return scopes_.TakeSnapshot().value().devices.at(device).scopes;
  }
  static std::string NewPath() {
    std::string path = testing::TempDir() + "/inspect_test.csv";
    std::filesystem::remove(path);
    return path;
  }

  SimulatedDriver driver_;
  Allocator allocator_{driver_};
  Scopes scopes_{allocator_};
};

TEST_F(InspectTest, ScopeKeepsCurrentAndPeakBytesForEachDevice) {
  ASSERT_OK(scopes_.Push("a"));
  const Address freed = Allocate(1000);
  Allocate(30);
  Allocate(7, /*device=*/1);
  ASSERT_OK(scopes_.Pop());
  ASSERT_OK(allocator_.Free(freed));
  Allocate(5000);

  EXPECT_THAT(ScopesOf(0), ElementsAre(FieldsAre("a", 30, 1030)));
  EXPECT_THAT(ScopesOf(1), ElementsAre(FieldsAre("a", 7, 7)));
  scopes_.ResetPeaks(0);
  EXPECT_THAT(ScopesOf(0), ElementsAre(FieldsAre("a", 30, 30)));
}

TEST_F(InspectTest, ScopeBelongsToItsThreadAndAllocator) {
  ASSERT_OK(scopes_.Push("mine"));
  std::thread([this] {
    Allocate(1000);
    EXPECT_FALSE(scopes_.Pop().ok());
  }).join();
  Allocator other(driver_);
  const Scopes others(other);
  EXPECT_EQ(others.CurrentName(), nullptr);
  Allocate(1);

  EXPECT_THAT(ScopesOf(0), ElementsAre(FieldsAre("mine", 1, 1)));
}

TEST_F(InspectTest, ScopesPastTheLimitsAreRefused) {
  EXPECT_FALSE(scopes_.Push("").ok());
  EXPECT_FALSE(scopes_.Push(std::string(Scopes::kMaxNameBytes + 1, 'x')).ok());
  for (size_t i = 0; i < Scopes::kMaxDepth; ++i) ASSERT_OK(scopes_.Push("a"));
  EXPECT_THAT(scopes_.Push("a").ToString(), HasSubstr("is a pop missing"));
}

TEST_F(InspectTest, ScopesThatAreTooDeepUseUpNoNames) {
  for (size_t i = 0; i < Scopes::kMaxDepth; ++i) ASSERT_OK(scopes_.Push("a"));
  for (size_t i = 0; i <= Scopes::kMaxNames; ++i) {
    ASSERT_THAT(scopes_.Push(std::to_string(i)).ToString(),
                HasSubstr("is a pop missing"));
  }
}

TEST_F(InspectTest, BlockOfMovedPagesIsListedOnceAsLive) {
  std::vector<Address> blocks(4);
  for (Address& block : blocks) block = Allocate(64 * kMiB);
  ASSERT_OK(allocator_.Free(blocks[0]));
  ASSERT_OK(allocator_.Free(blocks[2]));
  ASSERT_OK(scopes_.Push("moved"));
  Allocate(128 * kMiB);
  ASSERT_GT(allocator_.Stats(0)->page_moves, 0);

  const std::string list = DumpLiveBlocks(scopes_.TakeSnapshot().value());
  EXPECT_THAT(list, HasSubstr("3 blocks are still live (256.00 MiB"));
  EXPECT_THAT(list, testing::ContainsRegex("128.00 MiB[^\n]* moved\n"));
}

TEST_F(InspectTest, RecordingOfManyThreadsHasEveryCall) {
  constexpr size_t kThreads = 4;
  constexpr size_t kRounds = 2000;
  const std::string path = NewPath();
  auto recorder = Recorder::Start(path, allocator_, scopes_).value();
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (size_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([this, device = static_cast<int>(i % 2)] {
      ASSERT_OK(scopes_.Push("work"));
      void* reader = allocator_.CreateStream(device).value().handle;
      for (size_t round = 0; round < kRounds; ++round) {
        const Address block = Allocate(round + 1, device);
        ASSERT_OK(allocator_.RecordStream(block, reader));
        ASSERT_OK(allocator_.Free(block));
      }
    });
  }
  threads.clear();
  recorder.reset();

  const TraceFile file = ReadTraceFile(path).value();
  EXPECT_THAT(file.labels, ElementsAre("", "work"));
  ASSERT_EQ(file.traces.size(), 2);
  for (const Trace& trace : file.traces) {
    EXPECT_EQ(trace.rows.size(), 3 * kRounds * kThreads / 2);
    EXPECT_EQ(trace.recorded_peak_reserved_bytes,
              allocator_.Stats(trace.device)->reserved_bytes.peak());
  }
}

TEST_F(InspectTest, RecordingHasTheRequestThatFailedAtOnce) {
  const std::string path = NewPath();
  const auto recorder = Recorder::Start(path, allocator_, scopes_).value();
  ASSERT_OK(scopes_.Push("logits"));
  ASSERT_FALSE(allocator_.Allocate(100 * kGiB, {}).ok());

  const TraceFile file = ReadTraceFile(path).value();
  const Trace& trace = file.traces[0];
  const Row request = trace.rows[trace.fatal_request.value().row];
  EXPECT_EQ(uint64_t{request.bytes}, 100 * kGiB);
  EXPECT_EQ(file.labels[request.label], "logits");
}

TEST_F(InspectTest, RecordingCutAtAnyByteKeepsItsWholeRows) {
  const std::string path = NewPath();
  auto recorder = Recorder::Start(path, allocator_, scopes_).value();
  const Address first = Allocate(1000);
  const size_t first_row_end = std::filesystem::file_size(path);
  ASSERT_OK(scopes_.Push("=a \"b\", c"));
  const Address second = Allocate(30 * kMiB, /*device=*/0);
  ASSERT_OK(
      allocator_.RecordStream(second, allocator_.CreateStream(0)->handle));
  ASSERT_OK(allocator_.Free(first));
  recorder.reset();
  EXPECT_THAT(ReadTraceFile(path).value().labels,
              ElementsAre("", "=a \"b\", c"));

  for (size_t size = std::filesystem::file_size(path); size >= first_row_end;
       --size) {
    std::filesystem::resize_file(path, size);
    const auto file = ReadTraceFile(path);
    ASSERT_OK(file) << "cut to " << size << " bytes";
    EXPECT_THAT(file->traces[0].peak_requested_bytes,
                testing::AnyOf(1000, 1000 + 30 * kMiB));
  }
}

// Holds its caller to the rules of MemoryChecker.
class StrictChecker : public MemoryChecker {
 public:
  void* AddHeap(Range range) override {
    Insert(heaps_, range);
    return ToPointer(range.begin);
  }
  void RemoveHeap(void* heap) override {
    const Range range = heaps_.at(ToAddress(heap));
    heaps_.erase(range.begin);
    std::erase_if(regions_, [&](const auto& entry) {
      return range.Contains(entry.first);
    });
  }
  void AddRegion(void* heap, Range range) override {
    const Range whole = heaps_.at(ToAddress(heap));
    EXPECT_TRUE(whole.Contains(range.begin) && whole.Contains(range.end() - 1));
    Insert(regions_, range);
  }
  void RemoveRegion(Address begin) override {
    EXPECT_EQ(regions_.erase(begin), 1);
  }

  const std::map<Address, Range>& heaps() const { return heaps_; }
  size_t AllowedBytes() const {
    size_t bytes = 0;
    for (const auto& [begin, region] : regions_) bytes += region.bytes;
    return bytes;
  }

 private:
  static void Insert(std::map<Address, Range>& ranges, Range range) {
    const auto after = ranges.lower_bound(range.end());
    EXPECT_TRUE(after == ranges.begin() ||
                std::prev(after)->second.end() <= range.begin);
    ranges[range.begin] = range;
  }

  std::map<Address, Range> heaps_;
  std::map<Address, Range> regions_;
};

class AnnotatorTest : public testing::Test {
 protected:
  AnnotatorTest() {
    auto checker = std::make_unique<StrictChecker>();
    checker_ = checker.get();
    annotator_ = Annotator::Start(allocator_, std::move(checker)).value();
  }

  SimulatedDriver driver_;
  Allocator allocator_{driver_, {.backing = Backing::kSegments, .nvtx = true}};
  const StrictChecker* checker_;
  std::unique_ptr<Annotator> annotator_;
};

TEST_F(AnnotatorTest, AllowsExactlyTheRequestedBytes) {
  std::mt19937 random(1);
  std::vector<Address> blocks(16);
  for (int step = 0; step < 500; ++step) {
    Address& block = blocks[random() % blocks.size()];
    ASSERT_OK(allocator_.Free(block));
    if (step % 100 == 0) {
      ASSERT_OK(allocator_.EmptyCache(0));
    }
    const size_t most = step % 3 == 0 ? 4 * kKiB : 100 * kMiB;
    block = allocator_.Allocate(random() % most + 1, {}).value();
    ASSERT_EQ(checker_->AllowedBytes(),
              allocator_.Stats(0)->requested_bytes.current());
  }

  for (const Address block : blocks) ASSERT_OK(allocator_.Free(block));
  ASSERT_OK(allocator_.EmptyCache(0));
  EXPECT_THAT(checker_->heaps(), IsEmpty());
}

TEST_F(AnnotatorTest, NeighboursHaveAGapBetweenThem) {
  const Address first = allocator_.Allocate(1024, {}).value();
  EXPECT_THAT(allocator_.Allocate(1024, {}), IsOkAndHolds(first + 1536));
}

TEST_F(AnnotatorTest, LeavesPrivatePoolsAlone) {
  ASSERT_OK(allocator_.Allocate(1000, {}, allocator_.CreatePool(0).value()));
  EXPECT_THAT(checker_->heaps(), IsEmpty());
}

}  // namespace
}  // namespace blockyard::internal
