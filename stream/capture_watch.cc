#include "stream/capture_watch.h"

#include <cstdint>
#include <mutex>
#include <optional>
#include <shared_mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/reserve.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/known_streams.h"

namespace blockyard::internal {

CaptureWatch::CaptureWatch(Driver& driver, const KnownStreams& known)
    : driver_(driver), known_(known), announced_(driver.device_count()) {}

CaptureWatch::~CaptureWatch() {
  for (const Witness& witness : witnesses_) {
    if (witness.event.has_value()) {
      driver_.DestroyEvent(witness.stream.device, *witness.event).IgnoreError();
    }
    driver_.DestroyStream(witness.stream).IgnoreError();
  }
}

void CaptureWatch::AnnounceBegin(int device) {
  const std::scoped_lock gate(announcement_gate_);
  ++announced_[device];
}

bool CaptureWatch::AnnounceEnd(int device) {
  int count = announced_[device].load();
  while (count > 0 &&
         !announced_[device].compare_exchange_weak(count, count - 1)) {
  }
  return count > 0;
}

absl::Status CaptureWatch::Follow(StreamRef stream, uint64_t id) {
  const ScopedLock lock(mutex_);
  Witness* available = nullptr;
  for (Witness& witness : witnesses_) {
    if (witness.stream.device != stream.device) continue;
    BLOCKYARD_ASSIGN_OR_RETURN(const CaptureState state,
                               driver_.QueryCapture(witness.stream));
    if (state.id == id) return absl::OkStatus();
    if (state.kind == CaptureState::Kind::kNone) available = &witness;
  }
  const RelaxedCaptureScope relaxed(driver_);
  if (available == nullptr) {
    ReserveMore(witnesses_, 1);
    BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef created,
                               driver_.CreateStream(stream.device, {}));
    available = &witnesses_.emplace_back(Witness{.stream = created});
  }
  return Join(*available, stream);
}

bool CaptureWatch::IsFollowing(uint64_t id) {
  const ScopedLock lock(mutex_);
  for (const Witness& witness : witnesses_) {
    if (driver_.QueryCapture(witness.stream).value_or(CaptureState()).id == id)
      return true;
  }
  return false;
}

// A fork and a join with nothing between them add nothing to the graph.
absl::Status CaptureWatch::Join(Witness& witness, StreamRef stream) {
  if (!witness.event.has_value()) {
    BLOCKYARD_ASSIGN_OR_RETURN(witness.event,
                               driver_.CreateEvent(stream.device));
  }
  const EventHandle event = witness.event.value();
  BLOCKYARD_RETURN_IF_ERROR(driver_.RecordEvent(event, stream));
  BLOCKYARD_RETURN_IF_ERROR(driver_.WaitForEvent(witness.stream, event));
  BLOCKYARD_RETURN_IF_ERROR(driver_.RecordEvent(event, witness.stream));
  return driver_.WaitForEvent(stream, event);
}

absl::StatusOr<bool> CaptureWatch::IsUnderWay(std::optional<int> device) {
  // So that no stream is asked while its owner begins an announced capture.
  const std::shared_lock gate(announcement_gate_);
  return FindCapture(device);
}

absl::StatusOr<bool> CaptureWatch::FindCapture(std::optional<int> device) {
  for (int i = 0; i < static_cast<int>(announced_.size()); ++i) {
    if (device.value_or(i) == i && IsAnnounced(i)) return true;
  }
  absl::StatusOr<bool> found = false;
  const auto ask = [&](StreamRef stream, bool may_be_dead = false) {
    if (found.value_or(true) ||
        device.value_or(stream.device) != stream.device) {
      return;
    }
    absl::StatusOr<CaptureState> state = driver_.QueryCapture(stream);
    // A stream that keeps failing, on a device that has just answered, has lost
    // its context. It cannot be capturing.
    if (!state.ok() && may_be_dead)
      state = driver_.QueryCapture(stream).value_or(CaptureState());
    if (state.ok()) {
      found = state->kind != CaptureState::Kind::kNone;
    } else {
      found = state.status();
    }
  };
  // The legacy stream is blocked while any blocking stream captures.
  // Asking would start a device that is not active, and has no capture anyway.
  for (int i = 0; i < static_cast<int>(announced_.size()); ++i) {
    if (device.has_value() ? *device == i : driver_.IsActive(i))
      ask({.device = i});
  }
  known_.ForEach([&](const KnownStream& known) {
    ask(known.stream, /*may_be_dead=*/true);
  });
  const ScopedLock lock(mutex_);
  for (const Witness& witness : witnesses_) ask(witness.stream);
  return found;
}

absl::StatusOr<bool> CaptureWatch::RunOutsideCaptures(
    std::optional<int> device, absl::FunctionRef<absl::Status()> action) {
  const std::shared_lock gate(announcement_gate_);
  BLOCKYARD_ASSIGN_OR_RETURN(const bool capturing, FindCapture(device));
  if (capturing) return false;
  BLOCKYARD_RETURN_IF_ERROR(action());
  return true;
}

}  // namespace blockyard::internal
