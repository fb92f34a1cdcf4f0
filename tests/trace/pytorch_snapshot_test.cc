#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/trace/trace_text.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Pickled Event(const char* action, int address, int size, int64_t stream = 0) {
  return Dict({{"action", action},
               {"addr", address},
               {"size", size},
               {"stream", stream}});
}

Pickled Block(int address, int requested, const char* state) {
  return Dict({{"address", address},
               {"size", 512},
               {"requested_size", requested},
               {"state", state}});
}

Pickled Segment(int device, int total, const Pickled& blocks) {
  return Dict({{"device", device},
               {"address", 0},
               {"total_size", total},
               {"stream", 0},
               {"blocks", blocks}});
}

std::string Snapshot(const Pickled& traces,
                     const Pickled& segments = List({})) {
  return Dict({{"segments", segments}, {"device_traces", traces}}).File();
}

std::string Read(const std::string& content) {
  return Describe(ReadContent(content));
}

TEST(SnapshotTest, BlockIsHeldUntilItsFreeCompletes) {
  const std::string snapshot = Snapshot(List({List(
      {Event("alloc", 0, 10, 0x7F0000000000), Event("free_requested", 0, 10),
       Event("alloc", 512, 20), Event("free_completed", 0, 10)})}));
  EXPECT_EQ(Read(snapshot), "device 0: +10@1 +20@0 -10");
  EXPECT_EQ(Read(Gzip(snapshot)), Read(snapshot));
}

TEST(SnapshotTest, RequestedFreesCountWhenNoneComplete) {
  EXPECT_EQ(Read(Snapshot(List({List(
                {Event("alloc", 0, 10), Event("free_requested", 0, 10)})}))),
            "device 0: +10@0 -10");
}

TEST(SnapshotTest, BlocksOlderThanTheHistoryAreLiveFromTheStart) {
  const Pickled events =
      List({Event("alloc", 1024, 3), Event("free_completed", 0, 1),
            Event("alloc", 0, 4)});
  const Pickled blocks = List(
      {Block(0, 4, "active_allocated"), Block(512, 2, "active_pending_free"),
       Block(1024, 3, "active_allocated"), Block(1536, 9, "inactive")});
  EXPECT_EQ(Read(Snapshot(List({events}), List({Segment(0, 2048, blocks)}))),
            "device 0: +1@0 +2@0 +3@0 -1 +4@0");
}

TEST(SnapshotTest, RequestThatEndedTheJobIsKept) {
  const Pickled events =
      List({Event("alloc", 0, 4),
            Dict({{"action", "oom"}, {"device_free", 1}, {"size", 90}})});
  const Pickled blocks = List({Block(512, 2, "active_allocated")});
  ASSERT_OK_AND_ASSIGN(
      const TraceFile file,
      ReadContent(Snapshot(List({events}), List({Segment(0, 1024, blocks)}))));
  EXPECT_EQ(Describe(file), "device 0: +2@0 +4@0 +90@0");
  EXPECT_EQ(file.traces[0].fatal_request.value().live_bytes, 6);
}

TEST(SnapshotTest, DevicesAreSeparateTraces) {
  EXPECT_EQ(Read(Snapshot(List({List({Event("alloc", 0, 1)}), List({}),
                                List({Event("alloc", 0, 2)})}))),
            "device 0: +1@0 device 2: +2@0");
}

TEST(SnapshotTest, PeakReservedIsWorkedBackFromTheEnd) {
  const Pickled events =
      List({Event("segment_alloc", 0, 700), Event("alloc", 0, 1),
            Event("segment_unmap", 0, 900), Event("segment_map", 0, 100)});
  ASSERT_OK_AND_ASSIGN(
      const TraceFile file,
      ReadContent(
          Snapshot(List({events}), List({Segment(0, 1000, List({}))}))));
  EXPECT_EQ(file.traces[0].recorded_peak_reserved_bytes, 1800);
}

