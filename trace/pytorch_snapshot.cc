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
#include "trace/input_file.h"
#include "trace/pickle.h"
#include "trace/read_limits.h"
#include "trace/text.h"
#include "trace/trace.h"
#include "trace/trace_builder.h"

namespace blockyard::internal {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

// Shared values would let a small pickle cost unbounded time without these.
constexpr size_t kMaxKeys = 64;
constexpr size_t kMaxFramesInLabel = 16;
constexpr size_t kMaxNameBytes = 200;

// A snapshot has the latest events of each device, and the segments and blocks
// at the end. What the events do not explain was there at the start.
class SnapshotReader {
 public:
  SnapshotReader(const Pickle& pickle, const ReadLimits& limits)
      : pickle_(pickle), limits_(limits), builder_(limits) {}

  absl::StatusOr<TraceFile> Read() && {
    const Value root = pickle_.root();
    const Value traces = Get(root, "device_traces");
    // torch.cuda.memory_snapshot() gives just the list of segments.
    const Value segments =
        root.kind == Kind::kList ? root : Get(root, "segments");
    if (traces.kind != Kind::kList && segments.kind != Kind::kList) {
      return absl::InvalidArgumentError(
          "the pickle is not a PyTorch memory snapshot: it has no list of "
          "\"segments\" or \"device_traces\"");
    }
    uint64_t device = 0;
    BLOCKYARD_RETURN_IF_ERROR(ForEach("device", traces, [&](Value events) {
      return ReadEvents(device++, events);
    }));
    BLOCKYARD_RETURN_IF_ERROR(ForEach("segment", segments, [&](Value segment) {
      return ReadSegment(segment);
    }));
    for (const auto& [number, state] : devices_) {
      if (state.reserved_at_end == 0 && state.peak_growth == 0) continue;
      const int64_t at_start =
          std::max(state.reserved_at_end - state.growth, -state.least_growth);
      BLOCKYARD_RETURN_IF_ERROR(
          builder_.SawReserved(number, at_start + state.peak_growth));
    }
    if (!has_events_) {
      builder_.Note(
          "The snapshot has no history, only the blocks live at its end. Call "
          "torch.cuda.memory._record_memory_history() to record one.");
    }
    return std::move(builder_).Finish("pytorch-snapshot");
  }

 private:
  struct Device {
    absl::flat_hash_map<uint64_t, uint64_t> live_ids;  // By address.
    // Of reserved bytes, since the first event.
    int64_t growth = 0;
    int64_t peak_growth = 0;
    int64_t least_growth = 0;
    int64_t reserved_at_end = 0;
  };

  Value Get(Value dict, absl::string_view key) const {
    if (dict.kind != Kind::kDict) return {};
    const auto items = pickle_.Items(dict).subspan(0, 2 * kMaxKeys);
    for (size_t i = 0; i < items.size(); i += 2) {
      if (pickle_.Text(items[i]) == key) return items[i + 1];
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
    const absl::Span<const Value> items = pickle_.Items(list);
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
    return pickle_.Text(Get(event, "action"));
  }

  absl::Status ReadEvents(uint64_t device, Value events) {
    // A block that other streams use is held until its free completes.
    const bool has_completions = std::ranges::any_of(
        pickle_.Items(events),
        [&](Value event) { return Action(event) == "free_completed"; });
    const absl::string_view free =
        has_completions ? "free_completed" : "free_requested";
    return ForEach("event", events, [&](Value event) {
      has_events_ = true;
      const absl::string_view action = Action(event);
      if (action == "alloc") return ReadAlloc(device, event);
      if (action == free || action == "free") return ReadFree(device, event);
      if (action == "segment_alloc" || action == "segment_map") {
        return ReadGrowth(device, event, 1);
      }
      if (action == "segment_free" || action == "segment_unmap") {
        return ReadGrowth(device, event, -1);
      }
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

  // Adds to a running total, which stays far from overflow.
  static absl::Status Add(int64_t& total, uint64_t bytes, int sign) {
    if (bytes <= Row::kMaxBytes) {
      total += sign * static_cast<int64_t>(bytes);
      if (std::cmp_less_equal(std::max(total, -total), Row::kMaxBytes)) {
        return absl::OkStatus();
      }
    }
    return OverLimit(Row::kMaxBytes, "bytes in segments");
  }

  absl::Status ReadGrowth(uint64_t device, Value event, int sign) {
    BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t bytes, Number(event, "size"));
    Device& state = devices_[device];
    BLOCKYARD_RETURN_IF_ERROR(Add(state.growth, bytes, sign));
    state.peak_growth = std::max(state.peak_growth, state.growth);
    state.least_growth = std::min(state.least_growth, state.growth);
    return absl::OkStatus();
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
    BLOCKYARD_RETURN_IF_ERROR(Add(state.reserved_at_end, total, 1));
    return ForEach(
        "block", Get(segment, "blocks"), [&](Value entry) -> absl::Status {
          // Older releases leave out "address" and "requested_size".
          BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t address,
                                     NumberOr(entry, "address", next));
          BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t size,
                                     Number(entry, "size"));
          next = address + size;
          if (!absl::StartsWith(pickle_.Text(Get(entry, "state")), "active") ||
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
    for (const Value frame : pickle_.Items(frames)) {
      const absl::string_view file = pickle_.Text(Get(frame, "filename"));
      if (IsNative(file)) continue;
      absl::StrAppend(
          &text, text.empty() ? "" : "\n",
          file.substr(file.size() - std::min(file.size(), kMaxNameBytes)), ":",
          NumberOr(frame, "line", 0).value_or(0), ": ",
          pickle_.Text(Get(frame, "name")).substr(0, kMaxNameBytes));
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

  const Pickle& pickle_;
  const ReadLimits& limits_;
  TraceBuilder builder_;
  std::map<uint64_t, Device> devices_;
  absl::flat_hash_map<uint64_t, uint32_t> labels_;  // By list of frames.
  uint64_t next_id_ = 0;
  size_t entries_ = 0;
  bool has_events_ = false;
};

}  // namespace

absl::StatusOr<TraceFile> ReadPyTorchSnapshot(InputFile& file,
                                              const ReadLimits& limits) {
  std::string bytes;
  while (!file.chunk().empty()) {
    absl::StrAppend(&bytes, file.chunk());
    BLOCKYARD_RETURN_IF_ERROR(file.NextChunk());
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const Pickle pickle,
                             Pickle::Parse(std::move(bytes), limits));
  return SnapshotReader(pickle, limits).Read();
}

}  // namespace blockyard::internal
