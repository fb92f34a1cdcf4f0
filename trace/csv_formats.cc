#include "trace/csv_formats.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/hash/hash.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "driver/types.h"
#include "trace/csv_table.h"
#include "trace/input_file.h"
#include "trace/read_limits.h"
#include "trace/text.h"
#include "trace/trace.h"
#include "trace/trace_builder.h"

namespace blockyard::internal {
namespace {

using Column = CsvTable::Column;
using Names = std::vector<absl::string_view>;  // A column's, and its aliases.

// A later version announces itself above the header, so that this reader
// refuses it instead of misreading it.
absl::Status CheckVersion(const std::vector<std::string>& titles) {
  constexpr absl::string_view kAnnouncement = "# blockyard trace version ";
  for (size_t i = 0; i < titles.size(); ++i) {
    const std::string title = absl::AsciiStrToLower(titles[i]);
    const size_t at = absl::string_view(title).find(kAnnouncement);
    if (at == absl::string_view::npos) continue;
    std::string version = title.substr(at + kAnnouncement.size());
    version.erase(absl::c_find_if_not(version, absl::ascii_isdigit),
                  version.end());
    if (version == "1") continue;
    return AtLine(i + 1, absl::UnimplementedError(absl::StrCat(
                             "this release reads version 1 of the format, not ",
                             Quoted(version), "; upgrade blockyard")));
  }
  return absl::OkStatus();
}

class BlockyardRows {
 public:
  BlockyardRows(CsvTable& table, TraceBuilder& builder)
      : table_(table), builder_(builder) {}

  absl::Status ReadRow() {
    if (Is("alloc")) {
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t id, table_.Number(id_));
      BLOCKYARD_ASSIGN_OR_RETURN(const TraceBuilder::Block block, Request(id));
      return builder_.Allocate(block);
    }
    if (Is("free")) {
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t id, table_.Number(id_));
      return builder_.Free(id);
    }
    if (Is("record")) {
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t id, table_.Number(id_));
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t stream, table_.Number(stream_));
      return builder_.Record(id, stream);
    }
    if (Is("step")) return builder_.Step();
    if (Is("empty_cache")) {
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t device, Device());
      return builder_.EmptyCache(device);
    }
    if (Is("reserved")) {
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t bytes, table_.Number(bytes_));
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t device, Device());
      return builder_.SawReserved(device, bytes);
    }
    if (Is("out_of_memory")) {
      BLOCKYARD_ASSIGN_OR_RETURN(const TraceBuilder::Block request, Request());
      return builder_.Fail(request);
    }
    // A recording's comments come here once columns are moved or added.
    if (ReadComment(table_.Text(action_))) return absl::OkStatus();
    return table_.BadCell(action_,
                          "is not alloc, free, record, step, empty_cache, "
                          "reserved or out_of_memory");
  }

  // Whether it is one that a recording has.
  bool ReadComment(absl::string_view comment) {
    const bool starts = absl::EqualsIgnoreCase(comment, kRecordingStarted);
    if (!starts && !absl::EqualsIgnoreCase(comment, kRecordingEnded)) {
      return false;
    }
    is_unfinished_ = starts;
    return true;
  }

  bool is_unfinished() const { return is_unfinished_; }

 private:
  bool Is(absl::string_view action) const {
    return absl::EqualsIgnoreCase(table_.Text(action_), action);
  }

  absl::StatusOr<uint64_t> Device() {
    if (device_ == CsvTable::kAbsent) return 0;
    return table_.Number(device_);
  }

  absl::StatusOr<TraceBuilder::Block> Request(uint64_t id = 0) {
    TraceBuilder::Block block{.id = id};
    BLOCKYARD_ASSIGN_OR_RETURN(block.bytes, table_.Number(bytes_));
    BLOCKYARD_ASSIGN_OR_RETURN(block.stream, table_.Number(stream_));
    BLOCKYARD_ASSIGN_OR_RETURN(block.device, Device());
    // A leading apostrophe keeps a spreadsheet from seeing a formula.
    BLOCKYARD_ASSIGN_OR_RETURN(block.label, builder_.Label(absl::StripPrefix(
                                                table_.Text(scope_), "'")));
    return block;
  }

  CsvTable& table_;
  TraceBuilder& builder_;
  const Column action_ = table_.Find({"action"});
  const Column id_ = table_.Find({"id"});
  const Column bytes_ = table_.Find({"bytes"});
  const Column stream_ = table_.Find({"stream"});
  const Column device_ = table_.Find({"device"});
  const Column scope_ = table_.Find({"scope"});
  bool is_unfinished_ = false;
};

