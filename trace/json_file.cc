#include "trace/json_file.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "base/status_macros.h"
#include "nlohmann/json.hpp"
#include "trace/input_file.h"
#include "trace/line_reader.h"
#include "trace/plain_data.h"
#include "trace/read_limits.h"
#include "trace/text.h"

namespace blockyard::internal {
namespace {

// Takes what nlohmann's parser finds. Its own tree would need many times the
// memory, and could not be held to the limits.
class Collector final : public nlohmann::json::json_sax_t {
 public:
  explicit Collector(const ReadLimits& limits) : limits_(limits) {}

  absl::StatusOr<PlainData> Finish() && {
    BLOCKYARD_RETURN_IF_ERROR(status_);
    return std::move(data_);
  }

  bool null() override { return Add({}); }
  bool binary(binary_t& /*bytes*/) override { return Add({}); }
  bool boolean(bool value) override { return number_unsigned(value ? 1 : 0); }
  bool number_unsigned(uint64_t value) override {
    return Add({.kind = Kind::kInteger, .number = value});
  }
  bool number_integer(int64_t value) override {
    const auto bits = static_cast<uint64_t>(value);
    return Add({.kind = Kind::kInteger,
                .negative = value < 0,
                .number = value < 0 ? -bits : bits});
  }
  bool number_float(double value, const std::string& /*text*/) override {
    const bool is_whole =
        std::abs(value) < 0x1p53 && value == std::floor(value);
    return is_whole ? number_integer(static_cast<int64_t>(value)) : Add({});
  }
  bool string(std::string& text) override {
    // Every event repeats the keys and most of the frames of the one before.
    const auto [known, is_new] = offsets_.try_emplace(text, data_.texts.size());
    if (is_new) {
      data_.texts += text;
      bytes_in_memory_ += 2 * (text.size() + sizeof *known);
    }
    return Add({.kind = Kind::kText,
                .length = static_cast<uint32_t>(text.size()),
                .number = known->second});
  }
  bool key(std::string& text) override { return string(text); }
  bool start_object(size_t /*size*/) override { return Open(Kind::kDict); }
  bool start_array(size_t /*size*/) override { return Open(Kind::kList); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    constexpr size_t kShownBytes = 200;
    absl::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);  // The library's number for it.
    return Fail(absl::InvalidArgumentError(absl::StrCat(
        "the JSON is damaged: ",
        absl::Utf8SafeCHexEscape(ToValidUtf8(cause.substr(0, kShownBytes))))));
  }

 private:
  using Kind = PlainData::Kind;
  using Value = PlainData::Value;

  bool Add(Value value) {
    if (open_.empty()) {
      data_.root = value;
    } else {
      open_.back()->push_back(value);
    }
    bytes_in_memory_ += sizeof value;
    return bytes_in_memory_ <= limits_.data_bytes_in_memory ||
           Fail(OverLimit(limits_.data_bytes_in_memory, "bytes of data"));
  }

  bool Open(Kind kind) {
    bytes_in_memory_ += 2 * sizeof(std::vector<Value>);
    if (!Add({.kind = kind, .number = data_.containers.size()})) return false;
    open_.push_back(&data_.containers.emplace_back());
    return open_.size() <= limits_.data_nesting ||
           Fail(OverLimit(limits_.data_nesting, "levels of nesting"));
  }

  bool Fail(absl::Status status) {
    status_ = std::move(status);
    return false;
  }

  const ReadLimits& limits_;
  PlainData data_;
  absl::flat_hash_map<std::string, size_t> offsets_;  // In data_.texts.
  std::vector<std::vector<Value>*> open_;
  size_t bytes_in_memory_ = 0;
  absl::Status status_;
};

}  // namespace

bool StartsLikeJson(absl::string_view start) {
  // Only the ASCII counts, which is then the same in each encoding.
  std::string ascii(start);
  std::erase_if(ascii,
                [](char c) { return c == 0 || !absl::ascii_isascii(c); });
  const absl::string_view text = absl::StripAsciiWhitespace(ascii);
  if (text.empty()) return false;
  const absl::string_view inside =
      absl::StripLeadingAsciiWhitespace(text.substr(1));
  if (!(text[0] == '{' && absl::StartsWith(inside, "\"")) &&
      !(text[0] == '[' && absl::StartsWith(inside, "{"))) {
    return false;
  }
  const absl::string_view line = text.substr(0, text.find_first_of("\r\n"));
  const absl::string_view value = line.substr(0, line.find_last_of("]}") + 1);
  return line.size() == text.size() ||
         !nlohmann::json::accept(value.data(), value.data() + value.size());
}

absl::StatusOr<PlainData> ReadJson(InputFile& file, const ReadLimits& limits) {
  std::string text;
  LineReader lines(file, limits.file_bytes);
  while (true) {
    BLOCKYARD_ASSIGN_OR_RETURN(const bool more, lines.Next());
    if (!more) break;
    absl::StrAppend(&text, lines.number() > 1 ? "\n" : "", lines.line());
  }
  Collector collector(limits);
  nlohmann::json::sax_parse(std::as_const(text).data(),
                            std::as_const(text).data() + text.size(),
                            &collector);
  return std::move(collector).Finish();
}

}  // namespace blockyard::internal
