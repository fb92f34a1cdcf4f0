#include "api/boundary.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <new>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "api/blockyard.h"
#include "api/instance.h"
#include "base/format.h"

namespace blockyard::internal {
namespace {

// No allocation and no destructor, so it works when host memory has run out and
// while the thread or process exits.
thread_local std::array<char, 4096> last_error;

int CodeOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return BLOCKYARD_ERROR_INVALID_ARGUMENT;
    case absl::StatusCode::kResourceExhausted:
      return BLOCKYARD_ERROR_OUT_OF_MEMORY;
    case absl::StatusCode::kOutOfRange:
      return BLOCKYARD_ERROR_INVALID_DEVICE;
    case absl::StatusCode::kNotFound:
      return BLOCKYARD_ERROR_INVALID_POINTER;
    case absl::StatusCode::kUnavailable:
      return BLOCKYARD_ERROR_NO_DRIVER;
    case absl::StatusCode::kUnimplemented:
      return BLOCKYARD_ERROR_UNSUPPORTED;
    case absl::StatusCode::kFailedPrecondition:
      return BLOCKYARD_ERROR_INVALID_STATE;
    case absl::StatusCode::kAlreadyExists:
      return BLOCKYARD_ERROR_ALREADY_REGISTERED;
    default:
      return BLOCKYARD_ERROR_DRIVER;
  }
}

}  // namespace

int Fail(int code, std::string_view message) noexcept {
  const size_t length = std::min(message.size(), last_error.size() - 1);
  std::copy_n(message.begin(), length, last_error.begin());
  last_error[length] = '\0';
  return code;
}

int Fail(const absl::Status& status) noexcept {
  return Fail(CodeOf(status),
              {status.message().data(), status.message().size()});
}

int FailWithCurrentException() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return Fail(BLOCKYARD_ERROR_OUT_OF_MEMORY,
                "out of host memory for blockyard's own records");
  } catch (const std::exception& error) {
    return Fail(BLOCKYARD_ERROR_INVALID_STATE, error.what());
  } catch (...) {
    return Fail(BLOCKYARD_ERROR_INVALID_STATE, "a hook threw an exception");
  }
}

int ResolveDevice(Instance& instance, int device) {
  if (device != BLOCKYARD_CURRENT_DEVICE) return device;
  // A forked child must not call the driver. Its call is refused later.
  if (instance.fork.in_child()) return 0;
  return instance.driver->CurrentDevice().value_or(0);
}

absl::Status NullArgument(std::string_view argument) {
  return absl::InvalidArgumentError(std::string(argument) + " is null");
}

absl::Status UnsizedStruct(std::string_view argument) {
  return absl::InvalidArgumentError(
      std::string(argument) + "->struct_size must be the struct's sizeof");
}

absl::Status CheckUnknownFields(const void* given, size_t given_bytes,
                                size_t known_bytes, std::string_view argument) {
  // A larger size was never set, and to read that far might crash.
  constexpr size_t kMostStructBytes = 4096;
  if (given_bytes > kMostStructBytes) return UnsizedStruct(argument);
  for (size_t offset = known_bytes; offset < given_bytes; ++offset) {
    if (static_cast<const char*>(given)[offset] == 0) continue;
    return absl::UnimplementedError(SafeFormat(
        "%s sets a field at byte %d, which blockyard %d.%d.%d does not have; "
        "leave it zero, or use a newer library",
        std::string(argument), offset, BLOCKYARD_VERSION_MAJOR,
        BLOCKYARD_VERSION_MINOR, BLOCKYARD_VERSION_PATCH));
  }
  return absl::OkStatus();
}

}  // namespace blockyard::internal

const char* blockyard_last_error() {
  return blockyard::internal::last_error.data();
}
