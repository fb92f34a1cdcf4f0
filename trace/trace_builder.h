#ifndef BLOCKYARD_TRACE_TRACE_BUILDER_H_
#define BLOCKYARD_TRACE_TRACE_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "trace/read_limits.h"
#include "trace/trace.h"

namespace blockyard::internal {

// Turns the calls that a file lists, under the file's own names for blocks,
// streams and devices, into traces that keep Trace's invariant.
class TraceBuilder {
 public:
  struct Block {
    uint64_t id = 0;  // Unique among the live blocks of all devices.
    uint64_t bytes = 0;
    uint64_t stream = 0;  // 0 is the default stream.
    uint64_t device = 0;
    uint32_t label = 0;  // From Label.
  };

  explicit TraceBuilder(const ReadLimits& limits);

  absl::StatusOr<uint32_t> Label(absl::string_view text);
  bool IsLive(uint64_t id) const { return live_.contains(id); }

  absl::Status Allocate(const Block& block);
  // For a block that turns out to be older than the recording.
  absl::Status AllocateAtStart(const Block& block);
  // A request that ran out of memory; its id is ignored. If the device's last
  // request is such, it is kept, so that a replay shows what the job needed.
  // The job got by without the others, which only get a note.
  absl::Status Fail(const Block& request);
  absl::Status Free(uint64_t id);
  // Adds no row if `stream` is the block's own and `even_if_own` is false.
  absl::Status Record(uint64_t id, uint64_t stream, bool even_if_own = true);
  absl::Status Step();
  absl::Status EmptyCache(uint64_t device);
  // The recording allocator held `bytes` at some time.
  absl::Status SawReserved(uint64_t device, uint64_t bytes);
  // The job used the device before the file's first call.
  absl::Status BeginsLate(uint64_t device);
  // The job may have gone on after the file's last call.
  void StopsEarly() { stops_early_ = true; }
  void Note(std::string sentence);

  absl::StatusOr<TraceFile> Finish(absl::string_view format) &&;

 private:
  struct Failure {
    size_t rows_before = 0;  // Not counting those at the start.
    uint64_t bytes = 0;
    uint32_t stream = 0;
    uint32_t label = 0;
  };
  struct Device {
    Trace trace;
    std::vector<Row> rows_at_start;
    std::vector<Failure> failures;
    std::vector<uint32_t> vacant_slots;
    absl::flat_hash_map<uint64_t, uint32_t> streams = {{0, 0}};
    bool begins_late = false;
    bool has_whole_life = false;  // Of any block.
  };
  struct LiveBlock {
    Device* device = nullptr;
    Row row;
    bool at_start = false;
  };

  absl::StatusOr<Device*> FindDevice(uint64_t number);
  static absl::StatusOr<uint32_t> FindStream(Device& device, uint64_t stream);
  absl::Status AddBlock(const Block& block, bool at_start);
  absl::Status Append(std::vector<Row>& rows, Row row);
  absl::Status CountRow();
  void SettleFailures(Device& device);
  void SettleCoverage(Device& device);

  const ReadLimits& limits_;
  std::map<uint64_t, Device> devices_;
  absl::flat_hash_map<uint64_t, LiveBlock> live_;
  absl::flat_hash_map<std::string, uint32_t> labels_;
  size_t label_bytes_ = 0;
  size_t row_count_ = 0;
  bool stops_early_ = false;
  std::vector<std::string> notes_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_TRACE_BUILDER_H_
