#include <cstddef>
#include <set>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "allocator/types.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/core/backing.h"
#include "api/instance.h"
#include "base/mutex.h"
#include "base/range.h"
#include "base/status_macros.h"

namespace blockyard::internal {
namespace {

static_assert(BLOCKYARD_EVENT_OUT_OF_MEMORY ==
              static_cast<int>(Event::Kind::kOutOfMemory));

// The caller's function and context.
using Target = std::pair<Address, void*>;

void Forward(void* target, const Event& event) {
  if (event.kind == Event::Kind::kEmptyCache) return;
  const auto& [function, context] = *static_cast<const Target*>(target);
  const blockyard_event translated = {.struct_size = sizeof(blockyard_event),
                                      .kind = static_cast<int>(event.kind),
                                      .device = event.device,
                                      .ptr = ToPointer(event.range.begin),
                                      .bytes = event.range.bytes,
                                      .stream = event.stream,
                                      .pool = event.pool,
                                      .id = event.id,
                                      .backing = ToConstant(event.backing)};
  reinterpret_cast<blockyard_observer>(ToPointer(function))(context,
                                                            &translated);
}

// Equal arguments give equal observers. Targets are kept for ever, because a
// call may reach one just after its removal.
Observer ToObserver(blockyard_observer function, void* context) {
  struct Targets {
    Mutex mutex;
    std::set<Target> all ABSL_GUARDED_BY(mutex);
  };
  static auto* const targets = new Targets;
  const ScopedLock lock(targets->mutex);
  const Target& target =
      *targets->all.emplace(reinterpret_cast<Address>(function), context).first;
  return {.notify = Forward, .context = const_cast<Target*>(&target)};
}

}  // namespace

extern "C" {

int blockyard_set_oom_callback(blockyard_allocator* allocator,
                               blockyard_oom_callback callback, void* context) {
  return WithInstance(allocator, [&](Instance& instance) {
    OutOfMemoryCallback wrapped;
    if (callback != nullptr) {
      wrapped = [callback, context](int device, size_t bytes, int attempt) {
        return callback(context, device, bytes, attempt) != 0;
      };
    }
    instance.allocator.SetOutOfMemoryCallback(std::move(wrapped));
    return absl::OkStatus();
  });
}

int blockyard_add_oom_callback(blockyard_allocator* allocator,
                               blockyard_oom_callback callback, void* context) {
  return WithInstance(allocator, [&](Instance& instance) {
    if (callback == nullptr) return NullArgument("callback");
    return instance.allocator.AddOutOfMemoryHook({callback, context});
  });
}

int blockyard_remove_oom_callback(blockyard_allocator* allocator,
                                  blockyard_oom_callback callback,
                                  void* context) {
  return WithInstance(allocator, [&](Instance& instance) {
    return instance.allocator.RemoveOutOfMemoryHook({callback, context});
  });
}

int blockyard_add_observer(blockyard_allocator* allocator,
                           blockyard_observer observer, void* context) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    if (observer == nullptr) return NullArgument("observer");
    BLOCKYARD_RETURN_IF_ERROR(instance.allocator.CheckProcess());
    return instance.allocator.AddObserver(ToObserver(observer, context));
  });
}

int blockyard_remove_observer(blockyard_allocator* allocator,
                              blockyard_observer observer, void* context) {
  return WithInstance(allocator, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(instance.allocator.CheckProcess());
    return instance.allocator.RemoveObserver(ToObserver(observer, context));
  });
}

}  // extern "C"
}  // namespace blockyard::internal
