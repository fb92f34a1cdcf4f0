#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/bytes.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"
#include "tests/trace/trace_text.h"
#include "trace/read.h"
#include "trace/read_limits.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Pairs = std::vector<std::pair<std::string, std::string>>;

std::string WithHeader(const std::string& rows) {
  return "action,id,bytes,stream\n" + rows;
}

std::string Clean() {
  return WithHeader(
      "alloc,7,1048576,0\nalloc,9,512,4\nrecord,7,,4\nfree,7,,\nstep,,,\n");
}
constexpr char kCleanRows[] =
    "device 0: +1048576@0 +512@1 ~1048576@1 -1048576 step";

std::string Read(const std::string& content, const ReadLimits& limits = {}) {
  return Describe(ReadContent(content, limits));
}

TEST(CsvTest, ShippedTracesKeepOpening) {
  const std::vector<size_t> rows = {41885, 30838, 27613, 56520,
                                    89916, 50747, 55113, 19998};
  const std::vector<uint64_t> peak_mib = {2194, 7127, 6323,  12174,
                                          4988, 7559, 11873, 5823};
  for (size_t i = 0; i < rows.size(); ++i) {
    ASSERT_OK_AND_ASSIGN(
        const TraceFile file,
        ReadTraceFile(ShippedTracePath(ShippedTraceNames()[i])));
    ASSERT_EQ(file.traces.size(), 1);
    EXPECT_EQ(file.traces[0].rows.size(), rows[i]);
    EXPECT_NEAR(file.traces[0].peak_requested_bytes, peak_mib[i] * kMiB, kMiB);
    EXPECT_THAT(file.notes, IsEmpty());
  }
}

