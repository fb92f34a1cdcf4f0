#include "trace/recorder_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "allocator/inspect/scopes.h"
#include "allocator/types.h"
#include "base/bytes.h"
#include "base/range.h"
#include "driver/types.h"
#include "stats/escape.h"
#include "trace/trace.h"

namespace blockyard::internal {
namespace {

constexpr size_t kFlushBytes = 64 * kKiB;
// Escaping makes at most four characters of a byte.
constexpr size_t kMaxRowBytes = 4 * Scopes::kMaxNameBytes + 256;
constexpr int kMaxDigits = std::numeric_limits<uint64_t>::digits10 + 1;

std::string ErrorText(int error) {
  return std::generic_category().message(error);
}

// These mean that the disk is full, which must not stop the job.
bool IsFull(int error) { return error == ENOSPC || error == EDQUOT; }

void WarnStopped(const std::string& path, int error) {
  absl::FPrintF(stderr, "blockyard: stopped recording to %s: %s\n",
                Printable(path), ErrorText(error));
}

// job.csv, then job.PID.csv, job.PID.2.csv and so on.
std::string Candidate(std::filesystem::path path, int attempt) {
  if (attempt == 0) return path;
  return path.replace_extension(
      absl::StrCat(".", getpid(), attempt > 1 ? absl::StrCat(".", attempt) : "",
                   path.extension().string()));
}

// A write past the file size limit, or to a closed pipe, raises a signal that
// ends the process. Within this scope it only fails.
class WriteSignalsIgnored {
 public:
  WriteSignalsIgnored() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGXFSZ);
    sigaddset(&signals_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals_, &before_);
  }
  WriteSignalsIgnored(const WriteSignalsIgnored&) = delete;
  WriteSignalsIgnored& operator=(const WriteSignalsIgnored&) = delete;
  ~WriteSignalsIgnored() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  void DiscardPending() const {
    constexpr timespec kNoWait = {};
    while (sigtimedwait(&signals_, nullptr, &kNoWait) > 0) {
    }
  }

 private:
  sigset_t signals_ = {};
  sigset_t before_ = {};
};

}  // namespace

absl::StatusOr<std::unique_ptr<RecorderFile>> RecorderFile::Create(
    const std::string& path, int device_count) {
  namespace fs = std::filesystem;
  fs::path wanted = absl::StrReplaceAll(path, {{"%p", absl::StrCat(getpid())}});
  std::error_code ignored;
  if (fs::is_directory(wanted, ignored)) {
    wanted /= absl::StrCat("blockyard.", getpid(), ".csv");
  }
  const int flags = fs::is_other(wanted, ignored) ? 0 : O_CREAT | O_EXCL;
  for (int attempt = 0;; ++attempt) {
    const std::string name = Candidate(wanted, attempt);
    const int descriptor =
        open(name.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
    const int error = errno;
    if (descriptor >= 0) {
      if (attempt > 0) {
        absl::FPrintF(stderr, "blockyard: %s exists, so recording to %s\n",
                      Printable(wanted.string()), Printable(name));
      }
      return std::make_unique<RecorderFile>(descriptor, name, device_count);
    }
    if (IsFull(error)) {
      WarnStopped(name, error);
      return nullptr;
    }
    if (error != EEXIST) {
      return absl::InvalidArgumentError(absl::StrCat(
          "cannot record to ", Printable(name), ": ", ErrorText(error)));
    }
  }
}

RecorderFile::RecorderFile(int descriptor, std::string path, int device_count)
    : descriptor_(descriptor),
      path_(std::move(path)),
      buffer_(kFlushBytes + kMaxRowBytes),
      end_(buffer_.data()),
      reserved_(device_count) {
  Append("# blockyard trace version 1\naction,id,bytes,stream,device,scope\n");
  AppendBareRow(kRecordingStarted);
}

RecorderFile::~RecorderFile() { close(descriptor_); }

bool RecorderFile::Write(std::span<const RecordedCall> calls) {
  for (const RecordedCall& call : calls) {
    AppendRow(call);
    if (end_ >= &buffer_[kFlushBytes] && !Flush()) return false;
  }
  return Flush();
}

inline void RecorderFile::Append(std::string_view text) {
  end_ = std::ranges::copy(text, end_).out;
}

inline void RecorderFile::Append(uint64_t number, char then) {
  end_ = std::to_chars(end_, end_ + kMaxDigits, number).ptr;
  *end_++ = then;
}

void RecorderFile::AppendBareRow(std::string_view cell) {
  Append(cell);
  Append(",,,,,\n");
}

void RecorderFile::AppendRow(const RecordedCall& call) {
  if (call.mark != RecordedCall::Mark::kNone) {
    AppendBareRow(call.mark == RecordedCall::Mark::kStep ? "step"
                                                         : kRecordingEnded);
    return;
  }
  // Each device counts its own blocks, but a trace's ids are shared.
  const uint64_t id = call.id * reserved_.size() + call.device;
  const Address stream =
      StreamRef{.handle = call.stream}.is_legacy() ? 0 : ToAddress(call.stream);
  switch (call.kind) {
    case Event::Kind::kAllocate:
    case Event::Kind::kOutOfMemory:
      if (call.kind == Event::Kind::kAllocate) {
        Append("alloc,");
        Append(id, ',');
      } else {
        Append("out_of_memory,,");
      }
      Append(call.bytes, ',');
      Append(stream, ',');
      Append(call.device, ',');
      if (call.scope != nullptr) {
        std::string& cell = scope_cells_[call.scope];
        if (cell.empty()) cell = CsvCell(*call.scope);
        Append(cell);
      }
      Append("\n");
      return;
    case Event::Kind::kFree:
      Append("free,");
      Append(id, ',');
      Append(",,,\n");
      return;
    case Event::Kind::kRecord:
      Append("record,");
      Append(id, ',');
      Append(",");
      Append(stream, ',');
      Append(",\n");
      return;
    case Event::Kind::kReserve:
      reserved_[call.device] += static_cast<int64_t>(call.bytes);
      Append("reserved,,");
      Append(std::max<int64_t>(reserved_[call.device], 0), ',');
      Append(",");
      Append(call.device, ',');
      Append("\n");
      return;
    case Event::Kind::kRelease:
      reserved_[call.device] -= static_cast<int64_t>(call.bytes);
      return;
    case Event::Kind::kEmptyCache:
      Append("empty_cache,,,,");
      Append(call.device, ',');
      Append("\n");
      return;
    default:
      return;
  }
}

bool RecorderFile::Flush() {
  const std::string_view rows(buffer_.data(),
                              std::exchange(end_, buffer_.data()));
  const WriteSignalsIgnored signals;
  for (size_t done = 0; done < rows.size();) {
    const ssize_t written = write(descriptor_, &rows[done], rows.size() - done);
    if (written > 0) {
      done += written;
    } else if (const int error = errno; error != EINTR) {
      const size_t whole = rows.substr(0, done).rfind('\n') + 1;
      // If this fails too, the reader leaves out the last half row.
      [[maybe_unused]] const int cut =
          ftruncate(descriptor_, static_cast<off_t>(file_bytes_ + whole));
      WarnStopped(path_, error);
      signals.DiscardPending();
      return false;
    }
  }
  file_bytes_ += rows.size();
  return true;
}

}  // namespace blockyard::internal
