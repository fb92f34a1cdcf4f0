#ifndef BLOCKYARD_TRANSFER_SHARING_CHANNEL_H_
#define BLOCKYARD_TRANSFER_SHARING_CHANNEL_H_

#include <chrono>
#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "transfer/sharing/descriptor.h"
#include "transfer/sharing/ticket.h"

// Local sockets that carry file descriptors between processes of one user.
// They leave nothing in the file system.
namespace blockyard::internal {

absl::StatusOr<Descriptor> Listen(const Token& name);

// Both fail with PermissionDenied if the other end is another user's. No call
// on their connections waits for more than a minute.
absl::StatusOr<Descriptor> Accept(const Descriptor& listener);
absl::StatusOr<Descriptor> Connect(const Token& name);

// Two connected ends, on which calls wait for as long as it takes.
absl::StatusOr<std::pair<Descriptor, Descriptor>> ConnectedPair();

// Ends the calls that wait on either end, and fails all later ones.
void HangUp(const Descriptor& connection);

// Whether a message has come, or the other end has hung up, within `patience`.
bool CanReceive(const Descriptor& connection,
                std::chrono::milliseconds patience);

absl::Status SendBytes(const Descriptor& connection,
                       std::span<const std::byte> message,
                       const Descriptor& attached);
absl::StatusOr<Descriptor> ReceiveBytes(const Descriptor& connection,
                                        std::span<std::byte> message);

template <typename Message>
absl::Status Send(const Descriptor& connection, const Message& message,
                  const Descriptor& attached = Descriptor()) {
  return SendBytes(connection, std::as_bytes(std::span(&message, 1)), attached);
}

// Gives the descriptor that came with the message, if any.
template <typename Message>
absl::StatusOr<Descriptor> Receive(const Descriptor& connection,
                                   Message& message) {
  return ReceiveBytes(connection,
                      std::as_writable_bytes(std::span(&message, 1)));
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_CHANNEL_H_
