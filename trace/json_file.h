#ifndef BLOCKYARD_TRACE_JSON_FILE_H_
#define BLOCKYARD_TRACE_JSON_FILE_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "trace/input_file.h"
#include "trace/plain_data.h"
#include "trace/read_limits.h"

namespace blockyard::internal {

// Whether a file that begins with `start` holds a JSON object or a list of
// them. A line of JSON that other text follows is only the title of a table.
bool StartsLikeJson(absl::string_view start);

absl::StatusOr<PlainData> ReadJson(InputFile& file, const ReadLimits& limits);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_JSON_FILE_H_