TEST(CsvTest, SpreadsheetFormsReadAsTheCleanFile) {
  const auto with = [](const Pairs& changes) {
    return absl::StrReplaceAll(Clean(), changes);
  };
  const std::string clean = Clean();
  const std::u16string wide(clean.begin(), clean.end());
  for (const std::string& form : {
           clean,
           Gzip(clean),
           "\xEF\xBB\xBF" + clean,
           Utf16(wide, true),
           Utf16(wide, false),
           Utf16(wide, true).substr(2),
           Gzip(Utf16(wide, true)),
           clean.substr(0, clean.size() - 1),
           clean + std::string(200'000, '\0'),
           "sep=;\nMy \"run;;;\n\n" + with({{",", ";"}}),
           "# blockyard trace version 1,,,\n" + clean + "# the end\n",
           with({{"\n", "\r\n"}}),
           with({{"\n", "\r"}}),
           with({{",", "\t"}}),
           with({{",", " , "}}),
           with({{"\n", ",\n"}}),
           with({{"\n", "\n\n,,,\n  \n"}}),
           with({{",,\n", "\n"}, {",,,\n", "\n"}}),
           "\"" + with({{",", "\", \""}, {"\n", "\"\n\""}}) + "\"\n",
           with({{"action", "ACTION"}, {"id", "Id"}, {"alloc", "Alloc"}}),
           with(
               {{"stream\n", "stream,remark\n"}, {"4\n", "4,\"a,\n\"\"b\"\n"}}),
           std::string(
               "stream,bytes,id,action\n0,1048576,7,alloc\n4,512,9,alloc\n"
               "4,,7,record\n,,7,free\n,,,step\n"),
       }) {
    ASSERT_OK_AND_ASSIGN(const TraceFile file, ReadContent(form));
    EXPECT_EQ(Describe(file), kCleanRows) << form;
    EXPECT_THAT(file.notes, IsEmpty()) << form;
  }
}

TEST(CsvTest, LinesMayCrossTheReadersChunks) {
  std::u16string text = u"action,id,bytes,stream,scope\r\n";
  std::string expected = "device 0:";
  for (int i = 0; i < 20'000; ++i) {
    text += u"alloc,1,8,0,\U0001F600\r\nfree,1,,,\r\n\r\n";
    expected += " +8@0[\U0001F600] -8";
  }
  EXPECT_TRUE(Read(Utf16(text, true)) == expected);
  EXPECT_THAT(Read(Utf16(text + u"bad,,,,\r\n", true)),
              HasSubstr("line 60002:"));
}

TEST(CsvTest, BrokenCharactersSpoilNoMoreThanThemselves) {
  const std::string expected = "device 0: +8@0[caf\u00E9 \u20AC]";
  EXPECT_EQ(Read("action,id,bytes,stream,scope\nalloc,1,8,0,caf\xE9 \u20AC\n"),
            expected);
  for (const char16_t half : {u'\xD800', u'\xDC00'}) {
    const std::u16string text =
        std::u16string(u"action,id,bytes,stream,scope\nalloc,1,8,0,caf") +
        half + u"\u00E9 \u20AC\n" + half;
    EXPECT_EQ(Read(Utf16(text, false)), expected);
    EXPECT_EQ(Read(Utf16(text, true) + "x"), expected);
  }
}

TEST(CsvTest, NumbersWithOneReadingAreAccepted) {
  for (const auto& [text, value] : Pairs{{"1048576.0", "1048576"},
                                         {"0x100000", "1048576"},
                                         {"\"1,048,576\"", "1048576"},
                                         {"\"1,048,576.00\"", "1048576"},
                                         {"1.048.576", "1048576"},
                                         {"1\u00A0048\u00A0576", "1048576"},
                                         {"1.048576E+06", "1048576"},
                                         {"\"6,000\"", "6000"}}) {
    EXPECT_EQ(Read(WithHeader("alloc,1," + text + ",0\n")),
              "device 0: +" + value + "@0");
  }
}

TEST(CsvTest, WrongRowsGiveFileLineAndCause) {
  for (const auto& [row, cause] : Pairs{
           {"alloc,2,1.07E+09,0", "bytes \"1.07E+09\" looks rounded"},
           {"alloc,2,6.000,0", "bytes \"6.000\" could mean 6 or 6000"},
           {"alloc,2,1.5,0", "bytes \"1.5\" is not a whole number"},
           {"alloc,2,4 MiB,0", "bytes \"4 MiB\" is not a whole number"},
           {"alloc,2,-1,0", "bytes \"-1\" is negative"},
           {"alloc,2,99999999999999999999,0",
            "bytes \"99999999999999999999\" is too large"},
           {"alloc,2,,0", "the bytes cell is empty"},
           {"alloc,2,1,048,576,0", "the row has 6 cells, but the header has 4"},
           {"alloc,1,8,0", "block 1 is allocated while still live"},
           {"free,2,,", "block 2 is not live"},
           {"record,2,,1", "block 2 is not live"},
           {"\x1B[2J,2,8,0", R"(action "\x1b[2J" is not alloc)"},
           {"#REF!,2,8,0", "action \"#REF!\" is not alloc"},
           {"alloc,2,\"8,0", "a quote is never closed"},
           {std::string("al\0loc", 6), "a zero byte"}}) {
    EXPECT_THAT(Read(WithHeader("alloc,1,8,0\n" + row + "\nstep,,,\n")),
                HasSubstr("input: line 3: " + cause));
  }
}

TEST(CsvTest, UnreadableFilesSayWhy) {
  const std::string packed = Gzip(Clean());
  for (const auto& [content, cause] : Pairs{
           {"", "the file is empty"},
           {WithHeader(""), "lists no allocations"},
           {"hello\n", "found no header"},
           {"title\naction,id,stream\n", "line 2: the header has no \"bytes\""},
           {"action,id,bytes,stream,Bytes\n", "two columns give the \"bytes\""},
           {"# blockyard trace version 2\nnew,columns\n", "upgrade blockyard"},
           {"PK\x03\x04", "zip archive"},
           {packed.substr(0, packed.size() - 10), "gzip data is cut short"}}) {
    EXPECT_THAT(Read(content), HasSubstr(cause));
  }
  EXPECT_THAT(ReadTraceFile("no/such.csv").status(),
              StatusIs(absl::StatusCode::kNotFound, HasSubstr("no/such.csv")));
  EXPECT_THAT(Describe(ReadTraceFile(".")), HasSubstr("directory"));
}

TEST(CsvTest, LastRowCutShortIsLeftOut) {
  const std::string last = "alloc,12,4096,0";
  for (size_t length = 1; length < last.size(); ++length) {
    ASSERT_OK_AND_ASSIGN(const TraceFile file,
                         ReadContent(Clean() + last.substr(0, length)));
    EXPECT_EQ(Describe(file), kCleanRows);
    EXPECT_THAT(file.notes, ElementsAre(HasSubstr("line 7, is cut short")));
    EXPECT_EQ(file.traces[0].coverage, Coverage::kPart);
  }
  EXPECT_EQ(
      Read("action,id,bytes,stream,scope\nalloc,1,8,0,\nalloc,2,8,0,\"a,"),
      "device 0: +8@0");
}

TEST(CsvTest, RecordingThatDoesNotEndIsCutShort) {
  const std::string header = "action,id,bytes,stream\n";
  const std::string started = header + "# recording started,,,\nalloc,1,8,0\n";
  ASSERT_OK_AND_ASSIGN(const TraceFile cut, ReadContent(started));
  EXPECT_EQ(cut.traces[0].coverage, Coverage::kPart);
  EXPECT_THAT(cut.notes, ElementsAre(HasSubstr("recording is cut short")));

  // Destructors free blocks after the end. Release 0.1.0 wrote neither comment.
  for (const std::string& whole : {started + "# recording ended,,,\nfree,1,,\n",
                                   header + "alloc,1,8,0\nfree,1,,\n"}) {
    ASSERT_OK_AND_ASSIGN(const TraceFile file, ReadContent(whole));
    EXPECT_EQ(Describe(file), "device 0: +8@0 -8");
    EXPECT_EQ(file.traces[0].coverage, Coverage::kWhole);
    EXPECT_THAT(file.notes, IsEmpty());
  }
}

TEST(CsvTest, RecordingKeepsItsCommentsWhenColumnsAreMovedOrAdded) {
  const std::string started =
      "note,id,bytes,stream,action\nx,,,,# recording started\nx,1,8,0,alloc\n";
  EXPECT_EQ(ReadContent(started).value().traces[0].coverage, Coverage::kPart);
  EXPECT_EQ(ReadContent(started + ",,,,# recording ended\n")
                .value()
                .traces[0]
                .coverage,
            Coverage::kWhole);
}

TEST(CsvTest, RmmLogThatBeginsLateIsCutShort) {
  ASSERT_OK_AND_ASSIGN(const TraceFile file,
                       ReadContent("Action,Pointer,Size,Stream\n"
                                   "allocate,0x10,8,0\nfree,0x10,8,0\n"
                                   "free,0x20,2048,0\n"));
  EXPECT_EQ(file.traces[0].coverage, Coverage::kPart);
  EXPECT_THAT(file.notes, ElementsAre(HasSubstr("job, with 2.00 KiB live")));
}

TEST(CsvTest, TitleThatLooksLikeJsonIsOnlyATitle) {
  for (const char* title : {R"({"model": "gpt2"})", "[run 3]", "{draft}"}) {
    EXPECT_EQ(Read(title + ("\n" + Clean())), kCleanRows);
  }
}

TEST(CsvTest, WrongLastRowIsNotTakenForOneCutShort) {
  EXPECT_THAT(Read(Clean() + "alloc,12,1.07E+09,0"),
              HasSubstr("line 7: bytes"));
}

TEST(CsvTest, RecordingsHaveDevicesScopesAndReservedBytes) {
  ASSERT_OK_AND_ASSIGN(const TraceFile file,
                       ReadContent("# blockyard trace version 1\n"
                                   "action,id,bytes,stream,device,scope\n"
                                   "alloc,0xa0,100,5,3,\"kv, \"\"cache\"\"\"\n"
                                   "alloc,0xb0,200,0,1,'=caf\xE9\n"
                                   "reserved,,4096,,3,\n"
                                   "reserved,,2048,,3,\n"
                                   "free,0xa0,,,,\n"
                                   "alloc,0xa0,50,0,1,\n"
                                   "empty_cache,,,,3,\n"
                                   "step,,,,,\n"));
  EXPECT_EQ(Describe(file),
            "device 1: +200@0[=caf\u00E9] +50@0 step "
            "device 3: +100@1[kv, \"cache\"] -100 empty step");
  EXPECT_EQ(file.traces[0].peak_requested_bytes, 250);
  EXPECT_FALSE(file.traces[0].recorded_peak_reserved_bytes.has_value());
  EXPECT_EQ(file.traces[1].recorded_peak_reserved_bytes, 4096);
}

TEST(CsvTest, LimitsAreEnforced) {
  const std::string big = Clean() + std::string(200'000, '\n');
  EXPECT_THAT(Read(big, {.file_bytes = 1000}),
              HasSubstr("limit of 1000 bytes"));
  EXPECT_THAT(Read(Gzip(big), {.file_bytes = 99'999}),
              HasSubstr("limit of 99999"));
  // The last member's declared size hides that of the first.
  EXPECT_THAT(Read(Gzip(big) + Gzip("\n"), {.file_bytes = 99'999}),
              HasSubstr("limit of 99999"));
  EXPECT_THAT(Read(big, {.empty_rows_in_a_run = 9}), HasSubstr("9 empty rows"));
  EXPECT_THAT(Read(Clean(), {.rows = 4}), HasSubstr("line 6: more than"));
  EXPECT_THAT(
      Read(Clean() + std::string(2 * kMiB, 'x')),
      HasSubstr("line 7: more than the limit of 1048576 bytes in a line"));
  EXPECT_THAT(
      Read(WithHeader(absl::StrCat("alloc,1,", Row::kMaxBytes + 1, ",0\n"))),
      HasSubstr("bytes in a block"));
  EXPECT_THAT(Read("action,id,bytes,stream,device\nalloc,1,8,0,256\n"),
              HasSubstr("256 devices"));
}

TEST(FailedRequestTest, TheLastRequestIsKeptAndEarlierOnesAreNoted) {
  ASSERT_OK_AND_ASSIGN(const TraceFile file,
                       ReadContent("action,id,bytes,stream,scope\n"
                                   "out_of_memory,,900,0,\n"
                                   "alloc,1,10,0,\n"
                                   "out_of_memory,,800,0,\n"
                                   "out_of_memory,,700,5,logits\n"
                                   "free,1,,,\n"));
  EXPECT_EQ(Describe(file), "device 0: +10@0 +700@1[logits] -10");
  EXPECT_EQ(file.traces[0].peak_requested_bytes, 710);
  EXPECT_EQ(file.traces[0].fatal_request.value().row, 1);
  EXPECT_THAT(
      file.notes,
      ElementsAre(HasSubstr("2. The largest asked for 900 B with 0 B live")));
}

TEST(FailedRequestTest, OneTooLargeForATraceLeavesTheRestReadable) {
  ASSERT_OK_AND_ASSIGN(const TraceFile file,
                       ReadContent("action,id,bytes,stream\nalloc,1,10,0\n"
                                   "out_of_memory,,18446744073709551615,0\n"));
  EXPECT_EQ(Describe(file), "device 0: +10@0");
  EXPECT_THAT(file.notes, ElementsAre(HasSubstr("left out: 1")));
}

TEST(RmmTest, ReadsALog) {
  ASSERT_OK_AND_ASSIGN(
      const TraceFile file,
      ReadContent("Thread,Time,Action,Pointer,Size,Stream\n"
                  "11,10:00:00.000001,allocate,0x7f00,100,0x0\n"
                  "11,10:00:00:000002,allocate,0x7f80,200,55d0a0\n"
                  "11,10:00:00.000003,allocate,(nil),0,0\n"
                  "11,10:00:00.000004,allocate failure,(nil),999,0\n"
                  "11,10:00:00.000005,free,0x7f00,100,0x55d0a0\n"
                  "11,10:00:00.000006,free,0x1000,7,0x1\n"
                  "11,10:00:00.000007,allocate,0x7f00,1,0x2\n"
                  "12,10:00:00.000008,allocate,0x9f00,2,0x2\n"));
  EXPECT_EQ(file.format, "rmm");
  EXPECT_EQ(Describe(file),
            "device 0: +7@0 +100@0 +200@1 ~100@1 -100 -7 +1@2 +2@3");
  EXPECT_THAT(file.notes,
              ElementsAre(HasSubstr("asked for 999 B with 307 B live"),
                          HasSubstr("is cut short")));
}

TEST(MiniMallocTest, BuffersLiveOverHalfOpenIntervals) {
  EXPECT_EQ(Read("size,upper,id,lower\n20,9,b,3\n10,3,a,0\n99,4,never,4\n"),
            "device 0: +10@0[a] -10 +20@0[b] -20");
}

TEST(MiniMallocTest, EndIsInclusive) {
  EXPECT_EQ(Read("buffer,start,end,size\na,0,3,10\nb,3,9,20\n"),
            "device 0: +10@0[a] +20@0[b] -10 -20");
}

TEST(MiniMallocTest, RowOfTotalsIsNotTakenForABuffer) {
  EXPECT_THAT(Read("id,lower,upper,size\n# 1,0,3,10\nb,1,2,5\nTotal,1,5,15\n"),
              HasSubstr("line 4: id \"Total\" sums the rows"));
}

TEST(MiniMallocTest, BackwardsIntervalIsAnError) {
  EXPECT_THAT(Read("id,lower,upper,size\na,5,3,10\n"),
              HasSubstr("line 2: upper \"3\" is before"));
}

}  // namespace
}  // namespace blockyard::internal
