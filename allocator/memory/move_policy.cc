#include "allocator/memory/move_policy.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "allocator/memory/high_water.h"
#include "allocator/options.h"
#include "base/bytes.h"

namespace blockyard::internal {

namespace {

// A mapping takes about 32 microseconds. These many cost about what PyTorch's
// expandable segments spend beyond our pages, so they raise no slack.
constexpr double kFreeMappings = 330;
constexpr double kFreeMappingsPerGib = 16;
// Reserving and later searching a view's addresses costs about this many more.
constexpr double kMappingsPerView = 2;
constexpr double kMappingsPerDoubling = 30;
constexpr double kMostDoublings = 8;
// The time that this many hits save beside PyTorch's pays for one mapping.
constexpr double kRequestsPerMapping = 48;
// A mapping is not worth making to save less than this.
constexpr size_t kLeastSavedPerMapping = 2 * kMiB;
// The slack of a request that creeps, and the same while it is unclear whether
// more will.
constexpr double kCreepSlack = 0.07;
constexpr double kFirstCreepSlack = 0.03;
// A ring of few, large blocks needs room for this many more to turn.
constexpr double kSpareBlocksInRing = 3;

size_t PeakWith(const MovePolicy::Choice& choice, const HighWater& high_water) {
  return std::max(high_water.bytes(),
                  choice.active_bytes + choice.request_bytes);
}

double CreepSlack(const MovePolicy::Choice& choice,
                  const HighWater& high_water) {
  if (high_water.recent_rise() >= choice.request_bytes / 2)
    return kFirstCreepSlack;
  return std::max(kCreepSlack,
                  kSpareBlocksInRing *
                      static_cast<double>(choice.request_bytes) /
                      static_cast<double>(PeakWith(choice, high_water)));
}

double FreeMappings(size_t peak_bytes) {
  return kFreeMappings +
         (kFreeMappingsPerGib * static_cast<double>(peak_bytes) / kGiB);
}

}  // namespace

bool MovePolicy::IsWithin(double slack, const Choice& choice,
                          const HighWater& high_water) {
  return static_cast<double>(choice.reserved_bytes + choice.growth_bytes) <=
         static_cast<double>(PeakWith(choice, high_water)) * (1 + slack);
}

bool MovePolicy::PrefersGrowth(const Choice& choice,
                               const HighWater& high_water) {
  if (choice.saved_bytes < choice.mappings * kLeastSavedPerMapping) return true;

  // A peak that creeps up comes from blocks that are replaced by slightly
  // larger ones, as when a model decodes. Left alone they take turns in one
  // ring of memory, which a view would scramble, and the peak soon uses what is
  // added. A long-lived block may break the ring, so this has its bounds too.
  const size_t rise = PeakWith(choice, high_water) - high_water.bytes();
  if (0 < rise && rise < choice.request_bytes / 8 &&
      IsWithin(CreepSlack(choice, high_water), choice, high_water)) {
    return true;
  }

  Cool(choice.request);
  const double excess = heat_ + static_cast<double>(choice.mappings) -
                        FreeMappings(PeakWith(choice, high_water));
  return IsWithin(
      kDefaultSlack * std::exp2(std::max(excess, 0.0) / kMappingsPerDoubling),
      choice, high_water);
}

void MovePolicy::NoteView(const Choice& choice, const HighWater& high_water) {
  Cool(choice.request);
  // Moves that a limit forces must not be held against the job for ever.
  const double most = FreeMappings(PeakWith(choice, high_water)) +
                      (kMostDoublings * kMappingsPerDoubling);
  heat_ = std::min(
      heat_ + static_cast<double>(choice.mappings) + kMappingsPerView, most);
}

void MovePolicy::Cool(uint64_t request) {
  const auto requests =
      static_cast<double>(request - std::exchange(cooled_at_, request));
  heat_ = std::max(heat_ - (requests / kRequestsPerMapping), 0.0);
}

}  // namespace blockyard::internal
