#ifndef BLOCKYARD_BASE_THREAD_TOKEN_H_
#define BLOCKYARD_BASE_THREAD_TOKEN_H_

#include <atomic>
#include <cstdint>

namespace blockyard::internal {

// Names the calling thread. Unlike a thread id it is never reused, and it is
// never 0 or the id of a stream.
inline uint64_t ThreadToken() {
  static std::atomic<uint64_t> next = uint64_t{1} << 63;
  thread_local const uint64_t token = next++;
  return token;
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_THREAD_TOKEN_H_
