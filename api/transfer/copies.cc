#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/range.h"
#include "driver/driver.h"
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

// Like WithInstance, passing `body` the allocator and the checked direction.
template <typename Body>
int WithDirection(Instance* handle, int direction, const Body& body) {
  return WithInstance(handle, [&](Instance& instance) {
    if (direction < 0 || direction > BLOCKYARD_COPY_INFERRED) {
      return absl::InvalidArgumentError(absl::StrCat(
          "direction is ", direction, ", which is no BLOCKYARD_COPY_ value"));
    }
    return body(instance.allocator, static_cast<CopyKind>(direction));
  });
}

int Memcpy(Instance* handle, void* dst, const void* src, size_t bytes,
           int direction, Timing timing) {
  return WithDirection(handle, direction,
                       [&](Allocator& allocator, CopyKind kind) {
                         return Copy(allocator, ToAddress(dst), ToAddress(src),
                                     bytes, kind, timing);
                       });
}

int MemcpyPeer(Instance* handle, void* dst, int dst_device, const void* src,
               int src_device, size_t bytes, Timing timing) {
  return WithInstance(handle, [&](Instance& instance) {
    return CopyPeer(instance.allocator, ToAddress(dst), dst_device,
                    ToAddress(src), src_device, bytes, timing);
  });
}

int MemcpyToSymbol(Instance* handle, blockyard_symbol symbol, const void* src,
                   size_t bytes, size_t offset, int direction, Timing timing) {
  return WithDirection(
      handle, direction, [&](Allocator& allocator, CopyKind kind) {
        return CopyToSymbol(allocator,
                            {ToAddress(symbol.address), symbol.bytes}, offset,
                            {ToAddress(src), bytes}, kind, timing);
      });
}

int Memset(Instance* handle, void* dst, int value, size_t bytes,
           Timing timing) {
  return WithInstance(handle, [&](Instance& instance) {
    return Fill(instance.allocator, {ToAddress(dst), bytes},
                static_cast<uint8_t>(value), timing);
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
