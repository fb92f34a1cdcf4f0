#include "driver/simulated/executor.h"

#include <algorithm>
#include <cstddef>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace blockyard::internal::simulated {
namespace {

Range WholeWords(Range range) {
  if (range.end() < range.begin) return range;  // To be refused.
  const Address begin = RoundUp(range.begin, sizeof(uint32_t));
  const Address end = RoundDown(range.end(), sizeof(uint32_t));
  return {begin, end > begin ? end - begin : 0};
}

const char* Noun(Access access) {
  return access == Access::kWrite ? "write" : "read";
}

}  // namespace

absl::Status Executor::Queue(TimelineId timeline, const Work& work) {
  if (work.kind == Work::Kind::kDelay) {
    scheduler_.QueueDelay(timeline);
    return absl::OkStatus();
  }
  const bool by_word =
      work.kind == Work::Kind::kStamp || work.kind == Work::Kind::kVerify;
  const Range range = by_word ? WholeWords(work.range) : work.range;
  if (range.bytes == 0) return absl::OkStatus();
  if (work.kind == Work::Kind::kCopy) {
    return QueueCopy(timeline, range, {work.from, range.bytes});
  }
  BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<Mapping*> mappings,
                             Resolve(timeline, range, /*for_copy=*/false));
  const Access access =
      work.kind == Work::Kind::kVerify ? Access::kRead : Access::kWrite;
  Pieces pieces = Use(mappings, range, access, scheduler_.NextEpoch(timeline));
  scheduler_.QueueWork(timeline, [this, work, pieces = std::move(pieces),
                                  device = scheduler_.device(timeline)] {
    ReportFailure(Run(work, pieces, device));
  });
  return absl::OkStatus();
}

void Executor::TouchFromHost(Range range) {
  Use(map_.Overlapping(range), range, Access::kWrite, Epoch{});
}

absl::Status Executor::QueueCopy(TimelineId timeline, Range to, Range from) {
  BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<Mapping*> from_mappings,
                             Resolve(timeline, from, /*for_copy=*/true));
  BLOCKYARD_ASSIGN_OR_RETURN(const std::vector<Mapping*> to_mappings,
                             Resolve(timeline, to, /*for_copy=*/true));
  // The caller may reuse a pageable source as soon as the call returns.
  std::vector<char> staged;
  if (from_mappings.empty() && !scheduler_.RunsAtOnce(timeline)) {
    const char* const bytes = static_cast<const char*>(ToPointer(from.begin));
    staged.assign(bytes, bytes + from.bytes);
  }
  const Epoch epoch = scheduler_.NextEpoch(timeline);
  Pieces source = Use(from_mappings, from, Access::kRead, epoch);
  Pieces target = Use(to_mappings, to, Access::kWrite, epoch);
  scheduler_.QueueWork(
      timeline, [this, source = std::move(source), target = std::move(target),
                 staged = std::move(staged)]() mutable {
        if (!staged.empty()) source.front().begin = ToAddress(staged.data());
        ReportFailure(RunCopy(target, source));
      });
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Mapping*>> Executor::Resolve(TimelineId timeline,
                                                        Range range,
                                                        bool for_copy) {
  const auto refuse = [&](const char* reason) {
    return violations_.Refuse(absl::StrCat("work on ",
                                           scheduler_.name(timeline),
                                           " touches ", Text(range), reason));
  };
  std::vector<Mapping*> mappings = map_.Covering(range);
  if (mappings.empty() &&
      !(for_copy && range.begin != 0 && range.begin < range.end() &&
        memory_.IsPageable(range.begin))) {
    return refuse(", which is unmapped or not within one allocation");
  }
  for (const Mapping* mapping : mappings) {
    if (!memory_.CanReach(scheduler_.device(timeline), *mapping) &&
        !(for_copy && memory_.CanReach(mapping->device, *mapping))) {
      return refuse(", to which its device has no access");
    }
  }
  return mappings;
}

Executor::Pieces Executor::Use(const std::vector<Mapping*>& mappings,
                               Range range, Access access, Epoch epoch) {
  if (mappings.empty()) return {range};
  Pieces pieces;
  pieces.reserve(mappings.size());
  std::optional<AccessHistory::Conflict> conflict;
  for (Mapping* mapping : mappings) {
    map_.AddUser(*mapping, epoch);
    pieces.push_back(mapping->Translate(range));
    if (auto found = history_.Add(pieces.back(), access, epoch)) {
      conflict = found;
    }
  }
  if (conflict.has_value()) {
    violations_.Report(absl::StrCat(
        "race: a ", Noun(access), " of ", Text(range), " on ",
        epoch.step == 0 ? "the host" : scheduler_.name(epoch.timeline),
        " is not ordered after a ", Noun(conflict->access), " on ",
        scheduler_.name(conflict->timeline)));
  }
  return pieces;
}

absl::Status Executor::Run(const Work& work, const Pieces& pieces, int device) {
  for (const Range piece : pieces) {
    if (work.kind == Work::Kind::kFill) {
      BLOCKYARD_RETURN_IF_ERROR(
          physical_.Fill(piece, static_cast<uint8_t>(work.value)));
    } else if (work.kind == Work::Kind::kStamp) {
      BLOCKYARD_RETURN_IF_ERROR(physical_.Stamp(piece, work.value));
    } else {
      BLOCKYARD_ASSIGN_OR_RETURN(const uint64_t wrong,
                                 physical_.CountWrongWords(piece, work.value));
      wrong_words_[device] += wrong;
    }
  }
  return absl::OkStatus();
}

absl::Status Executor::RunCopy(const Pieces& to, const Pieces& from) {
  auto source = from.begin();
  size_t consumed = 0;  // Of *source.
  for (Range target : to) {
    while (target.bytes > 0) {
      const size_t bytes = std::min(target.bytes, source->bytes - consumed);
      BLOCKYARD_RETURN_IF_ERROR(
          physical_.Copy(target.begin, {source->begin + consumed, bytes}));
      target = {target.begin + bytes, target.bytes - bytes};
      consumed += bytes;
      if (consumed == source->bytes) {
        ++source;
        consumed = 0;
      }
    }
  }
  return absl::OkStatus();
}

void Executor::ReportFailure(const absl::Status& status) {
  if (!status.ok()) {
    violations_.Report(absl::StrCat("work failed: ", status.message()));
  }
}

}  // namespace blockyard::internal::simulated
