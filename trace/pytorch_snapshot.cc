#include "trace/pytorch_snapshot.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/status_macros.h"
#include "trace/plain_data.h"
#include "trace/read_limits.h"
#include "trace/reserved_history.h"
#include "trace/text.h"
#include "trace/trace.h"
#include "trace/trace_builder.h"

namespace blockyard::internal {
namespace {

using Kind = PlainData::Kind;
using Value = PlainData::Value;

// Shared values would let a small pickle cost unbounded time without these.
constexpr size_t kMaxKeys = 64;
constexpr size_t kMaxFramesInLabel = 16;
constexpr size_t kMaxNameBytes = 200;

// The most that was live, without the request that failed.
uint64_t PeakServedBytes(const Trace& trace) {
  uint64_t live = 0;
  uint64_t peak = 0;
  const size_t end = trace.fatal_request.has_value() ? trace.fatal_request->row
                                                     : trace.rows.size();
  for (const Row row : absl::MakeConstSpan(trace.rows).first(end)) {
    if (row.action == Action::kAlloc) live += row.bytes;
    if (row.action == Action::kFree) live -= row.bytes;
    peak = std::max(peak, live);
  }
  return peak;
}

ReservedHistory::Event::Kind KindOf(absl::string_view action) {
  using enum ReservedHistory::Event::Kind;
  if (action == "alloc") return kAlloc;
  if (action == "free_completed") return kFree;
  if (action == "segment_alloc" || action == "segment_map") return kMap;
  if (action == "segment_free" || action == "segment_unmap") return kUnmap;
  return kOther;
}

// A snapshot has the latest events of each device, and the segments and blocks
// at the end. What the events do not explain was there at the start.
class SnapshotReader {
 public:
  SnapshotReader(const PlainData& data, const ReadLimits& limits)
      : data_(data), limits_(limits), builder_(limits) {}

  absl::StatusOr<TraceFile> Read() && {
    const Value root = data_.root;
    const Value traces = Get(root, "device_traces");
    // torch.cuda.memory_snapshot() gives just the list of segments.
    const Value segments =
        root.kind == Kind::kList ? root : Get(root, "segments");
    if (traces.kind != Kind::kList && segments.kind != Kind::kList) {
      return absl::InvalidArgumentError(
          "this is not a PyTorch memory snapshot: it has no list of "
          "\"segments\" or \"device_traces\"");
    }
    uint64_t device = 0;
    BLOCKYARD_RETURN_IF_ERROR(ForEach("device", traces, [&](Value events) {
      return ReadEvents(device++, events);
    }));
    BLOCKYARD_RETURN_IF_ERROR(ForEach("segment", segments, [&](Value segment) {
      return ReadSegment(segment);
    }));
    return Finish();
  }

 private:
  struct Device {
    absl::flat_hash_map<uint64_t, uint64_t> live_ids;  // By address.
    ReservedHistory reserved;
    uint64_t peak_reserved_bytes = 0;  // 0 if it is not known.
  };

  absl::StatusOr<TraceFile> Finish() {
    for (auto& [number, device] : devices_) {
      const auto levels = std::move(device.reserved).Finish();
      if (!levels.has_value()) continue;
      device.peak_reserved_bytes = levels->peak;
      if (levels->at_start > 0) {
        BLOCKYARD_RETURN_IF_ERROR(builder_.BeginsLate(number));
      }
    }
    BLOCKYARD_ASSIGN_OR_RETURN(TraceFile file,
                               std::move(builder_).Finish("pytorch-snapshot"));
    bool is_whole = true;
    for (Trace& trace : file.traces) {
      is_whole = is_whole && trace.coverage == Coverage::kWhole;
      // Less than was live means that the history lacks events about segments.
      const uint64_t peak = devices_[trace.device].peak_reserved_bytes;
      if (peak > 0 && peak >= PeakServedBytes(trace)) {
        trace.recorded_peak_reserved_bytes = peak;
      }
    }
    if (!has_events_) {
      file.notes = {
          "The snapshot has no history, only the blocks live at its end."};
    }
    if (!is_whole) {
      file.notes.emplace_back(
          "For a whole history, call "
          "torch.cuda.memory._record_memory_history(max_entries=10_000_000) "
          "before the job's first use of the GPU.");
    }
    return file;
  }

