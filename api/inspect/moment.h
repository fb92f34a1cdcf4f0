#ifndef BLOCKYARD_API_INSPECT_MOMENT_H_
#define BLOCKYARD_API_INSPECT_MOMENT_H_

#include <cstddef>
#include <string>
#include <vector>

#include "stats/json.h"
#include "stats/snapshot.h"
#include "trace/replay.h"
#include "trace/trace.h"

namespace blockyard::internal {

// Where the memory is when `replayer` has run the first `rows` of `trace`, and
// its device looks like `device`. JSON of a bounded size, but for an entry for
// each stream.
Json DescribeMoment(const Trace& trace, const std::vector<std::string>& labels,
                    size_t rows, const Replayer& replayer,
                    const DeviceSnapshot& device);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_API_INSPECT_MOMENT_H_
