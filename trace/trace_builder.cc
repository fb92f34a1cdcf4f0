#include "trace/trace_builder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/format_bytes.h"
#include "base/status_macros.h"
#include "trace/read_limits.h"
#include "trace/text.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

absl::Status NotLive(uint64_t id) {
  return absl::InvalidArgumentError(absl::StrCat(
      "block ", id, " is not live: it was never allocated, or freed already"));
}

uint64_t LiveBytesAfter(std::span<const Row> rows) {
  uint64_t live = 0;
  for (const Row row : rows) {
    if (row.action == Action::kAlloc) live += row.bytes;
    if (row.action == Action::kFree) live -= row.bytes;
  }
  return live;
}

absl::StatusOr<uint64_t> PeakRequestedBytes(const std::vector<Row>& rows) {
  uint64_t live = 0;
  uint64_t peak = 0;
  for (const Row row : rows) {
    if (row.action == Action::kAlloc) live += row.bytes;
    if (row.action == Action::kFree) live -= row.bytes;
    if (live > Row::kMaxBytes) {
      return OverLimit(Row::kMaxBytes, "bytes live at once");
    }
    peak = std::max(peak, live);
  }
  return peak;
}

}  // namespace

TraceBuilder::TraceBuilder(const ReadLimits& limits) : limits_(limits) {}

absl::StatusOr<uint32_t> TraceBuilder::Label(absl::string_view text) {
  if (text.empty()) return 0;
  if (const auto it = labels_.find(text); it != labels_.end()) {
    return it->second;
  }
  label_bytes_ += text.size();
  if (label_bytes_ > limits_.label_bytes) {
    return OverLimit(limits_.label_bytes, "bytes of names and stacks");
  }
  if (labels_.size() == Row::kMaxLabels) {
    return OverLimit(Row::kMaxLabels, "names and stacks");
  }
  return labels_.emplace(text, labels_.size() + 1).first->second;
}

absl::Status TraceBuilder::Allocate(const Block& block) {
  return AddBlock(block, /*at_start=*/false);
}

absl::Status TraceBuilder::AllocateAtStart(const Block& block) {
  return AddBlock(block, /*at_start=*/true);
}

absl::Status TraceBuilder::AddBlock(const Block& block, bool at_start) {
  if (block.bytes > Row::kMaxBytes) {
    return OverLimit(Row::kMaxBytes, "bytes in a block");
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Device* const device, FindDevice(block.device));
  BLOCKYARD_ASSIGN_OR_RETURN(const uint32_t stream,
                             FindStream(*device, block.stream));
  Row row{.bytes = block.bytes,
          .stream = stream,
          .label = block.label,
          .action = Action::kAlloc};
  if (at_start || device->vacant_slots.empty()) {
    row.slot = device->trace.slot_count++;
  } else {
    row.slot = device->vacant_slots.back();
    device->vacant_slots.pop_back();
  }
  if (!live_.emplace(block.id, LiveBlock{device, row, at_start}).second) {
    return absl::InvalidArgumentError(
        absl::StrCat("block ", block.id, " is allocated while still live"));
  }
  device->begins_late |= at_start;
  return Append(at_start ? device->rows_at_start : device->trace.rows, row);
}

absl::Status TraceBuilder::Fail(const Block& request) {
  BLOCKYARD_ASSIGN_OR_RETURN(Device* const device, FindDevice(request.device));
  BLOCKYARD_ASSIGN_OR_RETURN(const uint32_t stream,
                             FindStream(*device, request.stream));
  device->failures.push_back({.rows_before = device->trace.rows.size(),
                              .bytes = request.bytes,
                              .stream = stream,
                              .label = request.label});
  return CountRow();
}

absl::Status TraceBuilder::Free(uint64_t id) {
  const auto it = live_.find(id);
  if (it == live_.end()) return NotLive(id);
  auto [device, row, at_start] = it->second;
  live_.erase(it);
  device->has_whole_life |= !at_start;
  device->vacant_slots.push_back(row.slot);
  row.action = Action::kFree;
  return Append(device->trace.rows, row);
}

absl::Status TraceBuilder::Record(uint64_t id, uint64_t stream,
                                  bool even_if_own) {
  const auto it = live_.find(id);
  if (it == live_.end()) return NotLive(id);
  auto [device, row, at_start] = it->second;
  BLOCKYARD_ASSIGN_OR_RETURN(const uint32_t user, FindStream(*device, stream));
  if (user == row.stream && !even_if_own) return absl::OkStatus();
  row.stream = user;
  row.action = Action::kRecord;
  return Append(device->trace.rows, row);
}

absl::Status TraceBuilder::Step() {
  // Before the first block, a step still has to count against the limit.
  if (devices_.empty()) BLOCKYARD_RETURN_IF_ERROR(FindDevice(0).status());
  for (auto& [number, device] : devices_) {
    BLOCKYARD_RETURN_IF_ERROR(
        Append(device.trace.rows, {.action = Action::kStep}));
  }
  return absl::OkStatus();
}

