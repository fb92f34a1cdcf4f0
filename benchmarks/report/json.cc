#include "stats/json.h"

#include <cmath>
#include <cstdint>
#include <string>

#include "benchmarks/report/report.h"
#include "benchmarks/results.h"

namespace blockyard::benchmarks {
namespace {

using internal::Json;

// Counts and sizes are held as doubles, and readers expect integers.
Json Number(double value) {
  const bool whole = std::abs(value) < 1e15 && value == std::trunc(value);
  return whole ? Json(static_cast<int64_t>(value)) : Json(value);
}

Json RowJson(const Result& row) {
  Json json = Json::Object()
                  .Set("section", row.section)
                  .Set("name", row.name)
                  .Set("allocator", row.allocator);
  if (!row.error.empty()) json.Set("error", row.error);
  for (const auto& [metric, value] : row.metrics) {
    if (std::isfinite(value)) json.Set(metric, Number(value));
  }
  return json;
}

}  // namespace

std::string FormatJson(const Results& results) {
  return Json::Object()
      .Set("version", 1)
      .Set("driver", results.driver)
      .Set("device", results.device)
      .Set("notes", Json::Array(results.notes))
      .Set("results", Json::Array(results.rows, RowJson))
      .Dump();
}

}  // namespace blockyard::benchmarks
