// Streams and graph captures.

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/format.h"
#include "base/status_macros.h"
#include "driver/types.h"

namespace blockyard::internal {
namespace {

absl::Status CheckFlags(unsigned flags, unsigned allowed) {
  if ((flags & ~allowed) == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(SafeFormat(
      "flags has the bits %#x, which mean nothing here", flags & ~allowed));
}

bool IsAnnounced(unsigned flags) {
  return (flags & BLOCKYARD_STREAM_CAPTURES_ANNOUNCED) != 0;
}

}  // namespace

extern "C" {

int blockyard_allocator_stream_create(blockyard_allocator* allocator,
                                      void** stream, int device, unsigned flags,
                                      int priority) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        if (stream == nullptr) return NullArgument("stream");
        BLOCKYARD_RETURN_IF_ERROR(CheckFlags(
            flags,
            BLOCKYARD_STREAM_BLOCKING | BLOCKYARD_STREAM_CAPTURES_ANNOUNCED));
        const bool blocking = (flags & BLOCKYARD_STREAM_BLOCKING) != 0;
        BLOCKYARD_ASSIGN_OR_RETURN(
            const StreamRef created,
            instance.allocator.CreateStream(
                device, {.blocking = blocking, .priority = priority},
                IsAnnounced(flags)));
        *stream = created.handle;
        return absl::OkStatus();
      });
}

int blockyard_stream_create(void** stream, int device) {
  return blockyard_allocator_stream_create(nullptr, stream, device, 0, 0);
}

int blockyard_allocator_stream_synchronize(blockyard_allocator* allocator,
                                           void* stream, int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.SynchronizeStream({device, stream});
  });
}

int blockyard_stream_synchronize(void* stream) {
  return WithInstance(nullptr, [&](Instance& instance) -> absl::Status {
    Allocator& allocator = instance.allocator;
    BLOCKYARD_RETURN_IF_ERROR(allocator.CheckProcess());
    return allocator.SynchronizeStream({allocator.AmbientDevice(), stream});
  });
}

int blockyard_allocator_stream_destroy(blockyard_allocator* allocator,
                                       void* stream) {
  return WithInstance(allocator, [&](Instance& instance) {
    return instance.allocator.DestroyStream(stream);
  });
}

int blockyard_stream_destroy(void* stream) {
  return blockyard_allocator_stream_destroy(nullptr, stream);
}

int blockyard_stream_declare(blockyard_allocator* allocator, void* stream,
                             int device, unsigned flags) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        BLOCKYARD_RETURN_IF_ERROR(
            CheckFlags(flags, BLOCKYARD_STREAM_CAPTURES_ANNOUNCED));
        return instance.allocator.DeclareStream({device, stream},
                                                IsAnnounced(flags));
      });
}

int blockyard_stream_retire(blockyard_allocator* allocator, void* stream) {
  return WithInstance(allocator, [&](Instance& instance) {
    return instance.allocator.RetireStream(stream);
  });
}

int blockyard_foreign_stream_create(blockyard_allocator* allocator,
                                    void** stream, int device, unsigned flags) {
  return WithDevice(
      allocator, &device, [&](Instance& instance) -> absl::Status {
        if (stream == nullptr) return NullArgument("stream");
        BLOCKYARD_RETURN_IF_ERROR(CheckFlags(flags, BLOCKYARD_STREAM_BLOCKING));
        BLOCKYARD_RETURN_IF_ERROR(instance.allocator.CheckDevice(device));
        BLOCKYARD_ASSIGN_OR_RETURN(
            const StreamRef created,
            instance.driver->CreateStream(device, {.blocking = flags != 0}));
        *stream = created.handle;
        return absl::OkStatus();
      });
}

int blockyard_foreign_stream_destroy(blockyard_allocator* allocator,
                                     void* stream) {
  return WithInstance(allocator, [&](Instance& instance) {
    return instance.allocator.DestroyForeignStream(stream);
  });
}

int blockyard_capture_begin(blockyard_allocator* allocator, int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.BeginCapture(device);
  });
}

int blockyard_capture_end(blockyard_allocator* allocator, int device) {
  return WithDevice(allocator, &device, [&](Instance& instance) {
    return instance.allocator.EndCapture(device);
  });
}

}  // extern "C"
}  // namespace blockyard::internal
