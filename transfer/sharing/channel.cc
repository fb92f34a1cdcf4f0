#include "transfer/sharing/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/format.h"
#include "base/status_macros.h"

namespace blockyard::internal {
namespace {

constexpr timeval kPatience = {.tv_sec = 60, .tv_usec = 0};

struct alignas(cmsghdr) Attachment {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes = {};
};

absl::Status SystemError(const char* call) {
  return absl::InternalError(
      absl::StrCat(call, ": ", std::generic_category().message(errno)));
}

// Calls bind or connect with the abstract address of `name`.
template <typename Call>
int WithAddress(Call call, const Descriptor& socket, const Token& name) {
  const std::string text = SafeFormat("blockyard-%016x%016x", name[0], name[1]);
  sockaddr_un address = {.sun_family = AF_UNIX};
  text.copy(&address.sun_path[1], text.size());
  return TEMP_FAILURE_RETRY(
      call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + text.size()));
}

absl::StatusOr<Descriptor> OpenSocket() {
  Descriptor opened(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!opened.is_open()) return SystemError("socket");
  return opened;
}

absl::Status LimitWaits(const Descriptor& socket) {
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (setsockopt(socket.get(), SOL_SOCKET, option, &kPatience,
                   sizeof(kPatience)) != 0) {
      return SystemError("setsockopt");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckPeer(const Descriptor& connection) {
  ucred peer = {};
  socklen_t size = sizeof(peer);
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) !=
      0) {
    return SystemError("getsockopt");
  }
  if (peer.uid == geteuid()) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the other process belongs to another user (", peer.uid, ")"));
}

}  // namespace

absl::StatusOr<Descriptor> Listen(const Token& name) {
  BLOCKYARD_ASSIGN_OR_RETURN(Descriptor listener, OpenSocket());
  if (WithAddress(bind, listener, name) != 0) return SystemError("bind");
  if (listen(listener.get(), SOMAXCONN) != 0) return SystemError("listen");
  return listener;
}

absl::StatusOr<Descriptor> Accept(const Descriptor& listener) {
  Descriptor connection(TEMP_FAILURE_RETRY(
      accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)));
  if (!connection.is_open()) return SystemError("accept");
  BLOCKYARD_RETURN_IF_ERROR(CheckPeer(connection));
  BLOCKYARD_RETURN_IF_ERROR(LimitWaits(connection));
  return connection;
}

absl::StatusOr<Descriptor> Connect(const Token& name) {
  BLOCKYARD_ASSIGN_OR_RETURN(Descriptor connection, OpenSocket());
  BLOCKYARD_RETURN_IF_ERROR(LimitWaits(connection));
  if (WithAddress(connect, connection, name) != 0) {
    return SystemError("connect");
  }
  BLOCKYARD_RETURN_IF_ERROR(CheckPeer(connection));
  return connection;
}

absl::StatusOr<std::pair<Descriptor, Descriptor>> ConnectedPair() {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError("socketpair");
  }
  return std::pair(Descriptor(ends[0]), Descriptor(ends[1]));
}

void HangUp(const Descriptor& connection) {
  if (connection.is_open()) shutdown(connection.get(), SHUT_RDWR);
}

bool CanReceive(const Descriptor& connection,
                std::chrono::milliseconds patience) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + patience;
  pollfd wanted = {.fd = connection.get(), .events = POLLIN};
  while (true) {
    const int ready = poll(&wanted, 1, static_cast<int>(patience.count()));
    if (ready >= 0 || errno != EINTR) return ready > 0;
    // A profiler's signals must not start the wait afresh each time.
    patience = std::chrono::ceil<std::chrono::milliseconds>(
        std::max(deadline - Clock::now(), Clock::duration::zero()));
  }
}

absl::Status SendBytes(const Descriptor& connection,
                       std::span<const std::byte> message,
                       const Descriptor& attached) {
  iovec data = {const_cast<std::byte*>(message.data()), message.size()};
  msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
  Attachment attachment;
  if (const int fd = attached.get(); fd >= 0) {
    header.msg_control = attachment.bytes.data();
    header.msg_controllen = attachment.bytes.size();
    cmsghdr* const control = CMSG_FIRSTHDR(&header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(fd));
    std::memcpy(CMSG_DATA(control), &fd, sizeof(fd));
  }
  if (TEMP_FAILURE_RETRY(sendmsg(connection.get(), &header, MSG_NOSIGNAL)) <
      0) {
    return SystemError("sendmsg");
  }
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> ReceiveBytes(const Descriptor& connection,
                                        std::span<std::byte> message) {
  iovec data = {message.data(), message.size()};
  Attachment attachment;
  msghdr header = {.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = attachment.bytes.data(),
                   // Without the padding, a second descriptor cannot fit.
                   .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t received =
      TEMP_FAILURE_RETRY(recvmsg(connection.get(), &header, MSG_CMSG_CLOEXEC));
  if (received < 0 && errno == EAGAIN) {
    return absl::InternalError("the other process has not answered in time");
  }
  if (received < 0) return SystemError("recvmsg");

  int fd = -1;
  const cmsghdr* const control = CMSG_FIRSTHDR(&header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS &&
      control->cmsg_len == CMSG_LEN(sizeof(fd))) {
    std::memcpy(&fd, CMSG_DATA(control), sizeof(fd));
  }
  Descriptor attached(fd);
  if (std::cmp_not_equal(received, message.size())) {
    return absl::InternalError("the other process hung up");
  }
  return attached;
}

}  // namespace blockyard::internal
