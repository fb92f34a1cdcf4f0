#ifndef BLOCKYARD_TRANSFER_SHARING_MAPPING_CACHE_H_
#define BLOCKYARD_TRANSFER_SHARING_MAPPING_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "transfer/sharing/mapping.h"
#include "transfer/sharing/protocol.h"
#include "transfer/sharing/ticket.h"

namespace blockyard::internal {

// The mappings of one sender's pages that are kept for later blocks on the same
// pages. Dropping one unmaps it only when no open block has it either.
class MappingCache {
 public:
  // Beyond this many mapped pages, the least recently used mappings go.
  static constexpr size_t kMostPages = 4096;

  // These two give null if there is none.
  std::shared_ptr<Mapping> Find(const std::vector<Ticket::Page>& pages);
  std::shared_ptr<ImportedPage> FindPage(PageSerial serial) const;

  // The page can be found for as long as some mapping has it.
  void NotePage(PageSerial serial, const std::shared_ptr<ImportedPage>& page);
  // Requires that Find has given null for `pages`.
  void Keep(const std::vector<Ticket::Page>& pages,
            std::shared_ptr<Mapping> mapping);
  // Returns whether an open block still has the page.
  bool Drop(PageRecall recall);

 private:
  struct Kept {
    std::shared_ptr<Mapping> mapping;
    uint64_t used_at = 0;
  };

  std::map<std::vector<Ticket::Page>, Kept> kept_;
  size_t kept_pages_ = 0;  // In all the keys of kept_.
  uint64_t uses_ = 0;
  // An entry goes when the sender recalls its page, as it does at the latest
  // on releasing it.
  std::map<PageSerial, std::weak_ptr<ImportedPage>> pages_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRANSFER_SHARING_MAPPING_CACHE_H_
