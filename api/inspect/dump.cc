// The C API's dumps and scopes.

#include "stats/dump.h"

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/inspect/hand_over.h"
#include "api/instance.h"
#include "base/status_macros.h"
#include "stats/snapshot.h"

namespace blockyard::internal {
namespace {

absl::Status Dump(Instance& instance, int format, char** text) {
  if (text == nullptr) return NullArgument("text");
  *text = nullptr;
  BLOCKYARD_ASSIGN_OR_RETURN(const Snapshot snapshot,
                             instance.scopes.TakeSnapshot());
  switch (format) {
    case BLOCKYARD_DUMP_TEXT:
      return HandOver(DumpText(snapshot), text);
    case BLOCKYARD_DUMP_JSON:
      return HandOver(DumpJson(snapshot), text);
    case BLOCKYARD_DUMP_PROMETHEUS:
      return HandOver(DumpPrometheus(snapshot), text);
    default:
      return absl::InvalidArgumentError(
          absl::StrCat("format is ", format, ", which is no BLOCKYARD_DUMP_*"));
  }
}

}  // namespace
}  // namespace blockyard::internal

using blockyard::internal::Instance;
using blockyard::internal::WithInstance;

int blockyard_dump(blockyard_allocator* allocator, int format, char** text) {
  return WithInstance(allocator, [&](Instance& instance) {
    return blockyard::internal::Dump(instance, format, text);
  });
}

int blockyard_scope_push(blockyard_allocator* allocator, const char* name) {
  return WithInstance(allocator, [&](Instance& instance) {
    return name == nullptr ? blockyard::internal::NullArgument("name")
                           : instance.scopes.Push(name);
  });
}

int blockyard_scope_pop(blockyard_allocator* allocator) {
  return WithInstance(allocator,
                      [](Instance& instance) { return instance.scopes.Pop(); });
}
