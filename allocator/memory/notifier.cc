#include "allocator/memory/notifier.h"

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

class Notifier::Telling final : public UnlockedAction {
 public:
  Telling(Notifier& notifier, std::shared_ptr<Notice> notice)
      : notifier_(notifier), notice_(std::move(notice)) {}

  absl::Status Run(CountedDriver /*driver*/) override {
    notifier_.observers_.NotifyOnce(notice_->events, notice_->progress);
    return absl::OkStatus();
  }

  absl::StatusOr<Block*> Commit(absl::Status /*result*/) override {
    notifier_.MarkHeard(*notice_);
    return nullptr;
  }

 private:
  Notifier& notifier_;
  const std::shared_ptr<Notice> notice_;
};

Notifier::Draft Notifier::DraftArrival(const Event& event) {
  return has_observers() ? NewDraft({event}, /*is_arrival=*/true) : Draft();
}

Notifier::Draft Notifier::DraftDeparture(std::vector<Event> events) {
  if (!has_observers() || events.empty()) return {};
  return NewDraft(std::move(events), /*is_arrival=*/false);
}

Notifier::Draft Notifier::NewDraft(std::vector<Event> events, bool is_arrival) {
  auto notice = std::make_shared<Notice>();
  notice->events = std::move(events);
  notice->is_arrival = is_arrival;
  Draft draft;
  draft.push_back({notice, std::make_unique<Telling>(*this, notice)});
  return draft;
}

std::unique_ptr<UnlockedAction> Notifier::Next() {
  for (auto& [notice, telling] : unheard_) {
    if (telling != nullptr) {
      notice->thread = ThreadToken();
      return std::move(telling);
    }
    if (notice->is_arrival && notice->thread == ThreadToken()) {
      return std::make_unique<Telling>(*this, notice);
    }
  }
  return nullptr;
}

std::unique_ptr<UnlockedAction> Notifier::TakeOver(bool any_thread) {
  for (const Entry& entry : unheard_) {
    if (any_thread || entry.notice->thread == ThreadToken()) {
      return std::make_unique<Telling>(*this, entry.notice);
    }
  }
  return nullptr;
}

void Notifier::MarkHeard(Notice& notice) {
  notice.heard = true;
  if (Block* block = std::exchange(notice.withheld, nullptr)) {
    assert(block->state == Block::State::kWithheld);
    block->lane->Put(block, 0);
  }
  unheard_.remove_if(
      [&notice](const Entry& entry) { return entry.notice.get() == &notice; });
}

}  // namespace blockyard::internal
