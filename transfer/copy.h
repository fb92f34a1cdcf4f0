#ifndef BLOCKYARD_TRANSFER_COPY_H_
#define BLOCKYARD_TRANSFER_COPY_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "allocator/allocator.h"
#include "base/range.h"
#include "driver/driver.h"
#include "transfer/submit.h"

// Copies and fills. Each checks all its arguments before it queues anything,
// and one of 0 bytes looks at no pointer or stream. Errors are the allocator's.
namespace blockyard::internal {

absl::Status Copy(Allocator& allocator, Address dst, Address src, size_t bytes,
                  CopyKind direction, Timing timing);

absl::Status CopyPeer(Allocator& allocator, Address dst, int dst_device,
                      Address src, int src_device, size_t bytes, Timing timing);

// Copies `source` to `offset` bytes into the device variable at `symbol`.
absl::Status CopyToSymbol(Allocator& allocator, Range symbol, size_t offset,
                          Range source, CopyKind direction, Timing timing);

absl::Status Fill(Allocator& allocator, Range dst, uint8_t value,
                  Timing timing);

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_COPY_H_
