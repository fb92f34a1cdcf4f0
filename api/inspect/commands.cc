#include "api/inspect/commands.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/options.h"
#include "api/boundary.h"
#include "api/inspect/hand_over.h"
#include "api/inspect/moment.h"
#include "api/inspect/pytorch.h"
#include "api/instance.h"
#include "base/bytes.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/open_driver.h"
#include "driver/simulated/simulated_driver.h"
#include "driver/simulated/simulated_types.h"
#include "stats/counters.h"
#include "stats/json.h"
#include "stats/snapshot.h"
#include "trace/fit.h"
#include "trace/read.h"
#include "trace/recorder.h"
#include "trace/replay.h"
#include "trace/trace.h"

struct blockyard_internal_file {  // NOLINT(readability-identifier-naming)
  blockyard::internal::TraceFile content;
};

namespace blockyard::internal {
namespace {

constexpr size_t kMostStages = 1500;
constexpr size_t kMostStepsDrawn = 200;
constexpr std::array kCoverages = {"whole", "part", "moment"};
constexpr size_t kLargestSimulatedDevice = 4096 * kGiB;

Json FatalRequest(const TraceFile& file, const Trace& trace) {
  if (!trace.fatal_request.has_value()) return {};
  const Row row = trace.rows[trace.fatal_request->row];
  return Json::Object()
      .Set("call", trace.fatal_request->row + 1)
      .Set("bytes", uint64_t{row.bytes})
      .Set("live_bytes", trace.fatal_request->live_bytes)
      .Set("label", file.labels[row.label]);
}

// The default stream has a number even if no call names it.
size_t StreamsInUse(const Trace& trace) {
  std::vector<bool> used(trace.stream_count);
  for (const Row row : trace.rows) {
    if (row.action == Action::kAlloc || row.action == Action::kRecord) {
      used[row.stream] = true;
    }
  }
  return std::count(used.begin(), used.end(), true);
}

// The number of rows up to the end of each step.
std::vector<size_t> StepEnds(const Trace& trace) {
  std::vector<size_t> ends;
  for (size_t i = 0; i < trace.rows.size(); ++i) {
    if (trace.rows[i].action == Action::kStep) ends.push_back(i + 1);
  }
  return ends;
}

Json Summarize(const TraceFile& file) {
  const auto device = [&](const Trace& trace) {
    return Json::Object()
        .Set("device", trace.device)
        .Set("rows", trace.rows.size())
        .Set("streams", StreamsInUse(trace))
        .Set("steps", StepEnds(trace).size())
        .Set("coverage", kCoverages[static_cast<size_t>(trace.coverage)])
        .Set("peak_requested_bytes", trace.peak_requested_bytes)
        .Set("recorded_peak_reserved_bytes", trace.recorded_peak_reserved_bytes)
        .Set("recorded_out_of_memory", FatalRequest(file, trace));
  };
  return Json::Object()
      .Set("format", file.format)
      .Set("notes", Json::Array(file.notes))
      .Set("devices", Json::Array(file.traces, device));
}

absl::StatusOr<std::unique_ptr<Driver>> OpenDriverFor(const Trace& trace,
                                                      const Options& options) {
  if (options.driver != "simulated") {
    auto gpu = OpenDriver(options.driver);
    if (gpu.ok() || !options.driver.empty()) return gpu;
  }
  SimulatedOptions simulated = {.device_count = 1,
                                .pinnable_bytes = kLargestSimulatedDevice,
                                .host_visible = false};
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

// What every job's result starts with.
Json NewResult(const Job& job) {
  return Json::Object().Set("driver", job.driver.name());
}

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

  absl::StatusOr<Json> DescribeNow() const {
    BLOCKYARD_ASSIGN_OR_RETURN(const Snapshot snapshot,
                               allocator_.TakeSnapshot());
    return DescribeMoment(
        job_.trace, job_.labels, rows_, replayer_,
        snapshot.devices.empty() ? DeviceSnapshot() : snapshot.devices.front());
  }

  Json Timeline() const {
    std::vector<size_t> steps = StepEnds(job_.trace);
    if (steps.size() > kMostStepsDrawn) steps.clear();
    return Json::Object()
        .Set("rows", Json::Array(ends_))
        .Set("steps", Json::Array(steps))
        .Set("pytorch", PyTorchTimeline(job_.trace, limit_, ends_))
        .Set("requested", Json::Array(requested_))
        .Set("reserved", Json::Array(reserved_));
  }

  absl::StatusOr<Json> Finish() {
    BLOCKYARD_RETURN_IF_ERROR(RunUntil(job_.trace.rows.size()).status());
    BLOCKYARD_ASSIGN_OR_RETURN(const Counters stats, allocator_.Stats(0));
    BLOCKYARD_ASSIGN_OR_RETURN(const ReplayResult result, replayer_.Finish());
    const bool segments = job_.options.backing == Backing::kSegments ||
                          stats.pages_unavailable != 0;
    Json failure;
    if (const std::optional<size_t> row = result.out_of_memory_row) {
      failure = Json::Object()
                    .Set("call", *row + 1)
                    .Set("bytes", uint64_t{job_.trace.rows[*row].bytes})
                    .Set("message", result.out_of_memory_message);
    }
    return NewResult(job_)
        .Set("backing", segments ? "segments" : "pages")
        .Set("peak_requested_bytes", std::ranges::max(requested_))
        .Set("peak_reserved_bytes", std::ranges::max(reserved_))
        .Set("peak_spilled_bytes", peak_spilled_)
        .Set("pytorch_reserved_bytes", PyTorchReserved(job_.trace, limit_))
        .Set("out_of_memory", std::move(failure));
  }

 private:
  absl::Status EndStage() {
    BLOCKYARD_ASSIGN_OR_RETURN(const Counters stats, allocator_.Stats(0));
    if (stats.has_limit != 0) limit_ = stats.limit_bytes;
    ends_.push_back(rows_);
    requested_.push_back(stats.requested_bytes.peak());
    reserved_.push_back(stats.reserved_bytes.peak());
    peak_spilled_ = std::max(peak_spilled_, stats.spilled_bytes.peak());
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
  size_t limit_ = SIZE_MAX;
  uint64_t peak_spilled_ = 0;
  std::vector<size_t> ends_;
  std::vector<uint64_t> requested_;
  std::vector<uint64_t> reserved_;
};

absl::StatusOr<Json> ReplayJob(const Job& job) {
  return StagedReplay(job).Finish();
}

// The moment is that of the failure, or else the peak.
absl::StatusOr<Json> SurveyJob(const Job& job) {
  StagedReplay replay(job);
  BLOCKYARD_RETURN_IF_ERROR(replay.RunUntil(RowsToPeak(job.trace)).status());
  BLOCKYARD_ASSIGN_OR_RETURN(Json moment, replay.DescribeNow());
  BLOCKYARD_ASSIGN_OR_RETURN(const bool completed,
                             replay.RunUntil(job.trace.rows.size()));
  if (!completed) {
    BLOCKYARD_ASSIGN_OR_RETURN(moment, replay.DescribeNow());
  }
  BLOCKYARD_ASSIGN_OR_RETURN(Json result, replay.Finish());
  result.Set("timeline", replay.Timeline()).Set("moment", std::move(moment));
  return result;
}

absl::StatusOr<Json> FitJob(const Job& job) {
  const absl::StatusOr<Fit> fit =
      FitTrace(job.trace, job.driver, job.options, job.progress);
  if (absl::IsResourceExhausted(fit.status())) {
    return NewResult(job)
        .Set("reserved_bytes", {})
        .Set("limit_bytes", {})
        .Set("failing_limit_bytes", {});
  }
  BLOCKYARD_RETURN_IF_ERROR(fit.status());
  return NewResult(job)
      .Set("reserved_bytes", fit->peak_reserved_bytes)
      .Set("limit_bytes", fit->limit_bytes)
      .Set("failing_limit_bytes", fit->failing_limit_bytes);
}

absl::StatusOr<Json> ModelJob(const Job& job) {
  return Json::Object()
      .Set("pytorch_reserved_bytes", PyTorchReserved(job.trace, SIZE_MAX))
      .Set("pytorch_limit_bytes", PyTorchLimits(job.trace));
}

int RunJob(absl::StatusOr<Json> (*work)(const Job&),
           const blockyard_internal_file* file, size_t index,
           blockyard_internal_progress progress, char** json) {
  return Guard([&]() -> absl::Status {
    const Trace& trace = file->content.traces.at(index);
    BLOCKYARD_ASSIGN_OR_RETURN(const Options options, ProcessOptions());
    BLOCKYARD_ASSIGN_OR_RETURN(const auto driver,
                               OpenDriverFor(trace, options));
    BLOCKYARD_RETURN_IF_ERROR(CheckDriverServes(*driver, options));
    BLOCKYARD_ASSIGN_OR_RETURN(
        const Json result,
        work({trace, file->content.labels, *driver, options, progress}));
    return HandOver(result.Dump(), json);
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
        internal::HandOver(internal::Summarize(opened->content).Dump(), json));
    *file = opened.release();
    return absl::OkStatus();
  });
}

int blockyard_internal_replay(const blockyard_internal_file* file, size_t index,
                              blockyard_internal_progress progress,
                              char** json) {
  return internal::RunJob(internal::ReplayJob, file, index, progress, json);
}

int blockyard_internal_fit(const blockyard_internal_file* file, size_t index,
                           blockyard_internal_progress progress, char** json) {
  return internal::RunJob(internal::FitJob, file, index, progress, json);
}

int blockyard_internal_model(const blockyard_internal_file* file, size_t index,
                             blockyard_internal_progress progress,
                             char** json) {
  return internal::RunJob(internal::ModelJob, file, index, progress, json);
}

int blockyard_internal_survey(const blockyard_internal_file* file, size_t index,
                              blockyard_internal_progress progress,
                              char** json) {
  return internal::RunJob(internal::SurveyJob, file, index, progress, json);
}

int blockyard_internal_record_step() {
  return internal::Guard([] {
    const internal::Instance* instance = internal::ExistingInstance(nullptr);
    if (instance != nullptr && instance->recorder != nullptr &&
        instance->allocator.CheckProcess().ok()) {
      instance->recorder->EndStep();
    }
    return absl::OkStatus();
  });
}
