#include "allocator/options.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "base/bytes.h"
#include "base/host_memory.h"
#include "base/ids.h"
#include "base/status_macros.h"

namespace blockyard::internal {
namespace {

constexpr size_t kMaxTextBytes = 64 * kKiB;
constexpr size_t kMaxQuotedBytes = 100;

std::string Quote(absl::string_view text) {
  return absl::StrCat("\"",
                      absl::Utf8SafeCHexEscape(text.substr(0, kMaxQuotedBytes)),
                      text.size() > kMaxQuotedBytes ? "...\"" : "\"");
}

absl::Status Expected(absl::string_view what, absl::string_view text) {
  return absl::InvalidArgumentError(
      absl::StrCat("expected ", what, ", not ", Quote(text)));
}

// Plain digits with at most one point: no sign, exponent or "inf".
std::optional<double> ParseDecimal(absl::string_view text) {
  double value = 0;
  if (text.find_first_not_of("0123456789.") != absl::string_view::npos ||
      !absl::SimpleAtod(text, &value)) {
    return std::nullopt;
  }
  return value;
}

absl::StatusOr<double> ParseShare(absl::string_view text) {
  absl::string_view number = text;
  if (absl::ConsumeSuffix(&number, "%")) {
    const std::optional<double> percent =
        ParseDecimal(absl::StripAsciiWhitespace(number));
    if (percent.has_value() && *percent <= 100) return *percent / 100;
  }
  return Expected("a share from 0% to 100%", text);
}

absl::StatusOr<size_t> ParseSize(absl::string_view text) {
  constexpr auto kUnits =
      std::to_array<std::pair<const char*, double>>({{"", 1},
                                                     {"b", 1},
                                                     {"kb", 1e3},
                                                     {"mb", 1e6},
                                                     {"gb", 1e9},
                                                     {"tb", 1e12},
                                                     {"k", 0x1p10},
                                                     {"m", 0x1p20},
                                                     {"g", 0x1p30},
                                                     {"t", 0x1p40},
                                                     {"kib", 0x1p10},
                                                     {"mib", 0x1p20},
                                                     {"gib", 0x1p30},
                                                     {"tib", 0x1p40}});
  const size_t digits =
      std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<double> number = ParseDecimal(text.substr(0, digits));
  const std::string unit =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(digits)));
  for (const auto& [name, scale] : kUnits) {
    if (!number.has_value() || unit != name) continue;
    const double bytes = *number * scale;
    // "0.9" is more likely a share than nine tenths of a byte.
    if (scale == 1 && bytes != std::floor(bytes)) break;
    if (bytes > 0x1p53) return Expected("a size of at most 8192TiB", text);
    return static_cast<size_t>(bytes);
  }
  return Expected("a size such as 8GiB or 1048576", text);
}

absl::StatusOr<size_t> ParseChoice(absl::string_view text,
                                   const std::vector<const char*>& choices) {
  for (size_t i = 0; i < choices.size(); ++i) {
    if (absl::EqualsIgnoreCase(text, choices[i])) return i;
  }
  return Expected(absl::StrJoin(choices, " or "), text);
}

// How each type of option is read and written.

absl::Status Read(absl::string_view text, bool& value) {
  if (absl::SimpleAtob(text, &value)) return absl::OkStatus();
  return Expected("true or false", text);
}
std::string Write(bool value) { return value ? "true" : "false"; }

absl::Status Read(absl::string_view text, double& share) {
  BLOCKYARD_ASSIGN_OR_RETURN(share, ParseShare(text));
  return absl::OkStatus();
}
// Rounded, as a smaller share would be written with an exponent.
std::string Write(double share) {
  return absl::StrCat(std::round(share * 1e6) / 1e4, "%");
}

