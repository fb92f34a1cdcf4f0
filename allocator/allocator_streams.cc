// The allocator's calls about streams and captures.

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/heap.h"
#include "base/format.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/known_streams.h"

namespace blockyard::internal {

absl::StatusOr<StreamRef> Allocator::CreateStream(int device,
                                                  StreamOptions options,
                                                  bool announced) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef stream,
                             driver_.CreateStream(device, options));
  const std::scoped_lock lock(mutex_);
  absl::Cleanup undo = [&] { driver_.DestroyStream(stream).IgnoreError(); };
  Declare({.stream = stream, .announced = announced, .owned = true});
  std::move(undo).Cancel();
  return stream;
}

absl::Status Allocator::DeclareStream(StreamRef stream, bool announced) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(stream.device));
  if (stream.is_legacy()) return absl::OkStatus();
  if (stream.is_per_thread()) {
    return absl::InvalidArgumentError(
        "the per-thread default stream cannot be declared, as its handle "
        "stands for many streams");
  }
  const std::scoped_lock lock(mutex_);
  const std::optional<KnownStream> before =
      services_->known_streams.Find(stream.handle);
  if (before.has_value() && before->stream == stream &&
      before->announced == announced) {
    return absl::OkStatus();
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef actual,
                             LocateStream(stream.handle, stream.device));
  if (actual.device != stream.device) {
    return absl::InvalidArgumentError(
        SafeFormat("device is %d, but the stream belongs to device %d",
                   stream.device, actual.device));
  }
  Declare({.stream = stream,
           .announced = announced,
           .owned = before.has_value() && before->owned});
  return absl::OkStatus();
}

void Allocator::Declare(const KnownStream& known) {
  const std::vector<Heap*> heaps = Heaps();
  services_->known_streams.Set(known);
  // After a failure, the caller may destroy the stream without retiring it.
  absl::Cleanup undo = [&] {
    services_->known_streams.Remove(known.stream.handle);
    for (Heap* heap : heaps) heap->RetireStream(known.stream);
  };
  for (Heap* heap : heaps) heap->DeclareStream(known);
  std::move(undo).Cancel();
}

absl::Status Allocator::DestroyStream(void* stream) {
  if (fork_.in_child()) return absl::OkStatus();
  std::unique_lock lock(mutex_);
  const std::optional<KnownStream> known =
      services_->known_streams.Find(stream);
  if (!known.has_value() || !known->owned) {
    return absl::InvalidArgumentError(SafeFormat(
        "stream %p was not created by blockyard, or is destroyed already",
        stream));
  }
  const std::vector<Heap*> heaps = Heaps();
  // First, so that no heap meets the stream after it has been told.
  services_->known_streams.Remove(stream);
  for (Heap* heap : heaps) heap->DestroyStream(known->stream);
  lock.unlock();
  absl::Status status = driver_.DestroyStream(known->stream);
  if (!status.ok()) {
    lock.lock();
    Declare(*known);
  }
  return status;
}

absl::Status Allocator::RetireStream(void* stream) {
  if (fork_.in_child() || StreamRef{.handle = stream}.is_legacy()) {
    return absl::OkStatus();
  }
  const std::scoped_lock lock(mutex_);
  const std::optional<KnownStream> known =
      services_->known_streams.Find(stream);
  if (!known.has_value() || known->owned) {
    return absl::InvalidArgumentError(SafeFormat(
        "stream %p %s", stream,
        known.has_value() ? "was created by blockyard: destroy it instead"
                          : "is not declared"));
  }
  const std::vector<Heap*> heaps = Heaps();
  services_->known_streams.Remove(stream);
  for (Heap* heap : heaps) heap->RetireStream(known->stream);
  return absl::OkStatus();
}

absl::Status Allocator::SynchronizeStream(StreamRef stream) {
  BLOCKYARD_ASSIGN_OR_RETURN(stream,
                             LocateStream(stream.handle, stream.device));
  // A chance to learn that a foreign stream has finished with its blocks.
  if (!stream.is_legacy()) {
    for (Heap* heap : heaps_) {
      if (heap != nullptr) heap->CoverStream(stream);
    }
  }
  return driver_.SynchronizeStream(stream);
}

absl::StatusOr<StreamRef> Allocator::LocateStream(void* stream,
                                                  int device) const {
  StreamRef located = {.device = device, .handle = stream};
  if (located.is_default()) {
    BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
    return located;
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckProcess());
  if (const auto known = services_->known_streams.Find(stream)) {
    return known->stream;
  }
  BLOCKYARD_ASSIGN_OR_RETURN(located.device, driver_.DeviceOfStream(stream));
  return located;
}

absl::Status Allocator::BeginCapture(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  services_->launch_hazard.NoteCapture();
  services_->captures.AnnounceBegin(device);
  for (Heap* heap : heaps_) {
    if (heap != nullptr) heap->ReconsiderStreams();
  }
  return absl::OkStatus();
}

absl::Status Allocator::EndCapture(int device) {
  BLOCKYARD_RETURN_IF_ERROR(CheckDevice(device));
  if (!services_->captures.AnnounceEnd(device)) {
    return absl::FailedPreconditionError(
        SafeFormat("no capture has begun on device %d", device));
  }
  for (Heap* heap : heaps_) {
    if (heap != nullptr) heap->ReconsiderStreams();
  }
  return absl::OkStatus();
}

}  // namespace blockyard::internal
