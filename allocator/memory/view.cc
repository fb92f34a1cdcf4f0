#include "allocator/memory/view.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "allocator/memory/page_table.h"
#include "allocator/memory/stitch_plan.h"
#include "allocator/types.h"
#include "base/range.h"

namespace blockyard::internal {
namespace {

const StitchSource* SourceAround(const StitchSources& sources,
                                 Address address) {
  const auto* next = std::ranges::upper_bound(
      sources, address, {},
      [](const StitchSource& source) { return source.range.end(); });
  return next != sources.end() && next->range.begin <= address ? next : nullptr;
}

// The first of `ranges`, which are in address order, that ends after `address`.
const Range* FirstAfter(absl::Span<const Range> ranges, Address address) {
  return std::ranges::upper_bound(ranges, address, {}, &Range::end);
}

}  // namespace

View View::For(const StitchPlan& plan, const PageTable& table) {
  View view;
  std::vector<MappedPage> pages;
  for (const auto& [block, part] : plan.parts) {
    pages.clear();
    table.AppendPages(*block, part, pages);
    const Address begin = pages.front().range.begin;
    view.runs.push_back({.home = {begin, pages.back().range.end() - begin},
                         .address = view.range.bytes});
    for (const MappedPage& page : pages) {
      view.pages.push_back({page, page.range.begin});
      view.pages.back().range.begin = view.range.bytes;
      view.range.bytes += page.range.bytes;
    }
  }
  // The plan may start and end in the same page, which is then mapped twice.
  // Each mapping may serve only its own side of the page, or two blocks could
  // get the same bytes.
  if (view.pages.front().home == view.pages.back().home) {
    const Address border = plan.parts.front().range.begin;
    Run& first = view.runs.front();
    first.address += border - first.home.begin;
    first.home = {border, first.home.end() - border};
    view.runs.back().home.bytes = border - view.runs.back().home.begin;
  }
  return view;
}

void View::MoveTo(Address begin) {
  const Address shift = begin - range.begin;
  range.begin += shift;
  for (Page& page : pages) page.range.begin += shift;
  for (Run& run : runs) run.address += shift;
}

std::optional<View::Stretch> View::FindStretch(
    size_t bytes, const StitchSources& sources) const {
  if (range.bytes < bytes) return std::nullopt;
  // Free memory that reaches the end of the last run looked at.
  Stretch stretch;
  StitchPlan& plan = stretch.plan;
  const auto extend = [&](const StitchSource& source, Range home) {
    home.bytes = std::min(home.bytes, bytes - plan.bytes);
    plan.parts.push_back({source.block, home});
    plan.bytes += home.bytes;
  };
  for (const auto& [home, address] : runs) {
    if (plan.bytes > 0 && stretch.address + plan.bytes == address) {
      if (const StitchSource* source = SourceAround(sources, home.begin)) {
        const Address end = std::min(source->range.end(), home.end());
        extend(*source, {home.begin, end - home.begin});
        if (plan.bytes == bytes) return stretch;
        if (end == home.end()) continue;
      }
    }
    plan.parts.resize(0);
    plan.bytes = 0;
    if (const StitchSource* source = SourceAround(sources, home.end() - 1)) {
      const Address begin = std::max(source->range.begin, home.begin);
      stretch.address = address + (begin - home.begin);
      if (range.end() - stretch.address < bytes) break;
      extend(*source, {begin, home.end() - begin});
      if (plan.bytes == bytes) return stretch;
    }
  }
  return std::nullopt;
}

void View::AddUse(Use use) {
  std::erase_if(uses, [&use](const Use& earlier) {
    return earlier.stream->completed >= earlier.freed_at ||
           (earlier.stream == use.stream && earlier.freed_at <= use.freed_at);
  });
  uses.push_back(use);
}

std::optional<View> View::Without(absl::Span<const Range> homes,
                                  std::vector<Page>& removed) const {
  assert(std::ranges::is_sorted(homes, {}, &Range::begin));
  const auto is_hit = [homes](Range home) {
    const Range* next = FirstAfter(homes, home.begin);
    return next != homes.end() && next->begin < home.end();
  };
  if (std::ranges::none_of(runs, is_hit, &Run::home)) return std::nullopt;

  View rest = {
      .range = range, .blocks = blocks, .served_at = served_at, .uses = uses};
  for (const Page& page : pages) {
    (is_hit({page.home, page.range.bytes}) ? removed : rest.pages)
        .push_back(page);
  }
  for (const Run& run : runs) {
    Address begin = run.home.begin;
    const auto keep_until = [&](Address end) {
      if (end <= begin) return;
      rest.runs.push_back({.home = {begin, end - begin},
                           .address = run.address + (begin - run.home.begin)});
    };
    for (const Range* cut = FirstAfter(homes, begin);
         cut != homes.end() && cut->begin < run.home.end(); ++cut) {
      keep_until(cut->begin);
      begin = cut->end();
    }
    keep_until(run.home.end());
  }
  return rest;
}

std::vector<Range> View::RangesOf(const std::vector<Page>& pages) {
  std::vector<Range> ranges;
  for (const Page& page : pages) AppendJoined(page.range, ranges);
  return ranges;
}

}  // namespace blockyard::internal