absl::Status Read(absl::string_view text, std::optional<double>& slack) {
  slack.reset();
  return absl::EqualsIgnoreCase(text, "auto") ? absl::OkStatus()
                                              : Read(text, slack.emplace());
}
std::string Write(std::optional<double> slack) {
  return Write(slack.value_or(kDefaultSlack));
}

absl::Status Read(absl::string_view text, size_t& bytes) {
  bytes = SIZE_MAX;
  if (absl::EqualsIgnoreCase(text, "none")) return absl::OkStatus();
  BLOCKYARD_ASSIGN_OR_RETURN(bytes, ParseSize(text));
  return absl::OkStatus();
}
std::string Write(size_t bytes) {
  return bytes == 0 || bytes == SIZE_MAX ? "" : absl::StrCat(bytes);
}

absl::Status Read(absl::string_view text, Limit& limit) {
  limit = {};
  if (absl::EqualsIgnoreCase(text, "none")) return absl::OkStatus();
  if (absl::EndsWith(text, "%")) return Read(text, limit.share.emplace());
  if (ParseSize(text).ok()) return Read(text, limit.bytes);
  return Expected("a limit such as 8GiB, 90%, 1048576 or none", text);
}
std::string Write(const Limit& limit) {
  if (limit.share.has_value()) return Write(*limit.share);
  return limit.bytes == SIZE_MAX ? "" : absl::StrCat(limit.bytes);
}

// Here `none` means no memory, not no bound.
absl::Status Read(absl::string_view text, std::optional<Limit>& limit) {
  BLOCKYARD_RETURN_IF_ERROR(Read(text, limit.emplace()));
  if (limit == Limit() || limit->Resolve(kGiB) == 0) limit.reset();
  return absl::OkStatus();
}
std::string Write(const std::optional<Limit>& limit) {
  return limit.has_value() ? Write(*limit) : "";
}

absl::Status Read(absl::string_view text, std::optional<Backing>& backing) {
  BLOCKYARD_ASSIGN_OR_RETURN(const size_t index,
                             ParseChoice(text, {"pages", "segments"}));
  backing = static_cast<Backing>(index);
  return absl::OkStatus();
}
std::string Write(std::optional<Backing> backing) {
  if (!backing.has_value()) return "";
  return *backing == Backing::kPages ? "pages" : "segments";
}

absl::Status Read(absl::string_view text, Handover& handover) {
  BLOCKYARD_ASSIGN_OR_RETURN(
      const size_t index,
      ParseChoice(text, {"recorded_streams", "all_streams"}));
  handover = static_cast<Handover>(index);
  return absl::OkStatus();
}
std::string Write(Handover handover) {
  return handover == Handover::kAllStreams ? "all_streams" : "recorded_streams";
}

absl::Status Read(absl::string_view text, std::string& value) {
  value = std::string(text);
  return absl::OkStatus();
}
std::string Write(const std::string& value) { return value; }

struct Option {
  const char* key;
  bool live;  // May change while the allocator runs.
  absl::Status (*read)(absl::string_view text, Options& options);
  std::string (*write)(const Options& options);
};

template <auto kMember>
constexpr Option Define(const char* key, bool live) {
  return {key, live,
          [](absl::string_view text, Options& options) {
            return Read(text, options.*kMember);
          },
          [](const Options& options) { return Write(options.*kMember); }};
}

constexpr bool kLive = true;
constexpr bool kFixed = false;
constexpr std::array kOptions = {
    Define<&Options::driver>("driver", kFixed),
    Define<&Options::backing>("backing", kFixed),
    Define<&Options::limit>("limit", kLive),
    Define<&Options::host_limit>("host_limit", kLive),
    Define<&Options::spill>("spill", kLive),
    Define<&Options::max_split_size>("max_split_size", kLive),
    Define<&Options::page_size>("page_size", kLive),
    Define<&Options::slack>("slack", kLive),
    Define<&Options::trim_threshold>("trim_threshold", kLive),
    Define<&Options::reuse_pending>("reuse_pending", kLive),
    Define<&Options::reuse_in_capture>("reuse_in_capture", kLive),
    Define<&Options::handover>("handover", kLive),
    Define<&Options::record>("record", kFixed),
    Define<&Options::record_stacks>("record_stacks", kFixed),
    Define<&Options::summary>("summary", kFixed),
    Define<&Options::report_live>("report_live", kFixed),
    Define<&Options::nvtx>("nvtx", kFixed),
    Define<&Options::hash_reduction>("hash_reduction", kLive),
};