Pickled At(int microseconds, const char* action, int address, int size) {
  return Dict({{"action", action},
               {"addr", address},
               {"size", size},
               {"time_us", microseconds}});
}

Pickled Mapped(int address, int size) {
  return Dict({{"address", address}, {"total_size", size}});
}

Trace TraceOf(const Pickled& events, const Pickled& segments) {
  return ReadContent(Snapshot(List({events}), segments)).value().traces[0];
}

void ExpectWholeWithPeak(const Trace& trace, uint64_t reserved) {
  EXPECT_EQ(trace.recorded_peak_reserved_bytes, reserved);
  EXPECT_EQ(trace.coverage, Coverage::kWhole);
}

// In these, pages at 0 to 4096 are moved to a block at 8192.
TEST(MovedBlockTest, OfTheFirstReleaseCountsOnce) {
  ExpectWholeWithPeak(
      TraceOf(
          List({At(1, "segment_map", 0, 4096), At(5, "segment_map", 8192, 2048),
                At(5, "alloc", 8192, 2000), At(7, "free_completed", 8192, 2000),
                At(7, "segment_unmap", 8192, 2048),
                At(7, "segment_map", 8192, 2048), At(7, "alloc", 8192, 2048),
                At(9, "free_completed", 8192, 2048),
                At(9, "segment_unmap", 8192, 2048)}),
          List({Mapped(0, 4096)})),
      4096);
}

TEST(MovedBlockTest, OfTheFirstReleaseCountsOnceWhileLive) {
  ExpectWholeWithPeak(
      TraceOf(
          List({At(1, "segment_map", 0, 4096), At(5, "segment_map", 8192, 2048),
                At(5, "alloc", 8192, 2000), At(5, "segment_unmap", 0, 1024),
                At(5, "segment_unmap", 3072, 1024)}),
          List({Mapped(1024, 2048), Mapped(8192, 2048)})),
      4096);
}

TEST(MovedBlockTest, OfTheFirstReleaseIsToldFromAnEmptyingOfTheCache) {
  ExpectWholeWithPeak(
      TraceOf(
          List({At(1, "segment_map", 0, 4096), At(5, "segment_map", 8192, 2048),
                At(5, "alloc", 8192, 2000), At(8, "segment_unmap", 1024, 512),
                At(8, "segment_unmap", 2048, 512),
                At(8, "segment_unmap", 0, 1024),
                At(8, "segment_unmap", 3072, 1024)}),
          List({Mapped(1536, 512), Mapped(2560, 512), Mapped(8192, 2048)})),
      4096);
}

TEST(MovedBlockTest, WhosePartsAreUnmappedFirstAddsUp) {
  ExpectWholeWithPeak(
      TraceOf(
          List({At(1, "segment_map", 0, 4096), At(5, "segment_unmap", 0, 2048),
                At(5, "segment_map", 8192, 2048), At(5, "alloc", 8192, 2000),
                At(6, "segment_map", 4096, 1024),
                At(7, "free_completed", 8192, 2000),
                At(7, "segment_unmap", 8192, 2048),
                At(7, "segment_map", 0, 2048),
                At(9, "segment_unmap", 4096, 1024)}),
          List({Mapped(0, 4096)})),
      5120);
}

TEST(MovedBlockTest, IsNotSeenWherePagesAreMappedForOneBlock) {
  ExpectWholeWithPeak(
      TraceOf(List({At(1, "segment_map", 0, 4096), At(1, "alloc", 0, 4096),
                    At(2, "segment_map", 8192, 512), At(2, "alloc", 8192, 512),
                    At(7, "free_completed", 0, 4096),
                    At(8, "segment_unmap", 0, 4096)}),
              List({Mapped(8192, 512)})),
      4608);
}

