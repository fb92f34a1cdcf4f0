#ifndef BLOCKYARD_STREAM_KNOWN_STREAMS_H_
#define BLOCKYARD_STREAM_KNOWN_STREAMS_H_

#include <optional>
#include <unordered_map>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "base/mutex.h"
#include "driver/types.h"

namespace blockyard::internal {

struct KnownStream {
  StreamRef stream;
  bool announced = false;
  bool owned = false;  // The allocator created it.
  bool declared = false;
};

// The streams whose handles are sure to be live. Thread-safe; takes no other
// lock.
class KnownStreams {
 public:
  void Set(const KnownStream& known);
  void Remove(void* handle);
  std::optional<KnownStream> Find(void* handle) const;
  // No stream is removed while `visit` runs, so it may use the handle.
  void ForEach(absl::FunctionRef<void(const KnownStream&)> visit) const;

 private:
  mutable Mutex mutex_;
  std::unordered_map<void*, KnownStream> streams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_STREAM_KNOWN_STREAMS_H_
