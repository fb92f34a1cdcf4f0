#ifndef BLOCKYARD_TRACE_PICKLE_H_
#define BLOCKYARD_TRACE_PICKLE_H_

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "trace/read_limits.h"

namespace blockyard::internal {

// The plain data in a Python pickle of protocol 2 to 5. There is no way to run
// anything: whatever would name or call an object is an error.
class Pickle {
 public:
  // kOther is data that no trace needs: None, floats and huge integers.
  enum class Kind : uint8_t { kOther, kInteger, kText, kList, kDict };

  // Lists stand for tuples and sets too. Containers may be shared, and may
  // contain themselves.
  struct Value {
    Kind kind = Kind::kOther;
    bool negative = false;
    uint32_t length = 0;  // Of a text.
    // An integer's magnitude, a text's offset or a container's index.
    uint64_t number = 0;
  };

  static absl::StatusOr<Pickle> Parse(std::string bytes,
                                      const ReadLimits& limits);

  Value root() const { return root_; }
  // Empty for a value of another kind. A dict's keys and values alternate.
  absl::string_view Text(Value value) const;
  absl::Span<const Value> Items(Value value) const;

 private:
  std::string bytes_;
  std::deque<std::vector<Value>> containers_;
  Value root_;
};

}  // namespace blockyard::internal

#endif  // BLOCKYARD_TRACE_PICKLE_H_