absl::StatusOr<const Option*> FindOption(absl::string_view key) {
  std::vector<const char*> keys;
  for (const Option& option : kOptions) {
    if (absl::EqualsIgnoreCase(key, option.key)) return &option;
    keys.push_back(option.key);
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown option ", Quote(key),
                                                 "; there are ",
                                                 absl::StrJoin(keys, ", ")));
}

// What the type of an option does not rule out.
absl::Status Validate(Options& options) {
  if (!options.driver.empty()) {
    BLOCKYARD_RETURN_IF_ERROR(
        ParseChoice(options.driver, {"cuda", "hip", "simulated"}).status());
    absl::AsciiStrToLower(&options.driver);
  }
  if (options.spill.has_value() &&
      (options.backing == Backing::kSegments || options.nvtx)) {
    return absl::InvalidArgumentError(
        "`spill` needs pages, which backing:segments and nvtx rule out");
  }
  if (options.max_split_size < 20 * kMiB) {
    return absl::InvalidArgumentError("must be at least 20MiB");
  }
  if (options.page_size % (2 * kMiB) != 0 || options.page_size > kGiB) {
    return absl::InvalidArgumentError("must be a multiple of 2MiB, up to 1GiB");
  }
  return absl::OkStatus();
}

absl::Status Apply(absl::string_view item, Options& options) {
  const size_t colon = item.find(':');
  if (colon == absl::string_view::npos) {
    return Expected("an option in the form key:value", item);
  }
  BLOCKYARD_ASSIGN_OR_RETURN(
      const Option* option,
      FindOption(absl::StripAsciiWhitespace(item.substr(0, colon))));
  absl::Status status =
      option->read(absl::StripAsciiWhitespace(item.substr(colon + 1)), options);
  if (status.ok()) status = Validate(options);
  if (status.ok()) return status;
  return absl::InvalidArgumentError(
      absl::StrCat("option ", option->key, ": ", status.message()));
}

}  // namespace

size_t Limit::Resolve(size_t total_bytes) const {
  if (!share.has_value()) return bytes;
  return static_cast<size_t>(*share * static_cast<double>(total_bytes));
}

size_t Options::SpillBytes() const {
  return spill.has_value() ? spill->Resolve(HostMemoryBytes()) : 0;
}

absl::StatusOr<Options> ParseOptions(std::string_view text, Options base) {
  if (text.size() > kMaxTextBytes) {
    return absl::InvalidArgumentError("the options are longer than 64 KiB");
  }
  for (const absl::string_view item :
       absl::StrSplit(absl::string_view(text.data(), text.size()), ',',
                      absl::SkipWhitespace())) {
    BLOCKYARD_RETURN_IF_ERROR(Apply(item, base));
  }
  return base;
}

absl::StatusOr<std::string> FormatOption(const Options& options,
                                         std::string_view key) {
  BLOCKYARD_ASSIGN_OR_RETURN(const Option* option,
                             FindOption({key.data(), key.size()}));
  return option->write(options);
}

absl::Status CheckLiveChange(const Options& before, const Options& after) {
  for (const Option& option : kOptions) {
    if (option.live || option.write(before) == option.write(after)) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "option ", option.key, " cannot change once the allocator exists"));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> ParseBytes(std::string_view text) {
  return ParseSize(absl::StripAsciiWhitespace({text.data(), text.size()}));
}

}  // namespace blockyard::internal
