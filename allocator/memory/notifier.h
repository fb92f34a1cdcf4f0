#ifndef BLOCKYARD_ALLOCATOR_MEMORY_NOTIFIER_H_
#define BLOCKYARD_ALLOCATOR_MEMORY_NOTIFIER_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "allocator/blocks/block.h"
#include "allocator/memory/unlocked_action.h"
#include "allocator/observers.h"
#include "allocator/types.h"

namespace blockyard::internal {

// Events about memory that observers must hear before anything else happens to
// that memory.
struct Notice {
  std::vector<Event> events;
  // Set for new memory, and clear for memory that is leaving.
  bool is_arrival = false;
  // New memory that joins its lane once the notice has been heard.
  Block* withheld = nullptr;
  std::chrono::steady_clock::time_point drafted_at =
      std::chrono::steady_clock::now();
  uint64_t thread = 0;  // The ThreadToken of the first to tell it, or 0.
  std::atomic<size_t> progress = 0;  // For Observers::NotifyOnce.
  bool heard = false;
};

// Tells observers of memory that comes and goes, outside the lock and yet in
// order. It needs no queue between threads for that: memory simply stays out of
// everyone's reach until its notice has been heard.
//
// An observer may itself ask for memory, or wait for a thread that does. So a
// request can take over a notice: it tells the remaining observers, and
// counts the one that is still running as having heard.
class Notifier {
 public:
  struct Entry {
    std::shared_ptr<Notice> notice;
    // The action that tells observers. Null once Next has handed it out.
    std::unique_ptr<UnlockedAction> telling;
  };
  // A notice that is ready to post. Empty if nobody would hear it.
  using Draft = std::list<Entry>;

  explicit Notifier(const Observers& observers) : observers_(observers) {}

  bool has_observers() const { return !observers_.empty(); }
  // Whether every notice has been heard.
  bool empty() const { return unheard_.empty(); }

  // Whether some notice has gone unheard for that long.
  bool IsStuckFor(std::chrono::steady_clock::duration time) const {
    return !empty() && std::chrono::steady_clock::now() -
                               unheard_.front().notice->drafted_at >=
                           time;
  }

  // Drafting may throw, so do it before the step that it tells of.
  Draft DraftArrival(const Event& event);
  Draft DraftDeparture(std::vector<Event> events);
  void Post(Draft draft) noexcept { unheard_.splice(unheard_.end(), draft); }

  // The action that tells observers of a posted notice; or null. If this
  // call is nested in an observer that hears of new memory, it takes that
  // notice over. The observer would otherwise grow the heap, and hear of
  // that, without end.
  std::unique_ptr<UnlockedAction> Next();
  // Takes over a notice of this thread, or with `any_thread` of any.
  // Gives null if there is none.
  std::unique_ptr<UnlockedAction> TakeOver(bool any_thread);

 private:
  class Telling;

  Draft NewDraft(std::vector<Event> events, bool is_arrival);
  void MarkHeard(Notice& notice);

  const Observers& observers_;
  std::list<Entry> unheard_;  // Oldest first.
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_ALLOCATOR_MEMORY_NOTIFIER_H_