TEST(SnapshotTest, HistoryOfOneEventShowsOnlyAMoment) {
  for (const char* action : {"alloc", "free_completed", "snapshot"}) {
    ASSERT_OK_AND_ASSIGN(
        const TraceFile file,
        ReadContent(Snapshot(
            List({List({Event(action, 512, 7)})}),
            List(
                {Segment(0, 4096, List({Block(0, 5, "active_allocated")}))}))));
    EXPECT_EQ(file.traces[0].coverage, Coverage::kMoment) << action;
    EXPECT_THAT(file.notes, ElementsAre(HasSubstr("is cut short"),
                                        HasSubstr("max_entries")));
  }
}

TEST(SnapshotTest, HistoryThatBeginsWithACacheShowsAPart) {
  const Trace trace =
      TraceOf(List({Event("alloc", 0, 7), Event("free_completed", 0, 7)}),
              List({Mapped(0, 4096)}));
  EXPECT_EQ(trace.coverage, Coverage::kPart);
  EXPECT_EQ(trace.recorded_peak_reserved_bytes, 4096);
}

TEST(SnapshotTest, WholeHistoryGetsNoNote) {
  const Pickled events =
      List({Event("segment_alloc", 0, 512), Event("alloc", 0, 7),
            Dict({{"action", "oom"}, {"size", 9000}})});
  ASSERT_OK_AND_ASSIGN(
      const TraceFile file,
      ReadContent(Snapshot(List({events}), List({Mapped(0, 512)}))));
  ExpectWholeWithPeak(file.traces[0], 512);
  EXPECT_THAT(file.notes, IsEmpty());
}

TEST(SnapshotTest, PeakReservedIsLeftOutIfEventsAboutSegmentsAreMissing) {
  const Pickled end = List({Mapped(0, 4096)});
  // A block lies in no segment, or more is live than is reserved.
  for (const Pickled& events :
       {List({Event("alloc", 8192, 7), Event("free_completed", 8192, 7)}),
        List({Event("alloc", 0, 5000), Event("free_completed", 0, 5000)}),
        List({Event("segment_alloc", 0, 512), Event("alloc", 0, 5000)})}) {
    EXPECT_EQ(TraceOf(events, end).recorded_peak_reserved_bytes, std::nullopt);
  }
}

constexpr char kJson[] = R"( {
  "device_traces": [[
    {"action": "segment_alloc", "addr": 0, "size": 512.0, "time_us": null},
    {"action": "alloc", "addr": 0, "size": 7, "stream": 18446744073709551615,
     "frames": [{"filename": "caf\u00e9.py", "line": 3, "name": "f"}]}]],
  "segments": [{"address": 0, "total_size": 512, "is_expandable": false}]}
)";

TEST(JsonSnapshotTest, ReadsAsThePickleDoes) {
  const std::string json = kJson;
  std::string one_line = json;
  std::erase(one_line, '\n');
  for (const std::string& form :
       {json, one_line, Gzip(json), "\xEF\xBB\xBF" + json,
        Utf16(std::u16string(json.begin(), json.end()), true)}) {
    ASSERT_OK_AND_ASSIGN(const TraceFile file, ReadContent(form));
    EXPECT_EQ(Describe(file), "device 0: +7@1[café.py:3: f]");
    ExpectWholeWithPeak(file.traces[0], 512);
  }
  EXPECT_EQ(Read(R"([{"address": 0, "total_size": 9,
                      "blocks": [{"size": 5, "state": "active_allocated"}]}])"),
            "device 0: +5@0");
}

TEST(JsonSnapshotTest, WrongFileGivesItsTrueCause) {
  EXPECT_THAT(Read(std::string(kJson).substr(0, 60)),
              HasSubstr("the JSON is damaged: parse error at line 3"));
  EXPECT_THAT(Read(R"({"traceEvents": []})"),
              HasSubstr("not a PyTorch memory snapshot: it has no list"));
  EXPECT_THAT(Read(R"([{"total_size": 1.5}])"),
              HasSubstr("\"total_size\" is missing, or is not a whole number"));
  EXPECT_THAT(Read(R"({"a":)" + std::string(100, '[')),
              HasSubstr("64 levels of nesting"));
  EXPECT_THAT(Describe(ReadContent(kJson, {.data_bytes_in_memory = 99})),
              HasSubstr("99 bytes of data"));
}