absl::Status ReadBlockyard(CsvTable& table, TraceBuilder& builder,
                           const ReadLimits& /*limits*/) {
  BlockyardRows rows(table, builder);
  BLOCKYARD_RETURN_IF_ERROR(table.ForEachRow(
      [&] { return rows.ReadRow(); },
      [&](absl::string_view comment) { rows.ReadComment(comment); }));
  if (rows.is_unfinished()) {
    builder.StopsEarly();
    builder.Note(
        "The recording is cut short: the disk was full, or its process is "
        "still running or did not exit in the usual way. The rest of the job "
        "may need more.");
  }
  return absl::OkStatus();
}

class RmmRows {
 public:
  RmmRows(CsvTable& table, TraceBuilder& builder)
      : table_(table), builder_(builder) {}

  absl::Status ReadRow() {
    const absl::string_view action = table_.Text(action_);
    const bool fails = absl::EqualsIgnoreCase(action, "allocate failure");
    const bool allocates = absl::EqualsIgnoreCase(action, "allocate");
    if (!fails && !allocates && !absl::EqualsIgnoreCase(action, "free")) {
      return table_.BadCell(action_,
                            "is not allocate, free or allocate failure");
    }
    TraceBuilder::Block block;
    BLOCKYARD_ASSIGN_OR_RETURN(block.bytes, table_.Number(size_));
    BLOCKYARD_ASSIGN_OR_RETURN(block.stream, Stream());
    if (fails) return builder_.Fail(block);
    BLOCKYARD_ASSIGN_OR_RETURN(block.id, table_.Pointer(pointer_));
    if (block.id == 0) return absl::OkStatus();  // A request for no bytes.
    if (!allocates) return Free(block);
    if (builder_.IsLive(block.id)) {
      return table_.BadCell(pointer_, "is allocated while still live");
    }
    return builder_.Allocate(block);
  }

 private:
  absl::StatusOr<uint64_t> Stream() {
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t handle, table_.Pointer(stream_));
    if (handle == StreamRef::kPerThreadHandle) {
      return absl::Hash<absl::string_view>()(table_.Text(thread_));
    }
    return handle == StreamRef::kLegacyHandle ? 0 : handle;
  }

  // RMM orders a free on the stream that it names, which may be another.
  absl::Status Free(const TraceBuilder::Block& block) {
    if (!builder_.IsLive(block.id)) {
      BLOCKYARD_RETURN_IF_ERROR(builder_.AllocateAtStart(block));
    }
    BLOCKYARD_RETURN_IF_ERROR(
        builder_.Record(block.id, block.stream, /*even_if_own=*/false));
    return builder_.Free(block.id);
  }

  CsvTable& table_;
  TraceBuilder& builder_;
  const Column thread_ = table_.Find({"thread"});
  const Column action_ = table_.Find({"action"});
  const Column pointer_ = table_.Find({"pointer"});
  const Column size_ = table_.Find({"size"});
  const Column stream_ = table_.Find({"stream"});
};

absl::Status ReadRmm(CsvTable& table, TraceBuilder& builder,
                     const ReadLimits& /*limits*/) {
  RmmRows rows(table, builder);
  return table.ForEachRow([&] { return rows.ReadRow(); });
}

struct Buffer {
  uint64_t lower = 0;  // Live over [lower, upper).
  uint64_t upper = 0;
  uint64_t bytes = 0;
  uint32_t label = 0;
};

absl::Status AddInTimeOrder(const std::vector<Buffer>& buffers,
                            TraceBuilder& builder) {
  struct Event {
    uint64_t time;
    bool allocates;  // So frees come first at any one time.
    uint32_t buffer;
    auto operator<=>(const Event&) const = default;
  };
  std::vector<Event> events;
  events.reserve(2 * buffers.size());
  for (uint32_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].lower == buffers[i].upper) continue;
    events.push_back({buffers[i].lower, true, i});
    events.push_back({buffers[i].upper, false, i});
  }
  absl::c_sort(events);
  for (const Event& event : events) {
    const Buffer& buffer = buffers[event.buffer];
    BLOCKYARD_RETURN_IF_ERROR(event.allocates
                                  ? builder.Allocate({.id = event.buffer,
                                                      .bytes = buffer.bytes,
                                                      .label = buffer.label})
                                  : builder.Free(event.buffer));
  }
  return absl::OkStatus();
}

