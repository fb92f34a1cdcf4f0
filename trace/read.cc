#include "trace/read.h"

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "base/status_macros.h"
#include "trace/csv_formats.h"
#include "trace/input_file.h"
#include "trace/json_file.h"
#include "trace/pickle.h"
#include "trace/plain_data.h"
#include "trace/pytorch_snapshot.h"
#include "trace/read_limits.h"
#include "trace/text.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

absl::StatusOr<TraceFile> ReadByContent(InputFile& file,
                                        const ReadLimits& limits) {
  const absl::string_view start = file.chunk();
  if (start.empty()) return absl::InvalidArgumentError("the file is empty");
  const bool is_pickle = absl::StartsWith(start, "\x80");
  if (is_pickle || StartsLikeJson(start)) {
    BLOCKYARD_ASSIGN_OR_RETURN(
        const PlainData data,
        is_pickle ? ReadPickle(file, limits) : ReadJson(file, limits));
    return ReadPyTorchSnapshot(data, limits);
  }
  if (absl::StartsWith(start, "PK\x03\x04")) {
    return absl::InvalidArgumentError(
        "this is a zip archive, such as a workbook or the output of "
        "torch.save; unpack it, or save it as CSV");
  }
  if (absl::StartsWith(start, "(dp") || absl::StartsWith(start, "}q")) {
    return absl::InvalidArgumentError(
        "this pickle is of protocol 0 or 1; save it with protocol 2 or later");
  }
  return ReadCsvTrace(file, limits);
}

}  // namespace

absl::StatusOr<TraceFile> ReadTraceFile(const std::string& path,
                                        const ReadLimits& limits) {
  absl::StatusOr<InputFile> input = InputFile::Open(path, limits.file_bytes);
  if (!input.ok()) return At(path, input.status());
  absl::StatusOr<TraceFile> file = ReadByContent(*input, limits);
  if (file.ok()) return file;
  return At(path, file.status());
}

}  // namespace blockyard::internal
