#include "allocator/memory/announcer.h"

#include <cassert>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/blocks/block.h"
#include "allocator/blocks/lane.h"  // IWYU pragma: keep
#include "allocator/memory/unlocked_action.h"
#include "allocator/types.h"
#include "base/thread_token.h"
#include "stream/counted_driver.h"

namespace blockyard::internal {

class Announcer::Telling final : public UnlockedAction {
 public:
  Telling(Announcer& announcer, std::shared_ptr<Announcement> announcement)
      : announcer_(announcer), announcement_(std::move(announcement)) {}

  absl::Status Run(CountedDriver /*driver*/) override {
    announcer_.observers_.NotifyOnce(announcement_->events,
                                     announcement_->progress);
    return absl::OkStatus();
  }

  absl::StatusOr<Block*> Commit(absl::Status /*result*/) override {
    announcer_.MarkHeard(*announcement_);
    return nullptr;
  }

 private:
  Announcer& announcer_;
  const std::shared_ptr<Announcement> announcement_;
};

Announcer::Draft Announcer::DraftArrival(const Event& event) {
  return has_observers() ? NewDraft({event}, /*is_arrival=*/true) : Draft();
}

Announcer::Draft Announcer::DraftDeparture(std::vector<Event> events) {
  if (!has_observers() || events.empty()) return {};
  return NewDraft(std::move(events), /*is_arrival=*/false);
}

Announcer::Draft Announcer::NewDraft(std::vector<Event> events,
                                     bool is_arrival) {
  auto announcement = std::make_shared<Announcement>();
  announcement->events = std::move(events);
  announcement->is_arrival = is_arrival;
  Draft draft;
  draft.push_back(
      {announcement, std::make_unique<Telling>(*this, announcement)});
  return draft;
}

std::unique_ptr<UnlockedAction> Announcer::Next() {
  for (auto& [announcement, telling] : unheard_) {
    if (telling != nullptr) {
      announcement->thread = ThreadToken();
      return std::move(telling);
    }
    if (announcement->is_arrival && announcement->thread == ThreadToken()) {
      return std::make_unique<Telling>(*this, announcement);
    }
  }
  return nullptr;
}

std::unique_ptr<UnlockedAction> Announcer::TakeOver(bool any_thread) {
  for (const Entry& entry : unheard_) {
    if (any_thread || entry.announcement->thread == ThreadToken()) {
      return std::make_unique<Telling>(*this, entry.announcement);
    }
  }
  return nullptr;
}

void Announcer::MarkHeard(Announcement& announcement) {
  announcement.heard = true;
  if (Block* block = std::exchange(announcement.withheld, nullptr)) {
    assert(block->state == Block::State::kWithheld);
    block->lane->Put(block, 0);
  }
  unheard_.remove_if([&announcement](const Entry& entry) {
    return entry.announcement.get() == &announcement;
  });
}

}  // namespace blockyard::internal