TEST(SnapshotTest, LabelsAreThePythonFrames) {
  const Pickled frames = List(
      {Dict({{"filename", "??"}, {"line", 0}, {"name", "unwind"}}),
       Dict({{"filename", "model.py"}, {"line", 7}, {"name", "forward"}}),
       Dict({{"filename", "train.py"}, {"line", 3}, {"name", "<module>"}})});
  EXPECT_EQ(Read(Snapshot(List({List({Dict({{"action", "alloc"},
                                            {"addr", 0},
                                            {"size", 1},
                                            {"frames", frames}})})}))),
            "device 0: +1@0[model.py:7: forward\ntrain.py:3: <module>]");
}

TEST(SnapshotTest, SnapshotWithoutHistorySaysSo) {
  ASSERT_OK_AND_ASSIGN(
      const TraceFile file,
      ReadContent(
          List({Segment(1, 512, List({Block(0, 5, "active_allocated")}))})
              .File()));
  EXPECT_EQ(Describe(file), "device 1: +5@0");
  EXPECT_THAT(file.notes, ElementsAre(HasSubstr("no history"),
                                      HasSubstr("_record_memory_history")));
  EXPECT_EQ(file.traces[0].coverage, Coverage::kMoment);
}

TEST(SnapshotTest, WrongEventsGiveTheirPlace) {
  EXPECT_THAT(
      Read(Snapshot(
          List({List({Event("alloc", 0, 1), Event("alloc", 8, -1)})}))),
      HasSubstr("input: device 0: event 1: \"size\" is missing, or is not"));
  EXPECT_THAT(Read(Dict({{"weights", 1}}).File()),
              HasSubstr("not a PyTorch memory snapshot"));
}

TEST(PickleTest, GlobalsAreRefused) {
  for (const char* code : {"ccollections\nOrderedDict\n)R",
                           "\x8C\x0B"
                           "collections\x8C\x0BOrderedDict\x93)R",
                           "(icollections\nOrderedDict\n", "\x82\x01"}) {
    EXPECT_THAT(Read(Pickled(std::string(code)).File()),
                HasSubstr("names a global"));
  }
}

TEST(PickleTest, EveryTruncationIsAnError) {
  const std::string whole = Snapshot(List({List({Event("alloc", 0, 1)})}));
  for (size_t length = 1; length < whole.size(); ++length) {
    EXPECT_THAT(Read(whole.substr(0, length)), HasSubstr("cut short"));
  }
}

TEST(PickleTest, NestingAndSizeAreLimited) {
  for (const std::string& code :
       {std::string(100, '('), std::string(100, ']') + std::string(99, 'a')}) {
    EXPECT_THAT(Read(Pickled(code).File()), HasSubstr("64 levels of nesting"));
  }
  EXPECT_THAT(Describe(ReadContent(Pickled(std::string(1000, ']')).File(),
                                   {.data_bytes_in_memory = 9999})),
              HasSubstr("9999 bytes of unpickled data"));
}

TEST(PickleTest, SharedListsCountEachTimeTheyAreUsed) {
  // The second and third devices refer to memo entry 3, the first's events.
  const Pickled again(std::string("h\x03"));
  const Pickled event = Event("snapshot", 0, 0);
  EXPECT_THAT(Describe(ReadContent(
                  Snapshot(List({List({event, event, event}), again, again})),
                  {.rows = 10})),
              HasSubstr("device 2: more than the limit of 10 rows"));
}

}  // namespace
}  // namespace blockyard::internal
