#ifndef BLOCKYARD_TRACE_RECORDER_FILE_H_
#define BLOCKYARD_TRACE_RECORDER_FILE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "allocator/types.h"

namespace blockyard::internal {

// What a trace needs of an Event, or else a mark between events.
struct RecordedCall {
  enum class Mark : uint8_t { kNone, kStep, kEnd };

  Mark mark = Mark::kNone;
  Event::Kind kind = Event::Kind::kAllocate;
  int device = 0;
  uint64_t id = 0;
  uint64_t bytes = 0;
  void* stream = nullptr;
  const std::string* scope = nullptr;  // Outlives the file.
};

// A trace being written, in the format of docs/traces.md. Not thread-safe.
class RecorderFile {
 public:
  // Never replaces a file. docs/inspecting.md says how `path` becomes a name.
  // Null, after a warning, if the disk is too full for a new file.
  static absl::StatusOr<std::unique_ptr<RecorderFile>> Create(
      const std::string& path, int device_count);

  // Takes over `descriptor`.
  RecorderFile(int descriptor, std::string path, int device_count);
  RecorderFile(const RecorderFile&) = delete;
  RecorderFile& operator=(const RecorderFile&) = delete;
  ~RecorderFile();

  // On failure, cuts the file back to whole rows, warns, and returns false. It
  // must then not be called again.
  bool Write(std::span<const RecordedCall> calls);

 private:
  void AppendRow(const RecordedCall& call);
  // A row that has only its first cell.
  void AppendBareRow(std::string_view cell);
  void Append(std::string_view text);
  void Append(uint64_t number, char then);
  bool Flush();

  const int descriptor_;
  const std::string path_;
  uint64_t file_bytes_ = 0;
  std::vector<char> buffer_;
  char* end_;                      // Of the rows in buffer_.
  std::vector<int64_t> reserved_;  // By device.
  std::unordered_map<const std::string*, std::string> scope_cells_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_RECORDER_FILE_H_
