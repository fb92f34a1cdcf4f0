#include "transfer/sharing/ticket.h"

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/types.h"

namespace blockyard::internal {
namespace {

// It covers the messages of protocol.h too.
constexpr uint64_t kVersion = 2;

// The pages follow it.
struct Header {
  uint64_t version = kVersion;
  Sender sender;
  Ticket::Block block;
  uint64_t page_count = 0;
};

absl::Status Damaged() {
  return absl::InvalidArgumentError(
      "the ticket is damaged, or comes from another version of blockyard");
}

}  // namespace

absl::StatusOr<Ticket> Ticket::Parse(std::string_view bytes) {
  Header header;
  if (bytes.size() <= sizeof(header)) return Damaged();
  std::memcpy(&header, bytes.data(), sizeof(header));
  bytes.remove_prefix(sizeof(header));
  if (header.version != kVersion || bytes.size() % sizeof(Page) != 0 ||
      bytes.size() / sizeof(Page) != header.page_count) {
    return Damaged();
  }

  Ticket ticket = {.sender = header.sender, .block = header.block};
  ticket.pages.resize(header.page_count);
  std::memcpy(ticket.pages.data(), bytes.data(), bytes.size());
  uint64_t room = kMaxRequestBytes;
  for (const Page& page : ticket.pages) {
    if (page.bytes == 0 || page.bytes > room) return Damaged();
    room -= page.bytes;
  }
  if (ticket.block.offset >= ticket.pages.front().bytes) return Damaged();
  return ticket;
}

std::string Ticket::Serialize() const {
  const Header header = {
      .sender = sender, .block = block, .page_count = pages.size()};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header))
      .append(reinterpret_cast<const char*>(pages.data()),
              pages.size() * sizeof(Page));
}

}  // namespace blockyard::internal
