#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "transfer/copy.h"
#include "transfer/submit.h"

namespace blockyard::internal {
namespace {

static_assert(
    CopyKind{BLOCKYARD_COPY_HOST_TO_HOST} == CopyKind::kHostToHost &&
    CopyKind{BLOCKYARD_COPY_HOST_TO_DEVICE} == CopyKind::kHostToDevice &&
    CopyKind{BLOCKYARD_COPY_DEVICE_TO_HOST} == CopyKind::kDeviceToHost &&
    CopyKind{BLOCKYARD_COPY_DEVICE_TO_DEVICE} == CopyKind::kDeviceToDevice &&
    CopyKind{BLOCKYARD_COPY_INFERRED} == CopyKind::kInferred);

// Like WithInstance, passing `body` the allocator. Work on a default stream
// runs in the primary context, so in a green context it is put in order with
// the thread's own null stream.
template <typename Body>
int Transfer(Instance* handle, Timing timing, const Body& body) {
  return WithInstance(handle, [&](Instance& instance) -> absl::Status {
    const StreamRef given = {.handle = timing.value_or(nullptr)};
    Allocator& allocator = instance.allocator;
    if (!given.is_default() || instance.fork.in_child()) return body(allocator);
    BLOCKYARD_RETURN_IF_ERROR(instance.driver->JoinNullStream());
    BLOCKYARD_RETURN_IF_ERROR(body(allocator));
    if (timing == kBlocking) return absl::OkStatus();
    return instance.driver->ForkNullStream(
        {allocator.AmbientDevice(), given.handle});
  });
}

// Like Transfer, passing `body` the checked direction too.
template <typename Body>
int WithDirection(Instance* handle, int direction, Timing timing,
                  const Body& body) {
  return Transfer(handle, timing, [&](Allocator& allocator) {
    if (direction < 0 || direction > BLOCKYARD_COPY_INFERRED) {
      return absl::InvalidArgumentError(absl::StrCat(
          "direction is ", direction, ", which is no BLOCKYARD_COPY_ value"));
    }
    return body(allocator, static_cast<CopyKind>(direction));
  });
}

int Memcpy(Instance* handle, void* dst, const void* src, size_t bytes,
           int direction, Timing timing) {
  return WithDirection(handle, direction, timing,
                       [&](Allocator& allocator, CopyKind kind) {
                         return Copy(allocator, ToAddress(dst), ToAddress(src),
                                     bytes, kind, timing);
                       });
}

int MemcpyPeer(Instance* handle, void* dst, int dst_device, const void* src,
               int src_device, size_t bytes, Timing timing) {
  return Transfer(handle, timing, [&](Allocator& allocator) {
    Instance& instance = *ExistingInstance(handle);
    return CopyPeer(allocator, ToAddress(dst),
                    ResolveDevice(instance, dst_device), ToAddress(src),
                    ResolveDevice(instance, src_device), bytes, timing);
  });
}

int MemcpyToSymbol(Instance* handle, blockyard_symbol symbol, const void* src,
                   size_t bytes, size_t offset, int direction, Timing timing) {
  return WithDirection(
      handle, direction, timing, [&](Allocator& allocator, CopyKind kind) {
        return CopyToSymbol(allocator,
                            {ToAddress(symbol.address), symbol.bytes}, offset,
                            {ToAddress(src), bytes}, kind, timing);
      });
}

int Memset(Instance* handle, void* dst, int value, size_t bytes,
           Timing timing) {
  return Transfer(handle, timing, [&](Allocator& allocator) {
    return Fill(allocator, {ToAddress(dst), bytes}, static_cast<uint8_t>(value),
                timing);
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int blockyard_memcpy(blockyard_allocator* allocator, void* dst, const void* src,
                     size_t bytes, int direction) {
  return Memcpy(allocator, dst, src, bytes, direction, kBlocking);
}

int blockyard_memcpy_async(blockyard_allocator* allocator, void* dst,
                           const void* src, size_t bytes, int direction,
                           void* stream) {
  return Memcpy(allocator, dst, src, bytes, direction, stream);
}

int blockyard_memcpy_peer(blockyard_allocator* allocator, void* dst,
                          int dst_device, const void* src, int src_device,
                          size_t bytes) {
  return MemcpyPeer(allocator, dst, dst_device, src, src_device, bytes,
                    kBlocking);
}

int blockyard_memcpy_peer_async(blockyard_allocator* allocator, void* dst,
                                int dst_device, const void* src, int src_device,
                                size_t bytes, void* stream) {
  return MemcpyPeer(allocator, dst, dst_device, src, src_device, bytes, stream);
}

int blockyard_memcpy_to_symbol(blockyard_allocator* allocator,
                               blockyard_symbol symbol, const void* src,
                               size_t bytes, size_t offset, int direction) {
  return MemcpyToSymbol(allocator, symbol, src, bytes, offset, direction,
                        kBlocking);
}

int blockyard_memcpy_to_symbol_async(blockyard_allocator* allocator,
                                     blockyard_symbol symbol, const void* src,
                                     size_t bytes, size_t offset, int direction,
                                     void* stream) {
  return MemcpyToSymbol(allocator, symbol, src, bytes, offset, direction,
                        stream);
}

int blockyard_memset(blockyard_allocator* allocator, void* dst, int value,
                     size_t bytes) {
  return Memset(allocator, dst, value, bytes, kBlocking);
}

int blockyard_memset_async(blockyard_allocator* allocator, void* dst, int value,
                           size_t bytes, void* stream) {
  return Memset(allocator, dst, value, bytes, stream);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace blockyard::internal
