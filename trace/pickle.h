#ifndef BLOCKYARD_TRACE_PICKLE_H_
#define BLOCKYARD_TRACE_PICKLE_H_

#include "absl/status/statusor.h"
#include "trace/input_file.h"
#include "trace/plain_data.h"
#include "trace/read_limits.h"

namespace blockyard::internal {

// Reads a Python pickle of protocol 2 to 5. There is no way to run anything:
// whatever would name or call an object is an error.
absl::StatusOr<PlainData> ReadPickle(InputFile& file, const ReadLimits& limits);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_PICKLE_H_
