#include "trace/line_reader.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/status_macros.h"
#include "stats/converter.h"
#include "trace/input_file.h"
#include "trace/read_limits.h"
#include "trace/text.h"

namespace blockyard::internal {
namespace {

std::unique_ptr<Converter> FromUtf16(bool little_endian) {
  return std::make_unique<Converter>(little_endian ? "UTF-16LE" : "UTF-16BE",
                                     "UTF-8");
}

}  // namespace

LineReader::LineReader(InputFile& file, size_t max_line_bytes)
    : file_(file), max_line_bytes_(max_line_bytes) {
  const absl::string_view start = file.chunk();
  if (absl::StartsWith(start, "\xEF\xBB\xBF")) {
    mark_bytes_ = 3;
  } else if (absl::StartsWith(start, "\xFF\xFE") ||
             absl::StartsWith(start, "\xFE\xFF")) {
    mark_bytes_ = 2;
    utf16_ = FromUtf16(/*little_endian=*/start[0] == '\xFF');
  } else if (start.size() >= 2 && (start[0] == 0) != (start[1] == 0)) {
    utf16_ = FromUtf16(/*little_endian=*/start[1] == 0);
  }
}

absl::StatusOr<bool> LineReader::Next() {
  ++number_;
  size_t length = 0;
  while (true) {
    if (next_ < text_.size() && std::exchange(after_carriage_return_, false) &&
        text_[next_] == '\n') {
      ++next_;
    }
    const char* const start = text_.data() + next_;
    const size_t available = text_.size() - next_;
    while (length < available && start[length] != '\n' &&
           start[length] != '\r') {
      ++length;
    }
    if (length > max_line_bytes_) {
      return AtLine(number_, OverLimit(max_line_bytes_, "bytes in a line"));
    }
    has_line_break_ = length < available;
    if (has_line_break_ || file_.chunk().empty()) {
      line_ = absl::string_view(start, length);
      after_carriage_return_ = has_line_break_ && start[length] == '\r';
      next_ += std::min(length + 1, available);
      return available > 0;
    }
    BLOCKYARD_RETURN_IF_ERROR(Refill());
  }
}

absl::Status LineReader::Refill() {
  text_.erase(0, std::exchange(next_, 0));
  const size_t old_size = text_.size();
  const absl::string_view bytes =
      file_.chunk().substr(std::exchange(mark_bytes_, 0));
  if (utf16_ == nullptr) {
    absl::StrAppend(&text_, bytes);
  } else {
    BLOCKYARD_RETURN_IF_ERROR(AppendUtf16(bytes));
  }
  const size_t zero = in_zero_padding_ ? old_size : text_.find('\0', old_size);
  if (zero != std::string::npos) {
    if (text_.find_first_not_of('\0', zero) != std::string::npos) {
      text_.resize(zero);
      number_ += std::ranges::count(text_, '\n');
      return AtLine(number_,
                    absl::InvalidArgumentError(
                        "a zero byte: this is not text in UTF-8 or UTF-16"));
    }
    text_.resize(zero);
    in_zero_padding_ = true;
  }
  return file_.NextChunk();
}

absl::Status LineReader::AppendUtf16(absl::string_view bytes) {
  if (!utf16_->is_open()) {
    return absl::UnimplementedError(
        "this system's iconv cannot read UTF-16; save the file as UTF-8");
  }
  absl::StrAppend(&undecoded_, bytes);
  std::string_view rest = undecoded_;
  while (true) {
    rest.remove_prefix(utf16_->Convert(rest, text_));
    if (rest.size() < 4) break;  // The next chunk may complete it.
    rest.remove_prefix(2);       // Half of a surrogate pair is no character.
  }
  undecoded_.erase(0, undecoded_.size() - rest.size());
  return absl::OkStatus();
}

}  // namespace blockyard::internal
