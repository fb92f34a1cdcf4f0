#ifndef BLOCKYARD_TRACE_TRACE_H_
#define BLOCKYARD_TRACE_TRACE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace blockyard::internal {

enum class Action : uint8_t { kAlloc, kFree, kRecord, kStep, kEmptyCache };

// One call to an allocator, with every name resolved to an array index.
struct Row {
  static constexpr uint64_t kMaxBytes = (uint64_t{1} << 48) - 1;
  static constexpr uint32_t kMaxStreams = (uint32_t{1} << 16) - 1;
  static constexpr uint32_t kMaxLabels = (uint32_t{1} << 24) - 1;

  // The block's requested size, in all of its rows.
  uint64_t bytes : 48 = 0;
  // The recorded stream in a kRecord row, else the block's own. 0 is the
  // default stream.
  uint64_t stream : 16 = 0;
  // Names the block from its kAlloc to its kFree; a later block may reuse it.
  uint32_t slot = 0;
  // An index into TraceFile::labels.
  uint32_t label : 24 = 0;
  Action action : 8 = Action::kStep;
};
static_assert(sizeof(Row) == 16);

// A request that ran out of memory when it was recorded.
struct FailedRequest {
  size_t row = 0;           // Its kAlloc row. The block is never freed.
  uint64_t live_bytes = 0;  // Before it.
};

// How much of a job its trace shows.
enum class Coverage : uint8_t {
  kWhole,   // As far as the file says.
  kPart,    // It begins after the job did, or stops before the job did.
  kMoment,  // It begins so late that it has the whole life of no block.
};

// The calls made for one device. Invariant: kFree and kRecord rows name live
// blocks, and kAlloc rows name vacant slots. Blocks may be left live.
struct Trace {
  int device = 0;  // As the file numbers it.
  std::vector<Row> rows;
  uint32_t slot_count = 0;
  uint32_t stream_count = 1;
  uint64_t peak_requested_bytes = 0;
  Coverage coverage = Coverage::kWhole;
  // What the recording allocator held at most, if the file says.
  std::optional<uint64_t> recorded_peak_reserved_bytes;
  // The job's last request, if that failed.
  std::optional<FailedRequest> fatal_request;
};

// Comments in a recording. One that has the first but not the second stopped
// before its process ended.
inline constexpr char kRecordingStarted[] = "# recording started";
inline constexpr char kRecordingEnded[] = "# recording ended";

struct TraceFile {
  // "blockyard", "pytorch-snapshot", "rmm" or "minimalloc".
  std::string format;
  // In order of device number. Never empty; each allocates something.
  std::vector<Trace> traces;
  // Scopes, stacks or buffer names, as valid UTF-8. The first is empty.
  std::vector<std::string> labels;
  // What the reader left out or assumed, as sentences for the user.
  std::vector<std::string> notes;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_TRACE_H_