absl::Status TraceBuilder::EmptyCache(uint64_t device) {
  BLOCKYARD_ASSIGN_OR_RETURN(Device* const found, FindDevice(device));
  return Append(found->trace.rows, {.action = Action::kEmptyCache});
}

absl::Status TraceBuilder::SawReserved(uint64_t device, uint64_t bytes) {
  BLOCKYARD_ASSIGN_OR_RETURN(Device* const found, FindDevice(device));
  auto& peak = found->trace.recorded_peak_reserved_bytes;
  peak = std::max(peak.value_or(0), bytes);
  return absl::OkStatus();
}

absl::Status TraceBuilder::BeginsLate(uint64_t device) {
  BLOCKYARD_ASSIGN_OR_RETURN(Device* const found, FindDevice(device));
  found->begins_late = true;
  return absl::OkStatus();
}

void TraceBuilder::Note(std::string sentence) {
  notes_.push_back(std::move(sentence));
}

absl::StatusOr<TraceFile> TraceBuilder::Finish(absl::string_view format) && {
  TraceFile file{.format = std::string(format)};
  for (auto& [number, device] : devices_) {
    Trace& trace = device.trace;
    trace.device = static_cast<int>(number);
    trace.stream_count = device.streams.size();
    trace.rows.insert(trace.rows.begin(), device.rows_at_start.begin(),
                      device.rows_at_start.end());
    SettleFailures(device);
    if (trace.slot_count == 0) continue;
    SettleCoverage(device);
    BLOCKYARD_ASSIGN_OR_RETURN(trace.peak_requested_bytes,
                               PeakRequestedBytes(trace.rows));
    file.traces.push_back(std::move(trace));
  }
  if (file.traces.empty()) {
    return absl::InvalidArgumentError("the file lists no allocations");
  }
  file.notes = std::move(notes_);
  file.labels.resize(labels_.size() + 1);
  for (const auto& [text, index] : labels_) {
    file.labels[index] = ToValidUtf8(text);
  }
  return file;
}

void TraceBuilder::SettleFailures(Device& device) {
  Trace& trace = device.trace;
  std::vector<Failure>& failures = device.failures;
  if (failures.empty()) return;
  const auto position = [&](const Failure& failure) {
    return device.rows_at_start.size() + failure.rows_before;
  };
  const auto live_before = [&](const Failure& failure) {
    return LiveBytesAfter(std::span(trace.rows).first(position(failure)));
  };

  const Failure last = failures.back();
  const auto later = trace.rows.begin() + position(last);
  const uint64_t live = live_before(last);
  if (std::none_of(later, trace.rows.end(),
                   [](Row row) { return row.action == Action::kAlloc; }) &&
      last.bytes <= Row::kMaxBytes - live) {
    trace.fatal_request = {.row = position(last), .live_bytes = live};
    trace.rows.insert(later, {.bytes = last.bytes,
                              .stream = last.stream,
                              .slot = trace.slot_count++,
                              .label = last.label,
                              .action = Action::kAlloc});
    failures.pop_back();
  }
  if (failures.empty()) return;
  const Failure largest = std::ranges::max(failures, {}, &Failure::bytes);
  Note(absl::StrCat("Failed requests on device ", trace.device,
                    " that are left out: ", failures.size(),
                    ". The largest asked for ", FormatBytes(largest.bytes),
                    " with ", FormatBytes(live_before(largest)), " live."));
}

void TraceBuilder::SettleCoverage(Device& device) {
  Trace& trace = device.trace;
  if (stops_early_) trace.coverage = Coverage::kPart;
  if (!device.begins_late) return;
  trace.coverage = device.has_whole_life ? Coverage::kPart : Coverage::kMoment;
  Note(absl::StrCat("The history of device ", trace.device,
                    " is cut short: it begins in the middle of the job, with ",
                    FormatBytes(LiveBytesAfter(device.rows_at_start)),
                    " live. The job may have needed more before that."));
}

absl::StatusOr<TraceBuilder::Device*> TraceBuilder::FindDevice(
    uint64_t number) {
  if (number >= limits_.devices) return OverLimit(limits_.devices, "devices");
  return &devices_[number];
}

absl::StatusOr<uint32_t> TraceBuilder::FindStream(Device& device,
                                                  uint64_t stream) {
  const uint32_t index =
      device.streams.try_emplace(stream, device.streams.size()).first->second;
  if (index >= Row::kMaxStreams) {
    return OverLimit(Row::kMaxStreams, "streams on a device");
  }
  return index;
}

absl::Status TraceBuilder::Append(std::vector<Row>& rows, Row row) {
  BLOCKYARD_RETURN_IF_ERROR(CountRow());
  rows.push_back(row);
  return absl::OkStatus();
}

absl::Status TraceBuilder::CountRow() {
  if (++row_count_ > limits_.rows) return OverLimit(limits_.rows, "rows");
  return absl::OkStatus();
}

}  // namespace blockyard::internal
