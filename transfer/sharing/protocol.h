#ifndef BLOCKYARD_TRANSFER_SHARING_PROTOCOL_H_
#define BLOCKYARD_TRANSFER_SHARING_PROTOCOL_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "transfer/sharing/ticket.h"

// A receiver has two connections to each sender, for as long as both live. On
// the first it requests the pages that it lacks. On the second, which it hands
// over with its first request, the sender recalls pages.
namespace blockyard::internal {

// Answered by an offer for each page, up to the first refusal.
struct PageRequest {
  // This bounds the descriptors in flight, however large the block is.
  static constexpr size_t kMostPages = 32;

  uint64_t number = 0;
  Token secret = {};
  Ticket::Block block;
  uint64_t count = 0;
  std::array<PageSerial, kMostPages> pages = {};
};

// It comes with the page's descriptor, or says why there is none.
struct PageOffer {
  uint64_t request = 0;  // Late answers to an earlier one are passed over.
  std::array<char, 248> refusal = {};
};

// The receiver drops the mappings that it merely keeps, and answers with a
// byte: whether it still has a block open on `page`.
struct PageRecall {
  enum class Scope : uint64_t {  // NOLINT(performance-enum-size): no padding.
    kPage,
    kReleasedPage,  // No ticket may open it again.
    kEveryPage,
  };

  Scope scope = Scope::kPage;
  PageSerial page = {};
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_PROTOCOL_H_
