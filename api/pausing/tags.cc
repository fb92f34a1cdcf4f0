#include <atomic>
#include <cassert>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "allocator/allocator.h"
#include "api/blockyard.h"
#include "api/boundary.h"
#include "api/instance.h"
#include "api/pausing/pausing.h"
#include "base/ids.h"
#include "base/mutex.h"
#include "base/status_macros.h"

namespace blockyard::internal {
namespace {

constinit std::atomic<int> default_tag = 0;
constinit thread_local int thread_tag = -1;

// Which pools each tag stands for. Thread-safe.
class Tags {
 public:
  struct Member {
    int tag = 0;
    int device = 0;
    PoolId pool = 0;
  };

  int Create(const char* name) {
    const ScopedLock lock(mutex_);
    names_.emplace_back(name);
    return static_cast<int>(names_.size());
  }

  const char* NameOf(int tag) {
    const ScopedLock lock(mutex_);
    assert(tag > 0 && std::cmp_less_equal(tag, names_.size()));
    return names_[tag - 1].c_str();
  }

  absl::StatusOr<PoolId> OwnPool(Allocator& allocator, int tag, int device) {
    const ScopedLock lock(mutex_);
    const auto found = own_pools_.find({tag, device});
    if (found != own_pools_.end()) return found->second;
    BLOCKYARD_ASSIGN_OR_RETURN(
        const PoolId pool,
        allocator.CreatePool(device, {.backing = Backing::kPages}));
    members_.push_back({.tag = tag, .device = device, .pool = pool});
    return own_pools_[{tag, device}] = pool;
  }

  void Add(const Allocator& allocator, Member member) {
    const ScopedLock lock(mutex_);
    if (members_.size() >= forget_at_) ForgetEnded(allocator);
    members_.push_back(member);
  }

  std::vector<Member> Members(const Allocator& allocator) {
    const ScopedLock lock(mutex_);
    ForgetEnded(allocator);
    return members_;
  }

 private:
  void ForgetEnded(const Allocator& allocator)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::erase_if(members_, [&](const Member& member) {
      const absl::StatusOr<std::optional<bool>> paused =
          allocator.IsPaused(member.device, member.pool);
      return paused.ok() && !paused->has_value();
    });
    forget_at_ = 2 * members_.size();
  }

  Mutex mutex_;
  std::deque<std::string> names_ ABSL_GUARDED_BY(mutex_);
  // By tag and device.
  std::map<std::pair<int, int>, PoolId> own_pools_ ABSL_GUARDED_BY(mutex_);
  std::vector<Member> members_ ABSL_GUARDED_BY(mutex_);
  size_t forget_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Never destroyed, like the instance.
Tags& ProcessTags() {
  static auto* const tags = new Tags();
  return *tags;
}

template <typename Body>
int WithAllocator(const Body& body) {
  return WithInstance(nullptr, [&](Instance& instance) -> absl::Status {
    BLOCKYARD_RETURN_IF_ERROR(instance.allocator.CheckProcess());
    return body(instance.allocator);
  });
}

}  // namespace
}  // namespace blockyard::internal

// NOLINTNEXTLINE(google-build-using-namespace): C functions are global.
using namespace blockyard::internal;

int blockyard_internal_create_tag(const char* name, int* tag) {
  return Guard([&] {
    *tag = ProcessTags().Create(name);
    return absl::OkStatus();
  });
}

int blockyard_internal_tag_name(int tag, const char** name) {
  return Guard([&] {
    *name = ProcessTags().NameOf(tag);
    return absl::OkStatus();
  });
}

int blockyard_internal_exchange_tag(int tag) {
  return std::exchange(thread_tag, tag);
}

void blockyard_internal_set_default_tag(int tag) { default_tag = tag; }

int blockyard_internal_current_tag() {
  return thread_tag < 0 ? default_tag.load() : thread_tag;
}

int blockyard_internal_tag_pool(int tag, int device, blockyard_pool* pool) {
  return WithAllocator([&](Allocator& allocator) -> absl::Status {
    BLOCKYARD_ASSIGN_OR_RETURN(*pool,
                               ProcessTags().OwnPool(allocator, tag, device));
    return absl::OkStatus();
  });
}

int blockyard_internal_add_to_tag(int tag, int device, blockyard_pool pool) {
  return WithAllocator([&](Allocator& allocator) {
    ProcessTags().Add(allocator, {.tag = tag, .device = device, .pool = pool});
    return absl::OkStatus();
  });
}

int blockyard_internal_visit_tagged(void (*visit)(int tag, int device,
                                                  blockyard_pool pool)) {
  return WithAllocator([&](Allocator& allocator) {
    for (const auto& [tag, device, pool] : ProcessTags().Members(allocator))
      visit(tag, device, pool);
    return absl::OkStatus();
  });
}
