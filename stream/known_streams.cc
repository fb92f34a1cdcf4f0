#include "stream/known_streams.h"

#include <optional>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"

namespace blockyard::internal {

void KnownStreams::Set(const KnownStream& known) {
  const ScopedLock lock(mutex_);
  streams_[known.stream.handle] = known;
}

void KnownStreams::Remove(void* handle) {
  const ScopedLock lock(mutex_);
  streams_.erase(handle);
}

std::optional<KnownStream> KnownStreams::Find(void* handle) const {
  const ScopedLock lock(mutex_);
  const auto found = streams_.find(handle);
  if (found == streams_.end()) return std::nullopt;
  return found->second;
}

void KnownStreams::ForEach(
    absl::FunctionRef<void(const KnownStream&)> visit) const {
  const ScopedLock lock(mutex_);
  for (const auto& [handle, known] : streams_) visit(known);
}

}  // namespace blockyard::internal
