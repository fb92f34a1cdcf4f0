#ifndef BLOCKYARD_TRANSFER_SHARING_TICKET_H_
#define BLOCKYARD_TRANSFER_SHARING_TICKET_H_

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace blockyard::internal {

using Token = std::array<uint64_t, 2>;

// Names a page of one sender. Unlike a handle, it is never reused, so a
// receiver can tell from a ticket alone whether it has the page already.
enum class PageSerial : uint64_t {};

struct Sender {
  Token socket = {};  // Anyone can list socket names, hence the secret.
  Token secret = {};

  auto operator<=>(const Sender&) const = default;
};

// What another process needs to map a block. It is the same for as long as the
// block lies on the same pages, and is that of no other block.
struct Ticket {
  struct Block {
    uint64_t address = 0;  // In the sender.
    uint64_t id = 0;
    uint64_t offset = 0;  // From the start of its first page.
  };
  struct Page {
    PageSerial serial = {};
    uint64_t bytes = 0;

    auto operator<=>(const Page&) const = default;
  };

  static absl::StatusOr<Ticket> Parse(std::string_view bytes);
  std::string Serialize() const;

  Sender sender;
  Block block;
  std::vector<Page> pages;  // Under the block, in address order.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_TICKET_H_
