#include "allocator/stream_registry.h"

#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/heap/heap.h"
#include "base/format.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/known_streams.h"

namespace blockyard::internal {

absl::StatusOr<StreamRef> StreamRegistry::Create(int device,
                                                 StreamOptions options,
                                                 bool announced) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_.CheckDevice(device));
  BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef stream,
                             driver_.CreateStream(device, options));
  const ScopedLock lock(heaps_.mutex());
  absl::Cleanup undo = [&] { driver_.DestroyStream(stream).IgnoreError(); };
  Add({.stream = stream, .announced = announced, .owned = true});
  std::move(undo).Cancel();
  return stream;
}

absl::Status StreamRegistry::Declare(StreamRef stream, bool announced) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_.CheckDevice(stream.device));
  if (stream.is_legacy()) return absl::OkStatus();
  if (stream.is_per_thread()) {
    return absl::InvalidArgumentError(
        "the per-thread default stream cannot be declared, as its handle "
        "stands for many streams");
  }
  const ScopedLock lock(heaps_.mutex());
  const std::optional<KnownStream> before = known_.Find(stream.handle);
  if (before.has_value() && before->stream == stream && before->declared &&
      before->announced == announced) {
    return absl::OkStatus();
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const StreamRef actual,
                             Locate(stream.handle, stream.device));
  if (actual.device != stream.device) {
    return absl::InvalidArgumentError(
        SafeFormat("device is %d, but the stream belongs to device %d",
                   stream.device, actual.device));
  }
  Add({.stream = stream,
       .announced = announced,
       .owned = before.has_value() && before->owned,
       .declared = true});
  return absl::OkStatus();
}

void StreamRegistry::Add(const KnownStream& known) {
  known_.Set(known);
  // After a failure, the caller may destroy the stream without retiring it.
  absl::Cleanup undo = [&] {
    known_.Remove(known.stream.handle);
    heaps_.ForEach([&](Heap& heap) { heap.RetireStream(known.stream); });
  };
  heaps_.ForEach([&](Heap& heap) { heap.DeclareStream(known); });
  std::move(undo).Cancel();
}

absl::Status StreamRegistry::Destroy(void* stream) {
  if (heaps_.in_forked_child()) return absl::OkStatus();
  std::optional<KnownStream> known;
  {
    const ScopedLock lock(heaps_.mutex());
    known = known_.Find(stream);
    if (!known.has_value() || !known->owned) {
      return absl::InvalidArgumentError(SafeFormat(
          "stream %p was not created by blockyard, or is destroyed already",
          stream));
    }
    // This comes first, so that no heap meets the stream after it has been
    // told.
    known_.Remove(stream);
    heaps_.ForEach([&](Heap& heap) { heap.DestroyStream(known->stream); });
  }
  absl::Status status = driver_.DestroyStream(known->stream);
  if (!status.ok()) {
    const ScopedLock lock(heaps_.mutex());
    Add(*known);
  }
  return status;
}

absl::Status StreamRegistry::Retire(void* stream) {
  if (heaps_.in_forked_child() || StreamRef{.handle = stream}.is_legacy()) {
    return absl::OkStatus();
  }
  const ScopedLock lock(heaps_.mutex());
  const std::optional<KnownStream> known = known_.Find(stream);
  if (!known.has_value() || !known->declared) {
    return absl::InvalidArgumentError(SafeFormat(
        "stream %p %s", stream,
        known.has_value() ? "was created by blockyard: destroy it instead"
                          : "is not declared"));
  }
  // blockyard still knows that its own stream lives. Only the caller's promise
  // about captures ends.
  if (known->owned) {
    Add({.stream = known->stream, .owned = true});
    return absl::OkStatus();
  }
  known_.Remove(stream);
  heaps_.ForEach([&](Heap& heap) { heap.RetireStream(known->stream); });
  return absl::OkStatus();
}

absl::Status StreamRegistry::DestroyForeign(void* stream) {
  if (heaps_.in_forked_child()) return absl::OkStatus();
  if (StreamRef{.handle = stream}.is_default())
    return absl::InvalidArgumentError("a default stream cannot be destroyed");
  if (const std::optional<KnownStream> known = known_.Find(stream)) {
    return absl::InvalidArgumentError(
        SafeFormat("stream %p is not foreign: %s", stream,
                   known->owned ? "blockyard_stream_destroy destroys it"
                                : "retire it first"));
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const int device, driver_.DeviceOfStream(stream));
  return driver_.DestroyStream({device, stream});
}

absl::Status StreamRegistry::Synchronize(StreamRef stream) {
  BLOCKYARD_ASSIGN_OR_RETURN(stream, Locate(stream.handle, stream.device));
  // This is a chance to learn that a foreign stream has finished with its
  // blocks.
  if (!stream.is_legacy()) {
    heaps_.ForEach([&](Heap& heap) { heap.FenceStream(stream); });
  }
  return driver_.SynchronizeStream(stream);
}

absl::StatusOr<StreamRef> StreamRegistry::Locate(void* stream,
                                                 int device) const {
  StreamRef located = {.device = device, .handle = stream};
  if (located.is_default()) {
    BLOCKYARD_RETURN_IF_ERROR(heaps_.CheckDevice(device));
    return located;
  }
  BLOCKYARD_RETURN_IF_ERROR(heaps_.CheckProcess());
  if (const auto known = known_.Find(stream)) {
    return known->stream;
  }
  BLOCKYARD_ASSIGN_OR_RETURN(located.device, driver_.DeviceOfStream(stream));
  return located;
}

absl::Status StreamRegistry::BeginCapture(int device) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_.CheckDevice(device));
  heaps_.services().launch_hazard.NoteCapture();
  heaps_.services().captures.AnnounceBegin(device);
  heaps_.ForEach([](Heap& heap) { heap.DropRoutes(); });
  return absl::OkStatus();
}

absl::Status StreamRegistry::EndCapture(int device) {
  BLOCKYARD_RETURN_IF_ERROR(heaps_.CheckDevice(device));
  if (!heaps_.services().captures.AnnounceEnd(device)) {
    return absl::FailedPreconditionError(
        SafeFormat("no capture has begun on device %d", device));
  }
  heaps_.ForEach([](Heap& heap) { heap.DropRoutes(); });
  return absl::OkStatus();
}

}  // namespace blockyard::internal
