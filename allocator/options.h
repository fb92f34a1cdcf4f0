#ifndef BLOCKYARD_ALLOCATOR_OPTIONS_H_
#define BLOCKYARD_ALLOCATOR_OPTIONS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/ids.h"

namespace blockyard::internal {

// A cap on reserved bytes: absolute, or a share of the memory there is.
struct Limit {
  size_t bytes = SIZE_MAX;
  std::optional<double> share;

  size_t Resolve(size_t total_bytes) const;
  bool operator==(const Limit&) const = default;
};

// Which streams must pass a free before the block may change stream.
enum class Handover : uint8_t { kRecordedStreams, kAllStreams };

inline constexpr double kDefaultSlack = 0.01;

// docs/options.md describes each.
struct Options {
  std::string driver;  // Empty: the first real one that loads.
  std::optional<Backing> backing;
  Limit limit;
  Limit host_limit;
  std::optional<Limit> spill;
  size_t max_split_size = SIZE_MAX;
  size_t page_size = 0;  // 0: chosen by how much memory is in use.
  std::optional<double>
      slack;  // Unset: kDefaultSlack, or more if moves are many.
  double trim_threshold = 1;  // A share of the limit.
  bool reuse_pending = false;
  bool reuse_in_capture = false;
  Handover handover = Handover::kRecordedStreams;
  std::string record;
  bool record_stacks = false;
  bool summary = false;
  bool report_live = false;
  bool nvtx = false;
  bool hash_reduction = false;

  // No option sets this. A GiB of host pages takes 0.4 s to make and give back,
  // so keeping them this long after the last spill leaves little to lose.
  std::chrono::milliseconds spill_idle_time = std::chrono::minutes(1);

  // 0 unless `spill` is set.
  size_t SpillBytes() const;
};

// Applies "key:value,key:value" on top of `base`.
absl::StatusOr<Options> ParseOptions(std::string_view text, Options base = {});

// One option's value as ParseOptions reads it; empty if it is unset.
absl::StatusOr<std::string> FormatOption(const Options& options,
                                         std::string_view key);

// Fails, naming the option, if one differs that a running allocator has fixed.
absl::Status CheckLiveChange(const Options& before, const Options& after);

// Reads "1048576", "8GiB", "1.5 GB" and the like.
absl::StatusOr<size_t> ParseBytes(std::string_view text);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_OPTIONS_H_