absl::Status ReadMiniMalloc(CsvTable& table, TraceBuilder& builder,
                            const ReadLimits& limits) {
  const Column id = table.Find({"id", "buffer", "buffer_id"});
  const Column lower = table.Find({"lower", "begin", "start"});
  const Column upper = table.Find({"upper", "end"});
  const Column size = table.Find({"size"});
  const Column gaps = table.Find({"gaps"});
  const bool inclusive = upper == table.Find({"end"});
  std::vector<Buffer> buffers;
  bool has_gaps = false;
  uint64_t total_bytes = 0;
  BLOCKYARD_RETURN_IF_ERROR(table.ForEachRow([&]() -> absl::Status {
    if (2 * buffers.size() >= limits.rows)
      return OverLimit(limits.rows, "rows");
    Buffer buffer;
    BLOCKYARD_ASSIGN_OR_RETURN(buffer.lower, table.Number(lower));
    BLOCKYARD_ASSIGN_OR_RETURN(buffer.upper, table.Number(upper));
    BLOCKYARD_ASSIGN_OR_RETURN(buffer.bytes, table.Number(size));
    BLOCKYARD_ASSIGN_OR_RETURN(buffer.label, builder.Label(table.Text(id)));
    if (buffer.bytes > Row::kMaxBytes)
      return table.BadCell(size, "is too large");
    if (buffers.size() > 1 && buffer.bytes == total_bytes &&
        absl::EqualsIgnoreCase(table.Text(id), "total")) {
      return table.BadCell(id, "sums the rows above it; remove the row");
    }
    total_bytes += buffer.bytes;
    if (inclusive && buffer.upper < UINT64_MAX) ++buffer.upper;
    if (buffer.upper < buffer.lower) {
      return table.BadCell(upper, "is before the buffer's start");
    }
    has_gaps |= !table.Text(gaps).empty();
    buffers.push_back(buffer);
    return absl::OkStatus();
  }));
  if (has_gaps) builder.Note("Buffers stay allocated through their gaps.");
  return AddInTimeOrder(buffers, builder);
}

struct Format {
  absl::string_view name;
  std::vector<Names> required;
  std::vector<Names> optional;
  absl::Status (*read)(CsvTable&, TraceBuilder&, const ReadLimits&);
};

std::vector<Format> Formats() {
  return {
      {"blockyard",
       {{"action"}, {"id"}, {"bytes"}, {"stream"}},
       {{"device"}, {"scope"}},
       ReadBlockyard},
      {"rmm",
       {{"action"}, {"pointer"}, {"size"}, {"stream"}},
       {{"thread"}},
       ReadRmm},
      {"minimalloc",
       {{"id", "buffer", "buffer_id"},
        {"lower", "begin", "start"},
        {"upper", "end"},
        {"size"}},
       {},
       ReadMiniMalloc},
  };
}

// The format whose header the table's top comes closest to.
class HeaderSearch {
 public:
  explicit HeaderSearch(CsvTable& table) : table_(table) {}

  absl::StatusOr<Format> Run() {
    const absl::StatusOr<bool> found =
        table_.FindHeader([&] { return Consider(); });
    BLOCKYARD_RETURN_IF_ERROR(CheckVersion(table_.titles()));
    BLOCKYARD_RETURN_IF_ERROR(found.status());
    if (!*found) return NoHeader();
    for (const auto* columns : {&closest_->required, &closest_->optional}) {
      for (const Names& names : *columns) {
        BLOCKYARD_RETURN_IF_ERROR(table_.CheckUnique(names));
      }
    }
    return *closest_;
  }

 private:
  bool Consider() {
    for (const Format& format : formats_) {
      Names missing;
      for (const Names& names : format.required) {
        if (table_.Find(names) == CsvTable::kAbsent)
          missing.push_back(names[0]);
      }
      if (missing.size() > 1) continue;
      closest_ = &format;
      if (missing.empty()) return true;
      missing_column_ = missing[0];
      line_ = table_.titles().size() + 1;
    }
    return false;
  }

  absl::Status NoHeader() const {
    if (closest_ != nullptr) {
      return AtLine(line_, absl::InvalidArgumentError(absl::StrCat(
                               "the header has no ", Quoted(missing_column_),
                               " column")));
    }
    return AtLine(
        1,
        absl::InvalidArgumentError(
            "found no header; expected a blockyard trace "
            "(action,id,bytes,stream), "
            "an RMM log (Thread,Time,Action,Pointer,Size,Stream), a MiniMalloc "
            "file (id,lower,upper,size) or a PyTorch memory snapshot (a "
            "pickle, or JSON with nothing before it)"));
  }

  CsvTable& table_;
  const std::vector<Format> formats_ = Formats();
  const Format* closest_ = nullptr;
  absl::string_view missing_column_;
  size_t line_ = 0;
};

}  // namespace

absl::StatusOr<TraceFile> ReadCsvTrace(InputFile& file,
                                       const ReadLimits& limits) {
  CsvTable table(file, limits);
  BLOCKYARD_ASSIGN_OR_RETURN(const Format format, HeaderSearch(table).Run());
  TraceBuilder builder(limits);
  BLOCKYARD_RETURN_IF_ERROR(format.read(table, builder, limits));
  if (const auto line = table.line_cut_short()) {
    builder.StopsEarly();
    builder.Note(absl::StrCat("The last row, on line ", *line,
                              ", is cut short and was left out."));
  }
  return std::move(builder).Finish(format.name);
}

}  // namespace blockyard::internal