  Value Get(Value dict, absl::string_view key) const {
    if (dict.kind != Kind::kDict) return {};
    const auto items = data_.Items(dict).subspan(0, 2 * kMaxKeys);
    for (size_t i = 0; i < items.size(); i += 2) {
      if (data_.Text(items[i]) == key) return items[i + 1];
    }
    return {};
  }

  absl::StatusOr<uint64_t> Number(Value dict, absl::string_view key) const {
    const Value value = Get(dict, key);
    if (value.kind == Kind::kInteger && !value.negative) return value.number;
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(key), " is missing, or is not a whole number"));
  }

  absl::StatusOr<uint64_t> NumberOr(Value dict, absl::string_view key,
                                    uint64_t otherwise) const {
    if (Get(dict, key).kind == Kind::kOther) return otherwise;
    return Number(dict, key);
  }

  absl::Status ForEach(absl::string_view what, Value list,
                       absl::FunctionRef<absl::Status(Value)> read) {
    if (list.kind != Kind::kList && list.kind != Kind::kOther) {
      return absl::InvalidArgumentError(
          absl::StrCat("the ", what, "s are not in a list"));
    }
    const absl::Span<const Value> items = data_.Items(list);
    entries_ += items.size();
    if (entries_ > limits_.rows) return OverLimit(limits_.rows, "rows");
    for (size_t i = 0; i < items.size(); ++i) {
      if (const absl::Status status = read(items[i]); !status.ok()) {
        return At(absl::StrCat(what, " ", i), status);
      }
    }
    return absl::OkStatus();
  }

  absl::string_view Action(Value event) const {
    return data_.Text(Get(event, "action"));
  }

  absl::Status ReadEvents(uint64_t device, Value events) {
    // A block that other streams use is held until its free completes.
    const bool has_completions = std::ranges::any_of(
        data_.Items(events),
        [&](Value event) { return Action(event) == "free_completed"; });
    const absl::string_view free =
        has_completions ? "free_completed" : "free_requested";
    return ForEach("event", events, [&](Value event) -> absl::Status {
      has_events_ = true;
      const absl::string_view action = Action(event);
      BLOCKYARD_RETURN_IF_ERROR(ReadReserved(device, KindOf(action), event));
      if (action == "alloc") return ReadAlloc(device, event);
      if (action == free || action == "free") return ReadFree(device, event);
      if (action == "oom") return ReadFailure(device, event);
      return action.empty() ? absl::InvalidArgumentError("it has no \"action\"")
                            : absl::OkStatus();
    });
  }

  absl::StatusOr<TraceBuilder::Block> NewBlock(uint64_t device, Value event) {
    TraceBuilder::Block block{.id = next_id_++, .device = device};
    BLOCKYARD_ASSIGN_OR_RETURN(block.bytes, Number(event, "size"));
    BLOCKYARD_ASSIGN_OR_RETURN(block.stream, NumberOr(event, "stream", 0));
    return block;
  }

