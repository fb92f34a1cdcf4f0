#include "benchmarks/measures/scale.h"

#include <sys/resource.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "allocator/allocator.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "benchmarks/measures/statistics.h"
#include "benchmarks/results.h"
#include "driver/simulated/simulated_driver.h"
#include "trace/read.h"
#include "trace/replay.h"
#include "trace/trace.h"

namespace blockyard::benchmarks {
namespace {

using internal::Action;

void WriteRepeated(const internal::Trace& trace, size_t rows, FILE* file) {
  const auto write = [&](const auto&... cells) {
    if (rows == 0) return;
    --rows;
    fputs(absl::StrCat(cells..., "\n").c_str(), file);
  };
  fputs("action,id,bytes,stream\n", file);
  std::vector<uint64_t> ids(trace.slot_count);  // 0 if not live.
  uint64_t last_id = 0;
  while (rows > 0) {
    for (const internal::Row row : trace.rows) {
      uint64_t& id = ids[row.slot];
      const uint64_t bytes = row.bytes;
      const uint64_t stream = row.stream;
      if (row.action == Action::kAlloc) {
        id = ++last_id;
        write("alloc,", id, ",", bytes, ",", stream);
      } else if (row.action == Action::kFree) {
        write("free,", std::exchange(id, 0), ",,");
      } else if (row.action == Action::kRecord) {
        write("record,", id, ",,", stream);
      }
    }
    for (uint64_t& id : ids) {
      if (id != 0) write("free,", std::exchange(id, 0), ",,");
    }
  }
}

}  // namespace

absl::StatusOr<Metrics> MeasureScale(const internal::Trace& trace,
                                     size_t rows) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(tmpfile(), fclose);
  if (file != nullptr) WriteRepeated(trace, rows, file.get());
  if (file == nullptr || fflush(file.get()) != 0 || ferror(file.get()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write a temporary file");
  }
  // As `blockyard replay` sets it up.
  internal::SimulatedDriver driver({.host_visible = false});
  internal::Allocator allocator(driver);

  const Clock::time_point start = Clock::now();
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::TraceFile read,
                             internal::ReadTraceFile(absl::StrCat(
                                 "/proc/self/fd/", fileno(file.get()))));
  const Clock::time_point middle = Clock::now();
  BLOCKYARD_ASSIGN_OR_RETURN(const internal::ReplayResult result,
                             internal::Replay(read.traces[0], allocator));
  const Clock::time_point end = Clock::now();
  if (!result.completed()) {
    return absl::ResourceExhaustedError(result.out_of_memory_message);
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return Metrics{
      {"read_seconds", Nanoseconds(middle - start) / 1e9},
      {"replay_seconds", Nanoseconds(end - middle) / 1e9},
      {"row_ns", Ratio(Nanoseconds(end - start), rows)},
      {"host_bytes", static_cast<double>(usage.ru_maxrss * internal::kKiB)}};
}

}  // namespace blockyard::benchmarks
