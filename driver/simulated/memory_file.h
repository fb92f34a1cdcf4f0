#ifndef BLOCKYARD_DRIVER_SIMULATED_MEMORY_FILE_H_
#define BLOCKYARD_DRIVER_SIMULATED_MEMORY_FILE_H_

#include <sys/types.h>

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/range.h"

namespace blockyard::internal::simulated {

// A sparse file in RAM. Ranges are offsets in it.
class MemoryFile {
 public:
  static absl::StatusOr<std::unique_ptr<MemoryFile>> Create(size_t bytes);
  // `fd`, which stays the caller's, must come from Share().
  static absl::StatusOr<std::unique_ptr<MemoryFile>> Open(int fd);

  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  size_t bytes() const { return bytes_; }
  // Equal for two objects exactly when they are the same file.
  ino_t identity() const { return identity_; }
  absl::StatusOr<int> Share() const;
  absl::Status MapAt(Address address, Range range) const;

  absl::Status Read(Range range, void* to) const;
  absl::Status Write(Range range, const void* from) const;
  // Zeroes `range` and frees its RAM, unless the kernel cannot.
  bool Punch(Range range) const;
  // How many bytes at the start of `range` are known to hold no data.
  size_t LeadingHole(Range range) const;

 private:
  explicit MemoryFile(int fd) : fd_(fd) {}
  static absl::StatusOr<std::unique_ptr<MemoryFile>> Adopt(int fd);

  const int fd_;
  size_t bytes_ = 0;
  ino_t identity_ = 0;
};

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_MEMORY_FILE_H_
