#ifndef BLOCKYARD_BASE_QUIET_THREAD_H_
#define BLOCKYARD_BASE_QUIET_THREAD_H_

#include <pthread.h>

#include <csignal>
#include <functional>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace blockyard::internal {

// Starts a thread that takes none of the program's signals.
inline std::thread StartQuietThread(std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // The thread inherits this.
  const absl::Cleanup restore = [&] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  return std::thread(std::move(body));
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_BASE_QUIET_THREAD_H_
