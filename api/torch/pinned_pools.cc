#include "api/torch/pinned_pools.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "api/torch/pool_table.h"

namespace blockyard::shim {
namespace {

std::string DescribePinnedPool(PoolName name) {
  return c10::str("blockyard: pinned memory pool (", name.first, ", ",
                  name.second, ")");
}

}  // namespace

void PinnedPools::Create(PoolName name) {
  const std::lock_guard lock(mutex_);
  const Entry entry = {.users = 1, .is_host_mem_pool = true};
  TORCH_CHECK(entries_.emplace(name, entry).second, DescribePinnedPool(name),
              " exists already");
}

bool PinnedPools::Retain(PoolName name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end() || !found->second.is_host_mem_pool) return false;
  ++found->second.users;
  return true;
}

bool PinnedPools::IsHostMemPool(PoolName name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found != entries_.end() && found->second.is_host_mem_pool;
}

void PinnedPools::Release(PoolName name) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end() || --found->second.users > 0) return;
  const Entry entry = entries_.extract(found).mapped();
  lock.unlock();
  if (!entry.pool.has_value()) return;
  // Destructors call this, also in a forked child, where both fail.
  blockyard_pool_release(nullptr, BLOCKYARD_HOST, *entry.pool);
  if (entry.is_host_mem_pool)
    blockyard_pool_empty_cache(nullptr, BLOCKYARD_HOST, *entry.pool);
}

int PinnedPools::UseCount(PoolName name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? 0 : found->second.users;
}

void PinnedPools::BeginCapture(PoolName name, Filter filter) {
  const std::lock_guard lock(mutex_);
  routes_.push_back({.name = name, .filter = std::move(filter)});
  ++entries_[name].users;
  route_count_ = routes_.size();
}

void PinnedPools::EndCapture(PoolName name) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(routes_, [&](const auto& route) {
    return route.name == name && route.filter;
  });
  if (found != routes_.end()) routes_.erase(found);
  route_count_ = routes_.size();
}

void PinnedPools::BeginThread(PoolName name) {
  // Otherwise a later thread with the same id would inherit the routes.
  struct EndAtExit {
    ~EndAtExit() {
      while (The<PinnedPools>().EndOwnRoute(std::nullopt)) {
      }
    }
  };
  static thread_local const EndAtExit at_exit;

  TORCH_CHECK(Retain(name), DescribePinnedPool(name), " is no HostMemPool");
  const std::lock_guard lock(mutex_);
  routes_.push_back({.name = name, .thread = std::this_thread::get_id()});
  route_count_ = routes_.size();
}

void PinnedPools::EndThread(PoolName name) {
  TORCH_CHECK(EndOwnRoute(name), DescribePinnedPool(name),
              " is not the one that this thread is using");
}

PinnedPools::Target PinnedPools::FindRoute() {
  std::unique_lock lock(mutex_);
  // To ask for the stream would start CUDA, which a capture has done already.
  std::optional<c10::cuda::CUDAStream> stream;
  if (PoolTable::is_routing()) stream = c10::cuda::getCurrentCUDAStream();
  // Filters run under the lock, as what they refer to may die with their route.
  const auto route =
      std::find_if(routes_.rbegin(), routes_.rend(), [&](const auto& each) {
        return each.filter ? stream.has_value() && each.filter(*stream)
                           : each.thread == std::this_thread::get_id();
      });
  const auto found =
      route == routes_.rend() ? entries_.end() : entries_.find(route->name);
  if (found == entries_.end()) return {};

  std::optional<blockyard_pool>& pool = found->second.pool;
  if (!pool.has_value()) {
    const blockyard_pool_options options = {.struct_size = sizeof(options),
                                            .locked = 1};
    blockyard_pool created = 0;
    Check(blockyard_pool_create(nullptr, &created, BLOCKYARD_HOST, &options));
    pool = created;
  }
  Target target = {.pool = *pool};
  lock.unlock();
  if (stream.has_value()) {
    target.stream = Introduce(*stream);
    PoolTable::NoticeCapture(stream->device_index(), target.stream);
  }
  return target;
}

bool PinnedPools::EndOwnRoute(std::optional<PoolName> name) {
  std::unique_lock lock(mutex_);
  const auto route =
      std::find_if(routes_.rbegin(), routes_.rend(), [](const auto& each) {
        return each.thread == std::this_thread::get_id();
      });
  if (route == routes_.rend() || route->name != name.value_or(route->name))
    return false;
  const PoolName ended = route->name;
  routes_.erase(std::next(route).base());
  route_count_ = routes_.size();
  lock.unlock();
  Release(ended);
  return true;
}

}  // namespace blockyard::shim
