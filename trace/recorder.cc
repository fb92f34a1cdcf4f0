#include "trace/recorder.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <new>
#include <string>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/range.h"
#include "base/status_macros.h"
#include "trace/recorder_file.h"

namespace blockyard::internal {
namespace {

constexpr std::chrono::milliseconds kWriteDelay(5);
// Callers that get this far ahead of the disk wait for it.
constexpr size_t kMaxQueued = size_t{1} << 18;
constexpr size_t kPrefetchBytes = 512;

}  // namespace

absl::StatusOr<std::unique_ptr<Recorder>> Recorder::Start(
    const std::string& path, Allocator& allocator, const Scopes& scopes) {
  BLOCKYARD_ASSIGN_OR_RETURN(
      auto file, RecorderFile::Create(path, allocator.driver().device_count()));
  if (file == nullptr) return nullptr;
  std::unique_ptr<Recorder> recorder(
      new Recorder(std::move(file), allocator, scopes));
  BLOCKYARD_RETURN_IF_ERROR(allocator.AddObserver({Notify, recorder.get()}));
  return recorder;
}

Recorder::Recorder(std::unique_ptr<RecorderFile> file, Allocator& allocator,
                   const Scopes& scopes)
    : allocator_(allocator), scopes_(scopes), file_(std::move(file)) {
  WriteQueue();  // The header.
  // The thread inherits a full mask, so that it takes none of the job's
  // signals.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const absl::Cleanup restore = [&before] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  writer_ = std::thread(&Recorder::WriteUntilStopped, this);
}

Recorder::~Recorder() {
  allocator_.RemoveObserver({Notify, this}).IgnoreError();
  StopQueueing();
}

void Recorder::StopQueueing() {
  {
    const ScopedLock lock(queue_lock_);
    if (std::exchange(stopped_, true)) return;
  }
  changed_.notify_one();
  writer_.join();
  WriteQueue();
}

void Recorder::Notify(void* context, const Event& event) {
  auto& recorder = *static_cast<Recorder*>(context);
  if (event.device == kHostDevice ||
      recorder.failed_.load(std::memory_order_relaxed)) {
    return;
  }
  try {
    recorder.Queue(event);
  } catch (const std::bad_alloc&) {
    recorder.GiveUp();
  }
}

void Recorder::GiveUp() {
  if (failed_.exchange(true)) return;
  std::fputs("blockyard: stopped recording: out of host memory\n", stderr);
}

void Recorder::Queue(const Event& event) {
  const bool allocated = event.kind == Event::Kind::kAllocate;
  const bool failed = event.kind == Event::Kind::kOutOfMemory;
  const std::string* scope =
      allocated || failed ? scopes_.CurrentName() : nullptr;

  size_t queued = 0;
  bool urgent = false;
  {
    const ScopedLock lock(queue_lock_);
    queue_.emplace_back() = {.kind = event.kind,
                             .device = event.device,
                             .id = event.id,
                             .bytes = event.range.bytes,
                             .stream = event.stream,
                             .scope = scope};
    queued = queue_.size();
    // The writer's core had this memory last.
    __builtin_prefetch(ToPointer(ToAddress(&queue_.back()) + kPrefetchBytes),
                       1);
    if (event.kind == Event::Kind::kReserve) grew_ = true;
    urgent = (allocated && std::exchange(grew_, false)) || failed || stopped_ ||
             queued >= kMaxQueued;
  }

  if (urgent) {
    WriteQueue();
  } else if (queued == 1) {
    changed_.notify_one();
  }
}

void Recorder::WriteQueue() {
  const ScopedLock file_lock(file_mutex_);
  {
    const ScopedLock lock(queue_lock_);
    batch_.swap(queue_);
  }
  try {
    if (!failed_ && !file_->Write(batch_)) failed_ = true;
  } catch (const std::bad_alloc&) {
    GiveUp();
  }
  batch_.clear();
}

void Recorder::WriteUntilStopped() {
  while (AwaitCalls()) WriteQueue();
}

bool Recorder::AwaitCalls() {
  const ScopedLock lock(queue_lock_);
  while (!stopped_ && queue_.empty()) changed_.wait(queue_lock_);
  const auto due = std::chrono::steady_clock::now() + kWriteDelay;
  while (!stopped_) {
    if (changed_.wait_until(queue_lock_, due) == std::cv_status::timeout) break;
  }
  return !stopped_;
}

}  // namespace blockyard::internal
