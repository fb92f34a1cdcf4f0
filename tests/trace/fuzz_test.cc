// Mutates small files of every format. For a long run, best under
// --config=asan:
//   --test_env=BLOCKYARD_FUZZ_ROUNDS=1000000 --test_env=BLOCKYARD_FUZZ_SEED=7

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "gtest/gtest.h"
#include "tests/trace/trace_text.h"
#include "trace/text.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

uint64_t Setting(const char* name, uint64_t otherwise) {
  const char* const text = std::getenv(name);
  uint64_t value = 0;
  return text != nullptr && absl::SimpleAtoi(text, &value) ? value : otherwise;
}

std::vector<std::string> Samples() {
  const Pickled frames =
      List({Dict({{"filename", "a.py"}, {"line", 1}, {"name", "f"}})});
  const auto event = [&](const char* action, int address) {
    return Dict({{"action", action},
                 {"addr", address},
                 {"size", 9},
                 {"stream", address},
                 {"frames", frames}});
  };
  const Pickled segment = Dict(
      {{"address", 0},
       {"total_size", 99},
       {"blocks", List({Dict({{"size", 5}, {"state", "active_allocated"}})})}});
  const std::string csv =
      "# blockyard trace version 1\naction,id,bytes,stream,device,scope\n"
      "alloc,1,\"1,024\",0,0,\"a\n\"\"b\"\nalloc,0x2,1.5E+01,3,1,c\n"
      "record,1,,2,,\nfree,1,,,,\nreserved,,64,,0,\nempty_cache,,,,1,\nstep,,,,"
      ",\nout_of_memory,,99,0,0,d\n";
  const std::string rmm =
      "Thread;Time;Action;Pointer;Size;Stream\r\n1;0;allocate;0x10;8;0x2\r\n"
      "1;0;free;0x20;8;0\r\n2;0;free;0x10;8;0x2\r\n";
  return {csv,
          Gzip(csv),
          Utf16(std::u16string(csv.begin(), csv.end()), true),
          rmm,
          R"({"segments": [{"address": 0, "total_size": 99, "blocks": []}],
"device_traces": [[{"action": "segment_map", "addr": 8, "size": 9, "time_us": 1},
{"action": "alloc", "addr": 8, "size": 9.0, "time_us": 1, "frames": [null]},
{"action": "free_completed", "addr": 8, "size": 9, "time_us": 2},
{"action": "segment_unmap", "addr": 8, "size": 9, "time_us": 2}]]})",
          "id\tlower\tend\tsize\na\t0\t3\t1.000.000\nb\t2\t9\t20\n",
          Dict({{"segments", List({segment})},
                {"device_traces",
                 List({List({event("segment_map", 0), event("alloc", 8),
                             event("free_completed", 16),
                             event("free_completed", 8)})})}})
              .File()};
}

std::string Mutate(std::string text, std::mt19937_64& random) {
  const std::vector<std::string> tokens = {",",
                                           "\"",
                                           "\n",
                                           "\r",
                                           ".",
                                           "E+",
                                           "0x",
                                           "-",
                                           "0",
                                           "\t",
                                           "\xFF",
                                           "\xD8",
                                           "h\x01",
                                           "(",
                                           "]",
                                           "a",
                                           "t",
                                           "\x87",
                                           "s",
                                           "q",
                                           "N",
                                           "\x8A\x09",
                                           "K",
                                           "281474976710655",
                                           "18446744073709551615"};
  for (uint64_t changes = 1 + random() % 4; changes > 0 && !text.empty();
       --changes) {
    const size_t at = random() % text.size();
    const size_t length = 1 + random() % 24;
    switch (random() % 5) {
      case 0:
        text[at] = static_cast<char>(random());
        break;
      case 1:
        text.erase(at, length);
        break;
      case 2:
        text.insert(at, text.substr(random() % text.size(), length));
        break;
      case 3:
        text.insert(at, tokens[random() % tokens.size()]);
        break;
      default:
        if (length < 8) text.resize(at);
    }
  }
  return text;
}

// Whether replaying the trace would stay inside its arrays and its blocks.
bool IsSound(const Trace& trace, size_t label_count) {
  std::vector<std::optional<uint64_t>> live(trace.slot_count);
  uint64_t total = 0;
  uint64_t peak = 0;
  for (const Row row : trace.rows) {
    if (row.slot >= trace.slot_count || row.stream >= trace.stream_count ||
        row.label >= label_count) {
      return false;
    }
    const uint64_t bytes = row.bytes;
    std::optional<uint64_t>& block = live[row.slot];
    if (row.action == Action::kAlloc) {
      if (block.has_value()) return false;
      block = bytes;
      peak = std::max(peak, total += bytes);
    } else if (row.action == Action::kFree || row.action == Action::kRecord) {
      if (block != bytes) return false;
      if (row.action == Action::kRecord) continue;
      block.reset();
      total -= bytes;
    }
  }
  return peak == trace.peak_requested_bytes;
}

bool IsSound(const absl::StatusOr<TraceFile>& file) {
  if (!file.ok()) return absl::StrContains(file.status().message(), "input: ");
  const auto is_sound = [&](const Trace& trace) {
    return IsSound(trace, file->labels.size());
  };
  const auto is_utf8 = [](const std::string& label) {
    return ToValidUtf8(label) == label;
  };
  return !file->traces.empty() && std::ranges::all_of(file->traces, is_sound) &&
         std::ranges::all_of(file->labels, is_utf8);
}

TEST(FuzzTest, MutatedFilesGiveASoundTraceOrAnError) {
  std::mt19937_64 random(Setting("BLOCKYARD_FUZZ_SEED", 1));
  const uint64_t rounds = Setting("BLOCKYARD_FUZZ_ROUNDS", 2000);
  for (const std::string& sample : Samples()) {
    ASSERT_TRUE(ReadContent(sample).ok()) << Describe(ReadContent(sample));
    for (uint64_t round = 0; round < rounds; ++round) {
      const std::string content = Mutate(sample, random);
      ASSERT_TRUE(IsSound(ReadContent(content))) << absl::CEscape(content);
    }
  }
}

}  // namespace
}  // namespace blockyard::internal
