#include "stats/counters.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/format.h"
#include "base/ids.h"

namespace blockyard::internal {
namespace {

template <typename Type>
using Named = std::pair<const char*, Type Counters::*>;

constexpr auto kGauges = std::to_array<Named<Gauge>>({
    {"allocation", &Counters::blocks},
    {"requested_bytes", &Counters::requested_bytes},
    {"allocated_bytes", &Counters::allocated_bytes},
    {"active_bytes", &Counters::active_bytes},
    {"pending", &Counters::pending_blocks},
    {"pending_bytes", &Counters::pending_bytes},
    {"reserved_bytes", &Counters::reserved_bytes},
    {"spilled_bytes", &Counters::spilled_bytes},
    {"paused_bytes", &Counters::paused_bytes},
    {"segment", &Counters::segments},
});

constexpr auto kCounts = std::to_array<Named<uint64_t>>({
    {"num_device_alloc", &Counters::device_allocations},
    {"num_device_free", &Counters::device_frees},
    {"num_driver_calls", &Counters::driver_calls},
    {"num_page_moves", &Counters::page_moves},
    {"num_view_reuses", &Counters::view_reuses},
    {"num_stream_waits", &Counters::stream_waits},
    {"num_sync_all_streams", &Counters::device_waits},
    {"num_alloc_retries", &Counters::retries},
    {"num_ooms", &Counters::failures},
    {"num_spills", &Counters::spills},
});

constexpr auto kStates = std::to_array<Named<uint64_t>>({
    {"has_limit", &Counters::has_limit},
    {"limit_bytes", &Counters::limit_bytes},
    {"free_bytes", &Counters::free_bytes},
    {"largest_free_bytes", &Counters::largest_free_bytes},
    {"spilled_live_bytes", &Counters::spilled_live_bytes},
    {"backup_bytes", &Counters::backup_bytes},
    {"address_bytes", &Counters::address_bytes},
    {"mappings", &Counters::mappings},
    {"events", &Counters::events},
    {"streams", &Counters::streams},
    {"pages_unavailable", &Counters::pages_unavailable},
});

using Visitor = absl::FunctionRef<void(std::string_view, uint64_t)>;

void VisitGauge(const char* name, const Gauge& gauge, Visitor visit) {
  for (const auto& [part, reading] :
       {std::pair(".all", gauge.ReadAll()),
        std::pair(".small_pool", gauge.Read(kSmall)),
        std::pair(".large_pool", gauge.Read(kLarge))}) {
    visit(absl::StrCat(name, part, ".current"), reading.current);
    visit(absl::StrCat(name, part, ".peak"), reading.peak);
    visit(absl::StrCat(name, part, ".allocated"), reading.added);
    visit(absl::StrCat(name, part, ".freed"), reading.removed);
  }
}

void VisitPlain(const Counters& counters, Visitor visit) {
  for (const auto& [name, member] : kCounts) visit(name, counters.*member);
  for (const auto& [name, member] : kStates) visit(name, counters.*member);
}

}  // namespace

Gauge::Reading Gauge::Read(SizeKind kind) const {
  const Level& level = levels_[kind];
  return {.current = level.current,
          .peak = level.peak,
          .added = level.added,
          .removed = carried_[kind] + level.added - level.current};
}

Gauge::Reading Gauge::ReadAll() const {
  const Reading small = Read(kSmall);
  const Reading large = Read(kLarge);
  return {.current = current(),
          .peak = peak_,
          .added = small.added + large.added,
          .removed = small.removed + large.removed};
}

void Gauge::ResetPeak() {
  for (Level& level : levels_) level.peak = level.current;
  peak_ = current();
}

void Gauge::ResetTotals() {
  for (const SizeKind kind : kSizeKinds) {
    levels_[kind].added = 0;
    carried_[kind] = levels_[kind].current;
  }
}

Counters::Peaks Counters::OverallPeaks() const {
  const Peaks& before = peaks_before_reset;
  return {std::max(before.requested_bytes, requested_bytes.peak()),
          std::max(before.reserved_bytes, reserved_bytes.peak()),
          std::max(before.spilled_bytes, spilled_bytes.peak())};
}

void Counters::ResetPeaks() {
  peaks_before_reset = OverallPeaks();
  for (const auto& [name, member] : kGauges) (this->*member).ResetPeak();
}

void Counters::ResetTotals() {
  for (const auto& [name, member] : kGauges) (this->*member).ResetTotals();
  for (const auto& [name, member] : kCounts) this->*member = 0;
}

void Counters::ForEach(Visitor visit) const {
  for (const auto& [name, member] : kGauges) {
    VisitGauge(name, this->*member, visit);
  }
  VisitPlain(*this, visit);
}

absl::StatusOr<uint64_t> Counters::Get(std::string_view name) const {
  std::optional<uint64_t> found;
  const auto match = [&](std::string_view candidate, uint64_t value) {
    if (candidate == name) found = value;
  };
  VisitPlain(*this, match);
  for (const auto& [gauge, member] : kGauges) {
    if (name.starts_with(gauge)) VisitGauge(gauge, this->*member, match);
  }
  if (found.has_value()) return *found;
  return absl::InvalidArgumentError(SafeFormat(
      "unknown stat \"%s\"; names look like \"reserved_bytes.all.peak\" or "
      "\"num_ooms\"",
      std::string(name)));
}

void PoolCounters::ForEach(Visitor visit) const {
  VisitGauge("reserved_bytes", reserved_bytes, visit);
  const auto visit_current = [&](std::string_view name, uint64_t value) {
    if (name.ends_with(".current")) visit(name, value);
  };
  VisitGauge("allocation", blocks, visit_current);
  VisitGauge("requested_bytes", requested_bytes, visit_current);
  VisitGauge("allocated_bytes", allocated_bytes, visit_current);
  VisitGauge("active_bytes", active_bytes, visit_current);
}

absl::StatusOr<uint64_t> PoolCounters::Get(std::string_view name) const {
  std::optional<uint64_t> found;
  const auto match = [&](std::string_view candidate, uint64_t value) {
    if (candidate == name) found = value;
  };
  if (IsAboutBlocks(name)) {
    ForEach(match);
  } else {
    VisitGauge("reserved_bytes", reserved_bytes, match);
  }
  if (found.has_value()) return *found;
  return absl::InvalidArgumentError(SafeFormat(
      "a pool has no stat \"%s\"; names look like \"reserved_bytes.all.peak\" "
      "or \"allocated_bytes.all.current\"",
      std::string(name)));
}

}  // namespace blockyard::internal
