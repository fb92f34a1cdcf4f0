#ifndef BLOCKYARD_TESTS_TRANSFER_SHARING_EVENTUALLY_H_
#define BLOCKYARD_TESTS_TRANSFER_SHARING_EVENTUALLY_H_

#include <chrono>
#include <functional>
#include <thread>

namespace blockyard::internal {

// Waits for what another thread does unasked. It gives up only so that a test
// fails rather than hangs.
inline bool Eventually(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 30'000; ++attempt) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TESTS_TRANSFER_SHARING_EVENTUALLY_H_
