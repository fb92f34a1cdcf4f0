// Making and configuring allocators.

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "allocator/options.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "base/status_macros.h"

namespace blockyard::internal {
extern "C" {

const char* blockyard_version() { return BLOCKYARD_VERSION; }

int blockyard_allocator_create(blockyard_allocator** allocator,
                               const char* options) {
  return Guard([&]() -> absl::Status {
    if (allocator == nullptr) return NullArgument("allocator");
    *allocator = nullptr;
    BLOCKYARD_ASSIGN_OR_RETURN(const Options parsed,
                               ParseOptions(options == nullptr ? "" : options));
    BLOCKYARD_ASSIGN_OR_RETURN(auto instance, CreateInstance(parsed));
    *allocator = instance.release();
    return absl::OkStatus();
  });
}

int blockyard_allocator_destroy(blockyard_allocator* allocator) {
  // A forked child leaves it to the parent, driver and all.
  return Guard([&] {
    if (allocator != nullptr && allocator->allocator.CheckProcess().ok()) {
      delete allocator;
    }
    return absl::OkStatus();
  });
}

int blockyard_configure(blockyard_allocator* allocator, const char* options) {
  return Guard([&] {
    if (options == nullptr) return NullArgument("options");
    return allocator == nullptr ? ConfigureProcess(options)
                                : allocator->allocator.Configure(options);
  });
}

int blockyard_get_option(blockyard_allocator* allocator, const char* key,
                         const char** value) {
  return Guard([&]() -> absl::Status {
    if (key == nullptr) return NullArgument("key");
    if (value == nullptr) return NullArgument("value");
    BLOCKYARD_ASSIGN_OR_RETURN(const Options options,
                               allocator == nullptr
                                   ? ProcessOptions()
                                   : allocator->allocator.options());
    thread_local std::string text;
    BLOCKYARD_ASSIGN_OR_RETURN(text, FormatOption(options, key));
    *value = text.c_str();
    return absl::OkStatus();
  });
}

int blockyard_driver_name(blockyard_allocator* allocator, const char** name) {
  return WithInstance(allocator, [&](Instance& instance) {
    if (name == nullptr) return NullArgument("name");
    *name = instance.driver->name().data();  // NOLINT: views a literal.
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace blockyard::internal
