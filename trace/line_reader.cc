#include "trace/line_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/status_macros.h"
#include "trace/input_file.h"
#include "trace/read_limits.h"
#include "trace/text.h"

namespace blockyard::internal {

LineReader::LineReader(InputFile& file, size_t max_line_bytes)
    : file_(file), max_line_bytes_(max_line_bytes) {
  const absl::string_view start = file.chunk();
  if (absl::StartsWith(start, "\xEF\xBB\xBF")) {
    mark_bytes_ = 3;
  } else if (absl::StartsWith(start, "\xFF\xFE") ||
             absl::StartsWith(start, "\xFE\xFF")) {
    mark_bytes_ = 2;
    encoding_ =
        start[0] == '\xFF' ? Encoding::kUtf16Little : Encoding::kUtf16Big;
  } else if (start.size() >= 2 && (start[0] == 0) != (start[1] == 0)) {
    encoding_ = start[1] == 0 ? Encoding::kUtf16Little : Encoding::kUtf16Big;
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
  if (encoding_ == Encoding::kUtf8) {
    absl::StrAppend(&text_, bytes);
  } else {
    AppendUtf16(bytes);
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

void LineReader::AppendUtf16(absl::string_view bytes) {
  const size_t high = encoding_ == Encoding::kUtf16Little ? 1 : 0;
  for (; bytes.size() >= 2; bytes.remove_prefix(2)) {
    const char32_t unit = static_cast<uint8_t>(bytes[high]) << 8 |
                          static_cast<uint8_t>(bytes[1 - high]);
    const char32_t before = std::exchange(high_surrogate_, 0);
    if ((unit & 0xFC00) == 0xD800) {
      high_surrogate_ = unit;
    } else if ((unit & 0xFC00) == 0xDC00 && before != 0) {
      AppendUtf8(0x10000 + ((before & 0x3FF) << 10 | (unit & 0x3FF)), text_);
    } else {
      AppendUtf8(unit, text_);
    }
  }
}

}  // namespace blockyard::internal
