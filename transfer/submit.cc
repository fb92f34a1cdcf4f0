#include "transfer/submit.h"

#include "absl/container/inlined_vector.h"
#include "base/status_macros.h"
#include "driver/driver.h"

namespace blockyard::internal {
namespace {

using Enqueue = absl::FunctionRef<absl::Status(StreamRef)>;

// The legacy default stream that does the work, and the devices whose own are
// ordered with it.
struct Route {
  StreamRef stream;
  absl::InlinedVector<int, 2> partners;
};

Route LegacyRoute(int current_device, absl::Span<const Operand> operands) {
  Route route = {.stream = {.device = kNoDevice}};
  const auto involve = [&route](int device) {
    if (device == kNoDevice || device == route.stream.device) return;
    if (route.stream.device == kNoDevice) {
      route.stream.device = device;
    } else if (route.partners.empty() || route.partners.back() != device) {
      route.partners.push_back(device);
    }
  };
  for (const Operand& operand : operands) involve(operand.device);
  involve(current_device);
  return route;
}

// Comes before the work, which could not be taken back if this failed.
absl::Status Record(Allocator& allocator, absl::Span<const Operand> operands,
                    StreamRef stream) {
  for (const Operand& operand : operands) {
    if (operand.block == 0) continue;
    BLOCKYARD_RETURN_IF_ERROR(
        allocator.RecordStream(operand.block, stream.handle, stream.device));
  }
  return absl::OkStatus();
}

// Makes later work on `waiter` follow what is queued on `leader` now.
absl::Status Follow(Driver& driver, StreamRef waiter, StreamRef leader) {
  BLOCKYARD_ASSIGN_OR_RETURN(const EventHandle event,
                             driver.CreateEvent(leader.device));
  absl::Status status = driver.RecordEvent(event, leader);
  if (status.ok()) status = driver.WaitForEvent(waiter, event);
  status.Update(driver.DestroyEvent(leader.device, event));
  return status;
}

absl::Status EnqueueOn(Driver& driver, const Route& route, Enqueue enqueue) {
  for (const int partner : route.partners) {
    BLOCKYARD_RETURN_IF_ERROR(Follow(driver, route.stream, {partner}));
  }
  BLOCKYARD_RETURN_IF_ERROR(enqueue(route.stream));
  for (const int partner : route.partners) {
    BLOCKYARD_RETURN_IF_ERROR(Follow(driver, {partner}, route.stream));
  }
  return absl::OkStatus();
}

absl::Status RunAndWait(Driver& driver, const Route& route, Enqueue enqueue) {
  const RelaxedCaptureScope relaxed(driver);
  BLOCKYARD_ASSIGN_OR_RETURN(const CaptureState capture,
                             driver.QueryCapture(route.stream));
  if (capture.kind != CaptureState::Kind::kNone) {
    return absl::FailedPreconditionError(
        "a blocking copy or fill needs the legacy default stream, which cannot "
        "be used while a blocking stream captures a graph; use the async call");
  }
  // No stream is recorded, so wait even after a failure.
  absl::Status status = EnqueueOn(driver, route, enqueue);
  status.Update(driver.SynchronizeStream(route.stream));
  return status;
}

}  // namespace

absl::Status Submit(Allocator& allocator, absl::Span<const Operand> operands,
                    Timing timing, Enqueue enqueue) {
  const StreamRef given = {.handle = timing.value_or(nullptr)};
  if (!given.is_legacy()) {
    const int device = given.is_per_thread() ? allocator.AmbientDevice() : 0;
    BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef stream,
                               allocator.LocateStream(given.handle, device));
    BLOCKYARD_RETURN_IF_ERROR(Record(allocator, operands, stream));
    return enqueue(stream);
  }
  const Route route = LegacyRoute(allocator.AmbientDevice(), operands);
  if (timing == kBlocking) {
    return RunAndWait(allocator.driver(), route, enqueue);
  }
  BLOCKYARD_RETURN_IF_ERROR(Record(allocator, operands, route.stream));
  return EnqueueOn(allocator.driver(), route, enqueue);
}

}  // namespace blockyard::internal