  absl::Status ReadAlloc(uint64_t device, Value event) {
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t address, Number(event, "addr"));
    BLOCKYARD_ASSIGN_OR_RETURN(auto block, NewBlock(device, event));
    BLOCKYARD_ASSIGN_OR_RETURN(block.label, StackLabel(event));
    const auto [it, is_new] =
        devices_[device].live_ids.emplace(address, block.id);
    if (!is_new) {  // The recording missed its free.
      BLOCKYARD_RETURN_IF_ERROR(
          builder_.Free(std::exchange(it->second, block.id)));
    }
    return builder_.Allocate(block);
  }

  absl::Status ReadFailure(uint64_t device, Value event) {
    BLOCKYARD_ASSIGN_OR_RETURN(auto request, NewBlock(device, event));
    BLOCKYARD_ASSIGN_OR_RETURN(request.label, StackLabel(event));
    return builder_.Fail(request);
  }

  absl::Status ReadFree(uint64_t device, Value event) {
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t address, Number(event, "addr"));
    if (const auto live = devices_[device].live_ids.extract(address)) {
      return builder_.Free(live.mapped());
    }
    BLOCKYARD_ASSIGN_OR_RETURN(const auto block, NewBlock(device, event));
    BLOCKYARD_RETURN_IF_ERROR(builder_.AllocateAtStart(block));
    return builder_.Free(block.id);
  }

  absl::Status ReadReserved(uint64_t device, ReservedHistory::Event::Kind kind,
                            Value event) {
    using enum ReservedHistory::Event::Kind;
    const auto number = [&](absl::string_view key) {
      return NumberOr(event, key, 0).value_or(0);
    };
    if (kind == kMap || kind == kUnmap) {
      BLOCKYARD_RETURN_IF_ERROR(Number(event, "size").status());
    }
    return devices_[device].reserved.Add(
        {kind, number("addr"), number("size"), number("time_us")});
  }

  absl::Status ReadSegment(Value segment) {
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t device,
                               NumberOr(segment, "device", 0));
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t stream,
                               NumberOr(segment, "stream", 0));
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t total,
                               Number(segment, "total_size"));
    BLOCKYARD_ASSIGN_OR_RETURN(uint64_t next, Number(segment, "address"));
    Device& state = devices_[device];
    BLOCKYARD_RETURN_IF_ERROR(state.reserved.AddSegmentAtEnd(next, total));
    return ForEach(
        "block", Get(segment, "blocks"), [&](Value entry) -> absl::Status {
          // Older releases leave out "address" and "requested_size".
          BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t address,
                                     NumberOr(entry, "address", next));
          BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t size,
                                     Number(entry, "size"));
          next = address + size;
          if (!absl::StartsWith(data_.Text(Get(entry, "state")), "active") ||
              !state.live_ids.emplace(address, next_id_).second) {
            return absl::OkStatus();
          }
          TraceBuilder::Block block{
              .id = next_id_++, .stream = stream, .device = device};
          BLOCKYARD_ASSIGN_OR_RETURN(block.bytes,
                                     NumberOr(entry, "requested_size", size));
          BLOCKYARD_ASSIGN_OR_RETURN(block.label, StackLabel(entry));
          return builder_.AllocateAtStart(block);
        });
  }

  // The innermost Python frames, one "file:line: function" a line.
  absl::StatusOr<uint32_t> StackLabel(Value entry) {
    const Value frames = Get(entry, "frames");
    if (frames.kind != Kind::kList) return 0;
    if (const auto it = labels_.find(frames.number); it != labels_.end()) {
      return it->second;
    }
    std::string text;
    size_t count = 0;
    for (const Value frame : data_.Items(frames)) {
      const absl::string_view file = data_.Text(Get(frame, "filename"));
      if (IsNative(file)) continue;
      absl::StrAppend(
          &text, text.empty() ? "" : "\n",
          file.substr(file.size() - std::min(file.size(), kMaxNameBytes)), ":",
          NumberOr(frame, "line", 0).value_or(0), ": ",
          data_.Text(Get(frame, "name")).substr(0, kMaxNameBytes));
      if (++count == kMaxFramesInLabel) break;
    }
    BLOCKYARD_ASSIGN_OR_RETURN(const uint32_t label, builder_.Label(text));
    return labels_[frames.number] = label;
  }

  static bool IsNative(absl::string_view file) {
    for (const char* ending : {"??", ".c", ".cc", ".cpp", ".cu", ".h", ".so"}) {
      if (absl::EndsWith(file, ending)) return true;
    }
    return file.empty();
  }

  const PlainData& data_;
  const ReadLimits& limits_;
  TraceBuilder builder_;
  std::map<uint64_t, Device> devices_;
  absl::flat_hash_map<uint64_t, uint32_t> labels_;  // By list of frames.
  uint64_t next_id_ = 0;
  size_t entries_ = 0;
  bool has_events_ = false;
};

}  // namespace

absl::StatusOr<TraceFile> ReadPyTorchSnapshot(const PlainData& data,
                                              const ReadLimits& limits) {
  return SnapshotReader(data, limits).Read();
}

}  // namespace blockyard::internal
