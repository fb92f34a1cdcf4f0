#include "trace/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "trace/read_limits.h"

namespace blockyard::internal {
namespace {

constexpr size_t kChunkBytes = 64 * kKiB;

absl::Status TooLarge(size_t max_bytes) {
  return OverLimit(max_bytes, "bytes in a file, unpacked");
}

// The unpacked size, modulo 4 GiB, that ends a gzip file. 0 if it cannot be
// true, as in a file that was cut short.
size_t DeclaredGzipBytes(int fd, off_t file_bytes) {
  constexpr size_t kBestDeflateRatio = 1032;
  uint32_t declared = 0;
  if (pread(fd, &declared, sizeof declared, file_bytes - 4) != 4) return 0;
  return declared / kBestDeflateRatio <= static_cast<size_t>(file_bytes)
             ? declared
             : 0;
}

}  // namespace

InputFile::InputFile(Handle file, size_t max_bytes)
    : file_(std::move(file)), max_bytes_(max_bytes) {}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path,
                                          size_t max_bytes) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return absl::ErrnoToStatus(errno, "cannot open the file");
  Handle handle(gzdopen(fd, "rb"), gzclose);
  if (handle == nullptr) {
    close(fd);
    return absl::InternalError("no host memory to read the file");
  }
  struct stat about{};
  if (fstat(fd, &about) == 0 && S_ISREG(about.st_mode)) {
    if (std::cmp_greater(about.st_size, max_bytes)) return TooLarge(max_bytes);
    if (gzdirect(handle.get()) == 0 &&
        DeclaredGzipBytes(fd, about.st_size) > max_bytes) {
      return absl::OutOfRangeError(absl::StrCat(
          TooLarge(max_bytes).message(), ", or its gzip data is cut short"));
    }
  }
  InputFile file(std::move(handle), max_bytes);
  BLOCKYARD_RETURN_IF_ERROR(file.NextChunk());
  return file;
}

absl::Status InputFile::NextChunk() {
  chunk_.resize(kChunkBytes);
  const int count = gzread(file_.get(), chunk_.data(), kChunkBytes);
  const int system_error = errno;
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) {
    return absl::ErrnoToStatus(system_error, "cannot read the file");
  }
  if (error != Z_OK || count < 0) {
    return absl::InvalidArgumentError(error == Z_BUF_ERROR
                                          ? "the gzip data is cut short"
                                          : "the gzip data is damaged");
  }
  chunk_.resize(count);
  bytes_read_ += count;
  return bytes_read_ > max_bytes_ ? TooLarge(max_bytes_) : absl::OkStatus();
}

}  // namespace blockyard::internal
