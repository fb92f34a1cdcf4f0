#include "tests/properties/event_checker.h"

#include <cstddef>
#include <iterator>
#include <map>
#include <mutex>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "allocator/types.h"
#include "base/range.h"

namespace blockyard::internal {
namespace {

// The last of `ranges` that overlaps `range`. It has no bytes if none does.
Range LastOverlap(const std::map<Address, Address>& ranges, Range range) {
  const auto after = ranges.lower_bound(range.end());
  if (after == ranges.begin()) return {};
  const auto [begin, end] = *std::prev(after);
  return end > range.begin ? Range{begin, end - begin} : Range();
}

}  // namespace

absl::Status EventChecker::Hear(const Event& event) {
  const std::scoped_lock lock(mutex_);
  const char* fault = Apply(event.kind, event.range);
  if (fault == nullptr) return absl::OkStatus();
  return absl::InternalError(
      absl::StrFormat("an observer heard %s: %d bytes at %#x", fault,
                      event.range.bytes, event.range.begin));
}

size_t EventChecker::live_blocks() const {
  const std::scoped_lock lock(mutex_);
  return live_.size();
}

const char* EventChecker::Apply(Event::Kind kind, Range range) {
  const Range memory = LastOverlap(mapped_, range);
  const Range block = LastOverlap(live_, range);
  const bool is_mapped = Intersection(memory, range) == range;
  switch (kind) {
    case Event::Kind::kReserve:
    case Event::Kind::kAlias: {
      if (memory.bytes > 0) return "of new memory that was there already";
      const auto right = mapped_.extract(range.end());
      const Range left = LastOverlap(mapped_, {range.begin - 1, 1});
      mapped_[left.bytes > 0 ? left.begin : range.begin] =
          right.empty() ? range.end() : right.mapped();
      return nullptr;
    }
    case Event::Kind::kRelease:
    case Event::Kind::kUnalias:
      if (!is_mapped) return "of memory leaving before it came";
      if (block.bytes > 0) return "of memory leaving under a live block";
      mapped_.erase(memory.begin);
      if (memory.begin < range.begin) mapped_[memory.begin] = range.begin;
      if (range.end() < memory.end()) mapped_[range.end()] = memory.end();
      return nullptr;
    case Event::Kind::kAllocate:
      if (!is_mapped) return "of a block before its memory";
      if (block.bytes > 0) return "of a block before the free of the last";
      live_[range.begin] = range.end();
      return nullptr;
    case Event::Kind::kRecord:
    case Event::Kind::kFree:
      if (block != range) return "of a block that is not live";
      if (kind == Event::Kind::kFree) live_.erase(range.begin);
      return nullptr;
    default:
      return nullptr;
  }
}

}  // namespace blockyard::internal
