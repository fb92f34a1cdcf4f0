#include "driver/simulated/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/memory/memory.h"
#include "base/status_macros.h"

namespace blockyard::internal::simulated {
namespace {

// A file of fixed size, which also tells it from the files of others.
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

absl::Status HostError() {
  return absl::ErrnoToStatus(errno, "the host cannot back simulated memory");
}

absl::Status CheckWithin(Range range, size_t file_bytes) {
  if (range.end() <= file_bytes) return absl::OkStatus();
  return absl::InternalError(
      "simulated memory is kept in a sparse file, which the limit on file size "
      "leaves too small; run `ulimit -f unlimited`");
}

template <typename Transfer, typename Byte>
absl::Status TransferAll(Transfer transfer, int fd, Range range, Byte* buffer) {
  for (size_t done = 0; done < range.bytes;) {
    const ssize_t moved = transfer(fd, buffer + done, range.bytes - done,
                                   static_cast<off_t>(range.begin + done));
    if (moved > 0) {
      done += static_cast<size_t>(moved);
    } else if (moved == 0) {
      return absl::InternalError("simulated memory ends early");
    } else if (errno != EINTR) {
      return HostError();
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<MemoryFile>> MemoryFile::Create(size_t bytes) {
  BLOCKYARD_ASSIGN_OR_RETURN(
      std::unique_ptr<MemoryFile> file,
      Adopt(memfd_create("blockyard", MFD_CLOEXEC | MFD_ALLOW_SEALING)));
  if (ftruncate(file->fd_, static_cast<off_t>(bytes)) != 0 ||
      fcntl(file->fd_, F_ADD_SEALS, kSeals) != 0) {
    return HostError();
  }
  file->bytes_ = bytes;
  return file;
}

absl::StatusOr<std::unique_ptr<MemoryFile>> MemoryFile::Open(int fd) {
  const int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals) {
    return absl::InvalidArgumentError("the file is not an exported page");
  }
  return Adopt(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

absl::StatusOr<std::unique_ptr<MemoryFile>> MemoryFile::Adopt(int fd) {
  if (fd < 0) return HostError();
  auto file = absl::WrapUnique(new MemoryFile(fd));
  struct stat facts = {};
  if (fstat(fd, &facts) != 0) return HostError();
  file->bytes_ = static_cast<size_t>(facts.st_size);
  file->identity_ = facts.st_ino;
  return file;
}

MemoryFile::~MemoryFile() { close(fd_); }

absl::StatusOr<int> MemoryFile::Share() const {
  const int fd = fcntl(fd_, F_DUPFD_CLOEXEC, 0);
  if (fd < 0) return HostError();
  return fd;
}

absl::Status MemoryFile::MapAt(Address address, Range range) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckWithin(range, bytes_));
  if (mmap(ToPointer(address), range.bytes, PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_FIXED, fd_,
           static_cast<off_t>(range.begin)) == MAP_FAILED) {
    return HostError();
  }
  // A core dump would give RAM to every hole.
  madvise(ToPointer(address), range.bytes, MADV_DONTDUMP);
  return absl::OkStatus();
}

absl::Status MemoryFile::Read(Range range, void* to) const {
  return TransferAll(pread, fd_, range, static_cast<char*>(to));
}

absl::Status MemoryFile::Write(Range range, const void* from) const {
  BLOCKYARD_RETURN_IF_ERROR(CheckWithin(range, bytes_));
  return TransferAll(pwrite, fd_, range, static_cast<const char*>(from));
}

bool MemoryFile::Punch(Range range) const {
  return fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                   static_cast<off_t>(range.begin),
                   static_cast<off_t>(range.bytes)) == 0;
}

size_t MemoryFile::LeadingHole(Range range) const {
  const off_t data = lseek(fd_, static_cast<off_t>(range.begin), SEEK_DATA);
  if (data < 0) return errno == ENXIO ? range.bytes : 0;
  return std::min(range.bytes, static_cast<size_t>(data) - range.begin);
}

}  // namespace blockyard::internal::simulated
