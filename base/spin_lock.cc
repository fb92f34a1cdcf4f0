#include "base/spin_lock.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace blockyard::internal {
namespace {

constexpr int kFirstPauses = 32;
constexpr int kMostPauses = 512;
constexpr int kSpinningRounds = 10;
constexpr std::chrono::microseconds kNap(20);

void Pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace

void SpinLock::LockSlowly() {
  int pauses = kFirstPauses;
  int rounds = 0;
  do {
    if (rounds == kSpinningRounds) {
      std::this_thread::sleep_for(kNap);
    } else {
      for (int i = 0; i < pauses; ++i) Pause();
      pauses = std::min(2 * pauses, kMostPauses);
      ++rounds;
    }
  } while (locked_.load(std::memory_order_relaxed) ||
           locked_.exchange(true, std::memory_order_acquire));
}

}  // namespace blockyard::internal
