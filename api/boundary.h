#ifndef BLOCKYARD_API_BOUNDARY_H_
#define BLOCKYARD_API_BOUNDARY_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "absl/base/optimization.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "api/blockyard.h"
#include "api/instance.h"
#include "base/status_macros.h"

// What every function of the C API does on the way in and out.
namespace blockyard::internal {

// These set the thread's last error and return the error code.
int Fail(int code, std::string_view message) noexcept;
int Fail(const absl::Status& status) noexcept;
int FailWithCurrentException() noexcept;

inline int ToCode(int code) { return code; }
inline int ToCode(const absl::Status& status) {
  return ABSL_PREDICT_TRUE(status.ok()) ? BLOCKYARD_OK : Fail(status);
}

// Runs `body`, which returns a Status or an error code, and lets no exception
// out.
template <typename Body>
int Guard(const Body& body) noexcept {
  try {
    return ToCode(body());
  } catch (...) {
    return FailWithCurrentException();
  }
}

// Null if `instance` means the process-wide one, and that is not made yet.
inline Instance* ExistingInstance(Instance* instance) {
  return instance != nullptr ? instance
                             : process_instance.load(std::memory_order_acquire);
}

// Like Guard, passing `body` the instance; null means the process-wide one.
template <typename Body>
int WithInstance(Instance* instance, const Body& body) noexcept {
  return Guard([&] {
    instance = ExistingInstance(instance);
    if (ABSL_PREDICT_FALSE(instance == nullptr)) {
      const absl::StatusOr<Instance*> made = ProcessInstance();
      if (!made.ok()) return Fail(made.status());
      instance = *made;
    }
    return ToCode(body(*instance));
  });
}

// Turns BLOCKYARD_CURRENT_DEVICE into a number, and leaves any other as it is.
int ResolveDevice(Instance& instance, int device);

// Like WithInstance, but it resolves `*device` before `body` runs.
template <typename Body>
int WithDevice(Instance* instance, int* device, const Body& body) noexcept {
  return WithInstance(instance, [&](Instance& found) {
    *device = ResolveDevice(found, *device);
    return body(found);
  });
}

absl::Status NullArgument(std::string_view argument);
absl::Status UnsizedStruct(std::string_view argument);

// Checks a struct that the caller has passed and sized.
template <typename Struct>
absl::Status CheckStruct(const Struct* given, std::string_view argument) {
  if (given == nullptr) return NullArgument(argument);
  if (given->struct_size <= sizeof(size_t)) return UnsizedStruct(argument);
  return absl::OkStatus();
}

// Fails unless the bytes of `given` from `known_bytes` on are all zero.
absl::Status CheckUnknownFields(const void* given, size_t given_bytes,
                                size_t known_bytes, std::string_view argument);

// Reads a struct of any release. A setting that this one does not know is
// refused, as the caller may depend on it. So a new field must not lie in what
// was an earlier release's padding.
template <typename Struct>
absl::StatusOr<Struct> ReadStruct(const Struct* given,
                                  std::string_view argument) {
  BLOCKYARD_RETURN_IF_ERROR(CheckStruct(given, argument));
  BLOCKYARD_RETURN_IF_ERROR(
      CheckUnknownFields(given, given->struct_size, sizeof(Struct), argument));
  Struct whole = {};
  std::memcpy(&whole, given, std::min(given->struct_size, sizeof(Struct)));
  return whole;
}
// Copies the fields that both sides know. Requires CheckStruct.
template <typename Struct>
void WriteStruct(Struct whole, Struct& given) {
  whole.struct_size = std::min(given.struct_size, sizeof(Struct));
  std::memcpy(&given, &whole, whole.struct_size);
}

}  // namespace blockyard::internal

#endif  // BLOCKYARD_API_BOUNDARY_H_
