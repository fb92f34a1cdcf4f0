#ifndef BLOCKYARD_DRIVER_SIMULATED_VIOLATIONS_H_
#define BLOCKYARD_DRIVER_SIMULATED_VIOLATIONS_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "base/range.h"

namespace blockyard::internal::simulated {

// What the caller has done that would be undefined on a real GPU.
class Violations {
 public:
  void Report(std::string message) {
    if (messages_.size() < kMaxKept) messages_.push_back(std::move(message));
  }
  // Reports a call that cannot go ahead, and returns its error.
  absl::Status Refuse(const std::string& message) {
    Report(message);
    return absl::InvalidArgumentError(message);
  }

  const std::vector<std::string>& messages() const { return messages_; }
  std::vector<std::string> Take() { return std::exchange(messages_, {}); }

 private:
  static constexpr size_t kMaxKept = 100;

  std::vector<std::string> messages_;
};

inline std::string Hex(Address address) {
  return absl::StrCat("0x", absl::Hex(address));
}
inline std::string Text(Range range) {
  return absl::StrCat(range.bytes, " bytes at ", Hex(range.begin));
}

}  // namespace blockyard::internal::simulated

#endif  // BLOCKYARD_DRIVER_SIMULATED_VIOLATIONS_H_
