#include "trace/summary_text.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/format.h"
#include "base/format_bytes.h"

namespace blockyard::internal {
namespace {

constexpr std::array kPyTorchNames = {"PyTorch's default",
                                      "PyTorch's expandable segments"};

std::string Line(const std::string& title, const std::string& value,
                 const std::string& remark = "") {
  return SafeFormat("  %-30s%13s%s%s\n", title, value,
                    remark.empty() ? "" : "  ", remark);
}

std::string FormatTime(std::chrono::duration<double> time) {
  return time.count() < 1 ? SafeFormat("%.1f ms", time.count() * 1e3)
                          : SafeFormat("%.1f s", time.count());
}

std::string EstimateLine(const char* name, const Estimate& estimate) {
  if (estimate.ran_out_under.has_value()) {
    return Line(name, "out of memory",
                "estimate, with " + FormatBytes(*estimate.ran_out_under));
  }
  return Line(name, FormatBytes(estimate.peak_reserved_bytes),
              "estimate of its peak reserved");
}

// Names the first of PyTorch's allocators that would have done as well, to
// within 1%.
std::string Warning(const DeviceSummary& summary,
                    const std::array<Estimate, 2>& estimates) {
  const uint64_t ours =
      summary.peaks.reserved_bytes + summary.peaks.spilled_bytes;
  for (size_t i = 0; i < estimates.size() && ours > 0; ++i) {
    const uint64_t theirs = estimates[i].peak_reserved_bytes;
    if (!estimates[i].ran_out_under.has_value() &&
        Excess(theirs, ours) <= theirs / 100) {
      return SafeFormat(
          "  By this estimate, blockyard saved no memory over %s.\n",
          kPyTorchNames[i]);
    }
  }
  return "";
}

}  // namespace

std::string SummaryText(const DeviceSummary& summary) {
  std::string text =
      SafeFormat("blockyard: summary for device %d of process %d\n",
                 summary.device, getpid());
  text += Line("Peak live", FormatBytes(summary.peaks.requested_bytes));
  text += Line("Peak reserved", FormatBytes(summary.peaks.reserved_bytes));
  if (summary.peaks.spilled_bytes > 0) {
    text += Line("Peak spilled to the host",
                 FormatBytes(summary.peaks.spilled_bytes));
  }
  if (summary.pytorch.has_value()) {
    for (size_t i = 0; i < kPyTorchNames.size(); ++i) {
      text += EstimateLine(kPyTorchNames[i], (*summary.pytorch)[i]);
    }
  }
  text += Line("Time spent on mapping", FormatTime(summary.mapping_time),
               "of " + FormatTime(summary.whole_time));
  if (summary.failures > 0) {
    text += Line("Requests that failed", std::to_string(summary.failures),
                 "not counted above");
  }
  if (summary.pytorch.has_value()) text += Warning(summary, *summary.pytorch);
  return text;
}

}  // namespace blockyard::internal
