#include "api/inspect/commands.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "api/boundary.h"
#include "api/inspect/hand_over.h"
#include "api/inspect/moment.h"
#include "api/instance.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/open_driver.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/simulated/simulated_types.h"
#include "stats/counters.h"
#include "stats/escape.h"
#include "stats/snapshot.h"
#include "trace/fit.h"
#include "trace/read.h"
#include "trace/replay.h"
#include "trace/trace.h"

struct blockyard_internal_file {  // NOLINT(readability-identifier-naming)
  blockyard::internal::TraceFile content;
};

namespace blockyard::internal {
namespace {

constexpr size_t kMostStages = 1500;
constexpr size_t kLargestSimulatedDevice = 4096 * kGiB;

template <typename Number>
std::string NumberOrNull(std::optional<Number> number) {
  return number.has_value() ? absl::StrCat(*number) : "null";
}

std::string FatalRequest(const TraceFile& file, const Trace& trace) {
  if (!trace.fatal_request.has_value()) return "null";
  const Row row = trace.rows[trace.fatal_request->row];
  return absl::StrFormat(
      R"({"call": %d, "bytes": %d, "live_bytes": %d, "label": %s})",
      trace.fatal_request->row + 1, uint64_t{row.bytes},
      trace.fatal_request->live_bytes, JsonString(file.labels[row.label]));
}

std::string Summarize(const TraceFile& file) {
  const auto note = [](std::string* json, const std::string& text) {
    *json += JsonString(text);
  };
  const auto device = [&](std::string* json, const Trace& trace) {
    absl::StrAppendFormat(
        json,
        R"({"device": %d, "rows": %d, "streams": %d, )"
        R"("peak_requested_bytes": %d, "recorded_peak_reserved_bytes": %s, )"
        R"("recorded_out_of_memory": %s})",
        trace.device, trace.rows.size(), trace.stream_count,
        trace.peak_requested_bytes,
        NumberOrNull(trace.recorded_peak_reserved_bytes),
        FatalRequest(file, trace));
  };
  return absl::StrFormat(R"({"format": %s, "notes": [%s], "devices": [%s]})",
                         JsonString(file.format),
                         absl::StrJoin(file.notes, ",", note),
                         absl::StrJoin(file.traces, ",", device));
}

absl::StatusOr<std::unique_ptr<Driver>> OpenDriverFor(const Trace& trace,
                                                      const Options& options) {
  if (options.driver != "simulated") {
    auto gpu = OpenDriver(options.driver);
    if (gpu.ok() || !options.driver.empty()) return gpu;
  }
  SimulatedOptions simulated = {.device_count = 1, .host_visible = false};
  // The trace may come from a larger GPU than the usual simulated one.
  if (!options.limit.share.has_value()) {
    simulated.device_bytes =
        std::clamp(RoundUp(4 * trace.peak_requested_bytes, kGiB),
                   simulated.device_bytes, kLargestSimulatedDevice);
  }
  return std::make_unique<SimulatedDriver>(simulated);
}

struct Job {
  const Trace& trace;
  const std::vector<std::string>& labels;
  Driver& driver;
  Options options;
  blockyard_internal_progress progress;
};

// The number of rows after which the most is requested.
size_t RowsToPeak(const Trace& trace) {
  size_t rows = 0;
  for (uint64_t live = 0; live < trace.peak_requested_bytes; ++rows) {
    const Row row = trace.rows[rows];
    if (row.action == Action::kAlloc) live += row.bytes;
    if (row.action == Action::kFree) live -= row.bytes;
  }
  return rows;
}

// A replay in stages, which keeps the peaks of each.
class StagedReplay {
 public:
  explicit StagedReplay(const Job& job)
      : job_(job),
        allocator_(job.driver, job.options),
        replayer_(job.trace, allocator_),
        stage_rows_(job.trace.rows.size() / kMostStages + 1) {}

  // False once out of memory.
  absl::StatusOr<bool> RunUntil(size_t end) {
    while (going_ && rows_ < end) {
      // Row by row, to know which one fails.
      for (const size_t stop = std::min(end, rows_ + stage_rows_); rows_ < stop;
           ++rows_) {
        BLOCKYARD_ASSIGN_OR_RETURN(going_, replayer_.RunUntil(rows_ + 1));
        if (!going_) break;
      }
      BLOCKYARD_RETURN_IF_ERROR(EndStage());
    }
    return going_;
  }

  absl::StatusOr<std::string> DescribeNow() const {
    BLOCKYARD_ASSIGN_OR_RETURN(const Snapshot snapshot,
                               allocator_.TakeSnapshot());
    return DescribeMoment(
        job_.trace, job_.labels, rows_, replayer_,
        snapshot.devices.empty() ? DeviceSnapshot() : snapshot.devices.front());
  }

