#include "benchmarks/allocators/entrant.h"

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "benchmarks/allocators/contender.h"
#include "benchmarks/allocators/device.h"

namespace blockyard::benchmarks {

absl::StatusOr<Trial> Trial::Start(const Entrant& entrant, size_t limit) {
  std::string options = entrant.options;
  if (limit != kNoLimit) absl::StrAppend(&options, ",limit:", limit);
  Trial trial;
  BLOCKYARD_ASSIGN_OR_RETURN(trial.device, Device::Open(options));
  BLOCKYARD_ASSIGN_OR_RETURN(trial.allocator,
                             entrant.create(*trial.device, limit));
  BLOCKYARD_RETURN_IF_ERROR(trial.Check());
  return trial;
}

absl::Status Trial::Check() const {
  const std::string failure = allocator->failure();
  return failure.empty() ? absl::OkStatus() : absl::InternalError(failure);
}

absl::StatusOr<void*> Trial::NewStream() const {
  if (void* const stream = allocator->NewStream()) return stream;
  return device->NewStream();
}

}  // namespace blockyard::benchmarks
