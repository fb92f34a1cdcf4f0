#ifndef BLOCKYARD_ALLOCATOR_STREAM_REGISTRY_H_
#define BLOCKYARD_ALLOCATOR_STREAM_REGISTRY_H_

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/heap_table.h"
#include "driver/driver.h"
#include "driver/types.h"
#include "stream/known_streams.h"

namespace blockyard::internal {

// Keeps the list of known streams and announced captures, and tells every heap
// when it changes. Allocator describes the methods. Thread-safe.
class StreamRegistry {
 public:
  explicit StreamRegistry(HeapTable& heaps)
      : heaps_(heaps),
        driver_(heaps.driver()),
        known_(heaps.services().known_streams) {}

  absl::StatusOr<StreamRef> Create(int device, StreamOptions options,
                                   bool announced);
  absl::Status Destroy(void* stream);
  absl::Status Declare(StreamRef stream, bool announced);
  absl::Status Retire(void* stream);
  absl::Status DestroyForeign(void* stream);
  absl::Status Synchronize(StreamRef stream);
  absl::StatusOr<StreamRef> Locate(void* stream, int device) const;
  absl::Status BeginCapture(int device);
  absl::Status EndCapture(int device);

 private:
  void Add(const KnownStream& known)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(heaps_.mutex());

  HeapTable& heaps_;
  Driver& driver_;
  KnownStreams& known_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_STREAM_REGISTRY_H_
