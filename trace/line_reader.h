#ifndef BLOCKYARD_TRACE_LINE_READER_H_
#define BLOCKYARD_TRACE_LINE_READER_H_

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "stats/converter.h"
#include "trace/input_file.h"

namespace blockyard::internal {

// The lines of a UTF-8 or UTF-16 file, as UTF-8. LF, CRLF and CR end a line.
// Zero bytes at the end, which a crash can leave, are not part of the text.
class LineReader {
 public:
  LineReader(InputFile& file, size_t max_line_bytes);

  // Moves to the next line. False at the end.
  absl::StatusOr<bool> Next();

  absl::string_view line() const { return line_; }
  size_t number() const { return number_; }  // From 1.
  bool has_line_break() const { return has_line_break_; }

 private:
  // Drops the lines that were read and appends a chunk.
  absl::Status Refill();
  absl::Status AppendUtf16(absl::string_view bytes);

  InputFile& file_;
  const size_t max_line_bytes_;
  std::unique_ptr<Converter> utf16_;  // Null for UTF-8.
  size_t mark_bytes_ = 0;  // A byte-order mark that is yet to be skipped.
  std::string undecoded_;  // A character that a chunk's end has cut.
  bool in_zero_padding_ = false;
  bool after_carriage_return_ = false;
  std::string text_;
  size_t next_ = 0;  // Where the next line starts in text_.
  absl::string_view line_;
  size_t number_ = 0;
  bool has_line_break_ = true;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_LINE_READER_H_
