#ifndef BLOCKYARD_TRACE_PYTORCH_SNAPSHOT_H_
#define BLOCKYARD_TRACE_PYTORCH_SNAPSHOT_H_

#include "absl/status/statusor.h"
#include "trace/plain_data.h"
#include "trace/read_limits.h"
#include "trace/trace.h"

namespace blockyard::internal {

// Reads what torch.cuda.memory._snapshot gives.
absl::StatusOr<TraceFile> ReadPyTorchSnapshot(const PlainData& data,
                                              const ReadLimits& limits);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_PYTORCH_SNAPSHOT_H_
