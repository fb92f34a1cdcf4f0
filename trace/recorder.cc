#include "trace/recorder.h"

#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "allocator/inspect/scopes.h"
#include "allocator/types.h"
#include "base/ids.h"
#include "base/status_macros.h"
#include "trace/python_stacks.h"
#include "trace/recorder_file.h"

namespace blockyard::internal {
namespace {

constexpr std::chrono::milliseconds kWriteDelay(5);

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
    : allocator_(allocator),
      scopes_(scopes),
      stacks_(allocator.options().record_stacks ? PythonStacks::Find()
                                                : nullptr),
      file_(std::move(file)),
      queue_("recording", kWriteDelay,
             [this](std::span<const RecordedCall> calls) {
               return file_->Write(calls);
             }) {
  queue_.Drain();  // The header.
}

Recorder::~Recorder() {
  allocator_.RemoveObserver({Notify, this}).IgnoreError();
  Finish();
}

void Recorder::EndStep() { queue_.Push({.mark = RecordedCall::Mark::kStep}); }

void Recorder::Finish() {
  if (finished_.exchange(true)) return;
  queue_.Push({.mark = RecordedCall::Mark::kEnd});
  queue_.Stop();
}

void Recorder::Notify(void* context, const Event& event) {
  auto& recorder = *static_cast<Recorder*>(context);
  if (event.device == kHostDevice || recorder.queue_.has_failed()) return;
  const bool allocated = event.kind == Event::Kind::kAllocate;
  const bool failed = event.kind == Event::Kind::kOutOfMemory;
  recorder.queue_.Push(
      {.kind = event.kind,
       .device = event.device,
       .id = event.id,
       .bytes = event.range.bytes,
       .stream = event.stream,
       .scope = allocated || failed ? recorder.CurrentName() : nullptr});

  std::atomic<bool>& grew = recorder.grew_;
  if (event.kind == Event::Kind::kReserve) grew = true;
  if (failed || (allocated && grew && grew.exchange(false))) {
    recorder.queue_.Drain();
  }
}

const std::string* Recorder::CurrentName() {
  const std::string* scope = scopes_.CurrentName();
  return scope != nullptr || stacks_ == nullptr ? scope : stacks_->Current();
}

}  // namespace blockyard::internal
