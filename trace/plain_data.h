#ifndef BLOCKYARD_TRACE_PLAIN_DATA_H_
#define BLOCKYARD_TRACE_PLAIN_DATA_H_

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace blockyard::internal {

// The integers, texts, lists and dicts that a pickle or a JSON file holds.
struct PlainData {
  // kOther is data that no trace needs: None, fractions and huge integers.
  enum class Kind : uint8_t { kOther, kInteger, kText, kList, kDict };

  // Lists stand for tuples and sets too. Containers may be shared, and may
  // contain themselves.
  struct Value {
    Kind kind = Kind::kOther;
    bool negative = false;
    uint32_t length = 0;  // Of a text.
    // An integer's magnitude, an offset in `texts` or an index in `containers`.
    uint64_t number = 0;
  };

  // These two are empty for a value of another kind.
  absl::string_view Text(Value value) const {
    if (value.kind != Kind::kText) return {};
    return absl::string_view(texts).substr(value.number, value.length);
  }
  // A dict's keys and values alternate.
  absl::Span<const Value> Items(Value value) const {
    if (value.kind != Kind::kList && value.kind != Kind::kDict) return {};
    return containers[value.number];
  }

  std::string texts;
  std::deque<std::vector<Value>> containers;
  Value root;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_PLAIN_DATA_H_
