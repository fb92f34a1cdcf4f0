#include "transfer/sharing/mapping_cache.h"

#include <algorithm>
#include <cassert>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace blockyard::internal {

std::shared_ptr<Mapping> MappingCache::Find(
    const std::vector<Ticket::Page>& pages) {
  const auto found = kept_.find(pages);
  if (found == kept_.end()) return nullptr;
  found->second.used_at = ++uses_;
  return found->second.mapping;
}

std::shared_ptr<ImportedPage> MappingCache::FindPage(PageSerial serial) const {
  const auto found = pages_.find(serial);
  return found == pages_.end() ? nullptr : found->second.lock();
}

void MappingCache::NotePage(PageSerial serial,
                            const std::shared_ptr<ImportedPage>& page) {
  pages_[serial] = page;
}

void MappingCache::Keep(const std::vector<Ticket::Page>& pages,
                        std::shared_ptr<Mapping> mapping) {
  assert(!kept_.contains(pages));
  while (!kept_.empty() && kept_pages_ + pages.size() > kMostPages) {
    const auto oldest = std::ranges::min_element(
        kept_, {}, [](const auto& item) { return item.second.used_at; });
    kept_pages_ -= oldest->first.size();
    kept_.erase(oldest);
  }
  kept_.emplace(pages, Kept{std::move(mapping), ++uses_});
  kept_pages_ += pages.size();
}

bool MappingCache::Drop(PageRecall recall) {
  using enum PageRecall::Scope;
  if (recall.scope == kEveryPage || FindPage(recall.page) != nullptr) {
    std::erase_if(kept_, [&](const auto& item) {
      const std::vector<Ticket::Page>& pages = item.first;
      const bool goes =
          recall.scope == kEveryPage ||
          std::ranges::count(pages, recall.page, &Ticket::Page::serial) > 0;
      if (goes) kept_pages_ -= pages.size();
      return goes;
    });
  }
  const bool is_open = FindPage(recall.page) != nullptr;
  if (!is_open || recall.scope == kReleasedPage) pages_.erase(recall.page);
  if (recall.scope == kEveryPage) {
    std::erase_if(pages_,
                  [](const auto& item) { return item.second.expired(); });
  }
  return is_open;
}

}  // namespace blockyard::internal