  // These two give members of a JSON object.
  std::string Timeline() const {
    return absl::StrFormat(
        R"("timeline": {"rows": [%s], "requested": [%s], "reserved": [%s]})",
        absl::StrJoin(ends_, ","), absl::StrJoin(requested_, ","),
        absl::StrJoin(reserved_, ","));
  }
  absl::StatusOr<std::string> Finish() {
    BLOCKYARD_RETURN_IF_ERROR(RunUntil(job_.trace.rows.size()).status());
    BLOCKYARD_ASSIGN_OR_RETURN(const Counters stats, allocator_.Stats(0));
    BLOCKYARD_ASSIGN_OR_RETURN(const ReplayResult result, replayer_.Finish());
    const bool segments = job_.options.backing == Backing::kSegments ||
                          stats.pages_unavailable != 0;
    std::string failure = "null";
    if (const std::optional<size_t> row = result.out_of_memory_row) {
      failure = absl::StrFormat(R"({"call": %d, "bytes": %d, "message": %s})",
                                *row + 1, uint64_t{job_.trace.rows[*row].bytes},
                                JsonString(result.out_of_memory_message));
    }
    return absl::StrFormat(R"("backing": "%s", "peak_requested_bytes": %d, )"
                           R"("peak_reserved_bytes": %d, "out_of_memory": %s)",
                           segments ? "segments" : "pages",
                           std::ranges::max(requested_),
                           std::ranges::max(reserved_), failure);
  }

 private:
  absl::Status EndStage() {
    BLOCKYARD_ASSIGN_OR_RETURN(const Counters stats, allocator_.Stats(0));
    ends_.push_back(rows_);
    requested_.push_back(stats.requested_bytes.peak());
    reserved_.push_back(stats.reserved_bytes.peak());
    job_.progress(static_cast<double>(rows_) /
                  static_cast<double>(job_.trace.rows.size()));
    return allocator_.ResetPeaks(0);
  }

  const Job& job_;
  Allocator allocator_;
  Replayer replayer_;
  const size_t stage_rows_;
  size_t rows_ = 0;  // That have succeeded.
  bool going_ = true;
  std::vector<size_t> ends_;
  std::vector<uint64_t> requested_;
  std::vector<uint64_t> reserved_;
};

absl::StatusOr<std::string> ReplayJob(const Job& job) {
  return StagedReplay(job).Finish();
}

// The moment is that of the failure, or else the peak.
absl::StatusOr<std::string> SurveyJob(const Job& job) {
  StagedReplay replay(job);
  BLOCKYARD_RETURN_IF_ERROR(replay.RunUntil(RowsToPeak(job.trace)).status());
  BLOCKYARD_ASSIGN_OR_RETURN(std::string moment, replay.DescribeNow());
  BLOCKYARD_ASSIGN_OR_RETURN(const bool completed,
                             replay.RunUntil(job.trace.rows.size()));
  if (!completed) {
    BLOCKYARD_ASSIGN_OR_RETURN(moment, replay.DescribeNow());
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const std::string result, replay.Finish());
  return absl::StrCat(result, ", ", replay.Timeline(), R"(, "moment": )",
                      moment);
}

absl::StatusOr<std::string> FitJob(const Job& job) {
  const absl::StatusOr<size_t> limit =
      FindSmallestLimit(job.trace, job.driver, job.options, job.progress);
  if (!limit.ok() && !absl::IsResourceExhausted(limit.status())) {
    return limit.status();
  }
  return absl::StrCat(R"("limit_bytes": )",
                      limit.ok() ? absl::StrCat(*limit) : "null");
}

// `work` gives members of a JSON object.
int RunJob(absl::StatusOr<std::string> (*work)(const Job&),
           const blockyard_internal_file* file, size_t index,
           blockyard_internal_progress progress, char** json) {
  return Guard([&]() -> absl::Status {
    const Trace& trace = file->content.traces.at(index);
    BLOCKYARD_ASSIGN_OR_RETURN(const Options options, ProcessOptions());
    BLOCKYARD_ASSIGN_OR_RETURN(const auto driver,
                               OpenDriverFor(trace, options));
    BLOCKYARD_ASSIGN_OR_RETURN(
        const std::string members,
        work({trace, file->content.labels, *driver, options, progress}));
    return HandOver(absl::StrCat(R"({"driver": )", JsonString(driver->name()),
                                 ", ", members, "}"),
                    json);
  });
}

}  // namespace
}  // namespace blockyard::internal

namespace internal = blockyard::internal;

int blockyard_internal_open(blockyard_internal_file** file, const char* path,
                            char** json) {
  return internal::Guard([&]() -> absl::Status {
    auto opened = std::make_unique<blockyard_internal_file>();
    BLOCKYARD_ASSIGN_OR_RETURN(opened->content, internal::ReadTraceFile(path));
    BLOCKYARD_RETURN_IF_ERROR(
        internal::HandOver(internal::Summarize(opened->content), json));
    *file = opened.release();
    return absl::OkStatus();
  });
}

void blockyard_internal_close(blockyard_internal_file* file) { delete file; }

int blockyard_internal_replay(const blockyard_internal_file* file, size_t index,
                              blockyard_internal_progress progress,
                              char** json) {
  return internal::RunJob(internal::ReplayJob, file, index, progress, json);
}

int blockyard_internal_fit(const blockyard_internal_file* file, size_t index,
                           blockyard_internal_progress progress, char** json) {
  return internal::RunJob(internal::FitJob, file, index, progress, json);
}

int blockyard_internal_survey(const blockyard_internal_file* file, size_t index,
                              blockyard_internal_progress progress,
                              char** json) {
  return internal::RunJob(internal::SurveyJob, file, index, progress, json);
}
