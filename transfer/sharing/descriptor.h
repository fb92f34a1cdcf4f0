#ifndef BLOCKYARD_TRANSFER_SHARING_DESCRIPTOR_H_
#define BLOCKYARD_TRANSFER_SHARING_DESCRIPTOR_H_

#include <utility>

namespace blockyard::internal {

// Owns a file descriptor, or none. No child process inherits what it refers to:
// a child that kept a socket open would hide this process's death from the
// other end, and one that kept a page would pin it.
class Descriptor {
 public:
  Descriptor() = default;
  // A negative `fd` gives none, and leaves errno as it is.
  explicit Descriptor(int fd);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  bool is_open() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_DESCRIPTOR_H_
